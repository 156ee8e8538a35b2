"""The worst legal inputs of one session. Each case prepares, yields, and then does what is timed."""

import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.formats import Format
from dreamd_server.limits import MIB
from tests import media
from tests.benchmarks import timing, workload
from tests.benchmarks.proxy_rig import Way, body_of
from tests.chat import answer, bulk, calls, result, task, user
from tests.sidecar import as_message, eventually

SESSION = "heavy"
LONG_SESSION_TOKENS = 2_000_000


def ids(size):
    chooser = random.Random(0)
    return " ".join(f"ORD-{chooser.getrandbits(40):010x}" for _ in range(size // 15))


def log_lines(size):
    chooser = random.Random(0)
    lines = (f"{number} GET /orders/{chooser.getrandbits(32):08x} 200 in 3 ms" for number in range(size // 30))
    return "\n".join(lines)[:size]


def looked_up(output, **extra):
    return [user("Look it up."), calls("c"), result("c", output) | extra]


def deep_json():
    nest = []
    for _ in range(limits.JSON_DEPTH - 3):
        nest = [nest]
    return looked_up(bulk(40_000), extra=[nest] * (limits.JSON_VALUES // limits.JSON_DEPTH - 1))


def records():
    """Six values each."""
    return [{"id": number, "tags": [f"t{number}"], "at": {"x": 0.5}} for number in range(limits.JSON_VALUES // 6 - 9)]


def small_talk(count):
    return [message for n in range(count // 2) for message in (user(f"Is order {n} paid?"), answer(f"Order {n} is."))]


LISTS = {
    "a tool output of 32 MiB of ids": lambda: looked_up(ids(limits.MESSAGE_BYTES - 100)),
    "a user's message of 32 MiB of ids": lambda: [user(ids(limits.MESSAGE_BYTES - 100))],
    "a 19 MiB log full of ids": lambda: looked_up(log_lines(19 * MIB)),
    "2 MB of combining accents": lambda: looked_up("a" + "\u0301\u0316" * 500_000),
    "JSON nested 200 deep, 5,000 times": deep_json,
    "a million JSON values": lambda: looked_up(bulk(40_000), extra=records()),
    "a million JSON values as a tool's output": lambda: looked_up(json.dumps(records())),
    "100,000 messages at once": lambda: small_talk(limits.REQUEST_ITEMS),
}
GOING_ON = [answer("That is all."), *task("the next thing", 3_000), user("Thanks.")]


def await_index(sidecar):
    """The neighbour's three sessions never pause, and so are never done."""
    unindexed = re.compile(r"^dreamd_unindexed_sessions [0-3].0$", re.MULTILINE)
    eventually(lambda: time.sleep(0.5) or unindexed.search(sidecar.get("/metrics")), 600)


def digest(sidecar, session_id):
    """All that follows in the background, and a search."""
    sidecar.call("CompactSession", session_id, wait=True)
    sidecar.call("SearchHistory", session_id, query="order paid")
    await_index(sidecar)


def appended(make, sidecar, _):
    messages = [as_message(json.dumps(message, ensure_ascii=False)) for message in make()]
    yield
    sidecar.append(SESSION, messages, return_context=True)
    sidecar.append(SESSION, GOING_ON, return_context=True)
    digest(sidecar, SESSION)


def digest_conversations(sidecar):
    for session in sidecar.call("ListSessions").sessions:
        if session.session_id.startswith("proxy") and session.format == pb.FORMAT_OPENAI_CHAT:
            digest(sidecar, session.session_id)


def proxied(make, sidecar, proxy):
    messages = make()[: limits.REQUEST_ITEMS - 1]
    bodies = [body_of(Format.OPENAI_CHAT, messages + more) for more in ([], GOING_ON)]
    yield
    for body in bodies:
        Way(proxy).first_byte(Format.OPENAI_CHAT, body)
    digest_conversations(sidecar)


def screenshot(name, page):
    image = media.image(Format.OPENAI_CHAT, media.png(1280, 800, 750_000, seed=f"{name} {page}"))
    return [answer(f"Show me page {page}."), user([image])] if page else [user(f"Check each page of {name}.")]


def four_at_once(action):
    with ThreadPoolExecutor() as threads:
        list(threads.map(action, "abcd"))


def screenshots(sidecar, _):
    def browse(name):
        cursor = ""
        for page in range(71):
            cursor = sidecar.append(name, screenshot(name, page), return_context=True, cursor=cursor).context.cursor
        digest(sidecar, name)

    yield
    four_at_once(browse)


def proxied_screenshots(sidecar, proxy):
    def browse(name):
        way, messages = Way(proxy), []
        for page in range(71):
            messages += screenshot(name, page)
            if page % 5 == 0:
                way.first_byte(Format.OPENAI_CHAT, body_of(Format.OPENAI_CHAT, messages))

    yield
    four_at_once(browse)
    digest_conversations(sidecar)


def long_session(sidecar):
    """With one of the largest messages, which no step of a fixed number of rows divides."""
    sidecar.append(SESSION, looked_up(ids(limits.MESSAGE_BYTES - 100)) + GOING_ON[:1])
    timing.load(sidecar, SESSION, workload.generated(LONG_SESSION_TOKENS))
    await_index(sidecar)


def exported(sidecar):
    return list(sidecar.stub.ExportSession(pb.ExportSessionRequest(session_id=SESSION)))


def export(sidecar, _):
    long_session(sidecar)
    yield
    exported(sidecar)


def import_(sidecar, _):
    long_session(sidecar)
    parts = [pb.ImportSessionRequest(lines=part.lines) for part in exported(sidecar)]
    sidecar.call("DeleteSession", SESSION)
    yield
    sidecar.stub.ImportSession(iter(parts))
    await_index(sidecar)


def delete(sidecar, _):
    for page in range(300):
        sidecar.append(SESSION, screenshot(SESSION, page))
    long_session(sidecar)
    yield
    sidecar.call("DeleteSession", SESSION)


def redact(sidecar, _):
    long_session(sidecar)
    yield
    sidecar.call("Redact", SESSION, text="Look it up")
    digest(sidecar, SESSION)


def fork(sidecar, _):
    long_session(sidecar)
    yield
    sidecar.call("ForkSession", SESSION, new_session_id="fork")
    await_index(sidecar)


def burst(sidecar, _):
    request = pb.AppendMessageRequest(session_id=SESSION, messages=[as_message(user("Hello."))])
    yield
    for append in [sidecar.stub.AppendMessage.future(request) for _ in range(2_000)]:
        append.result()


CASES = {
    **{name: partial(appended, make) for name, make in LISTS.items()},
    "four agents with 70 screenshots of 750 kB": screenshots,
    **{f"proxied: {name}": partial(proxied, make) for name, make in LISTS.items()},
    "proxied: four agents with 70 screenshots of 750 kB": proxied_screenshots,
    "2,000 appends at once": burst,
    "redact": redact,
    "fork": fork,
    "export": export,
    "import": import_,
    "delete": delete,
}
