"""Measures the proxy's added time, bill, disk, throughput and RAM: python -m tests.benchmarks.proxy"""

import argparse
import json
import os
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from functools import partial
from itertools import takewhile
from pathlib import Path
from statistics import median

from dreamd_server.formats import Format
from tests import chat, vocabulary
from tests.benchmarks import proxy_rig as rig
from tests.benchmarks import workload
from tests.benchmarks.proxy_rig import Conversation, Way, body_of, dumped, settle, tokens_of
from tests.proxy.provider import events, said, stream

CHAT = Format.OPENAI_CHAT
CACHE_READ, CACHE_WRITE = 0.1, 1.25  # as multiples of a plain input token's price
LEAST_TOKENS, LONG_TOKENS, CONVERSATION_TOKENS = 32_000, 80_000, 150_000
LARGE_BYTES, LARGE_CALLS = 5_000_000, 40
STREAMS, STREAM_ROUNDS = 32, 20
PARTS = ("calls", "large", "disk", "rate", "rss")


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores.", flush=True)


def ms(seconds):
    return f"{seconds * 1e3:.1f} ms"


def tally(outcomes):
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common())


def in_turn(ways, number):
    """Each is first as often as any other."""
    names = list(ways)
    return names[number % len(names) :] + names[: number % len(names)]


class Bill:
    """Of messages only, with a prompt cache that never expires and holds the leading messages of the last call."""

    def __init__(self, format):
        self.format, self.total, self._last = format, 0, []

    def add(self, messages):
        """Returns the call's tokens."""
        sent = [dumped(unmarked(message)) for message in messages]
        cached = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(self._last, sent, strict=False))))
        sizes = [tokens_of(self.format, message) for message in sent]
        self.total += CACHE_READ * sum(sizes[:cached]) + CACHE_WRITE * sum(sizes[cached:])
        self._last = sent
        return sum(sizes)


def unmarked(message):
    if not isinstance(blocks := message.get("content"), list):
        return message
    return message | {
        "content": [{key: part for key, part in block.items() if key != "cache_control"} for block in blocks]
    }


def play(conversation, upstream, sidecar, ways):
    """Returns each call's tokens and times, and the conversation's row of the bill."""
    format, rows, outcomes = conversation.format, [], []
    full, proxied = Bill(format), Bill(format)
    for number, (messages, reply) in enumerate(conversation.calls()):
        body, tokens, seconds = body_of(format, messages), full.add(messages), {}
        for name in in_turn(ways, number):
            upstream.will_say(format, reply, tokens / len(body))
            seconds[name] = ways[name].first_byte(format, body)
            (got,) = upstream.received
            if name == "dreamd":
                proxied.add(got.messages)
                outcomes.append(ways[name].outcome)
            settle(sidecar)
        rows.append((tokens, seconds))
    return rows, [
        conversation.name,
        f"{conversation.tokens:,}",
        tally(outcomes),
        f"{1 - proxied.total / full.total:.1%}",
    ]


def time_and_bill(conversations, upstream, litellm):
    peer = rig.litellm_before(upstream, litellm) if litellm else nullcontext({})
    with rig.dreamd_before(upstream) as (sidecar, address), peer as peers:
        ways = {"Direct": Way(upstream.url.removeprefix("http://")), "dreamd": Way(address), **peers}
        played = [play(conversation, upstream, sidecar, ways) for conversation in conversations]
    rows = [row for calls, _ in played for row in calls]
    groups = {"all": rows, f"over {LONG_TOKENS:,} tokens": [row for row in rows if row[0] > LONG_TOKENS]}
    groups = {name: [seconds for _, seconds in group] for name, group in groups.items() if group}

    def cell(name, group):
        taken, direct = (median(seconds[way] for seconds in group) for way in (name, "Direct"))
        return ms(taken) if name == "Direct" else f"{ms(taken)} (+{ms(taken - direct)})"

    headings = ["Time to first byte, median", *(f"{len(group)} calls, {name}" for name, group in groups.items())]
    table(headings, [[name, *(cell(name, group) for group in groups.values())] for name in ways])
    table(["Conversation", "Tokens", "Calls", "Cached bill, lower by"], [bill for _, bill in played])


def large_history(steps, upstream):
    history = Conversation.of_steps("large", steps)
    size, length = 0, 0
    while size < LARGE_BYTES:
        size, length = size + len(dumped(history.messages[length])), length + 1
    late = [call for call in history.calls() if len(call[0]) >= length]
    with rig.dreamd_before(upstream) as (sidecar, address):
        ways = {
            "Direct": Way(upstream.url.removeprefix("http://")),
            "`x-dreamd: off`": Way(address, headers={"x-dreamd": "off"}),
            "dreamd": Way(address),
        }
        seconds, outcomes = {name: [] for name in ways}, []
        warming = 3  # these store the history, compact it, and adopt the checkpoints
        for number, (messages, reply) in enumerate(late[: warming + LARGE_CALLS]):
            body = body_of(CHAT, messages)
            for name in in_turn(ways, number):
                upstream.will_say(CHAT, reply)
                seconds[name].append(ways[name].first_byte(CHAT, body))
                settle(sidecar)
            outcomes.append(ways["dreamd"].outcome)
    medians = {name: median(taken[warming:]) for name, taken in seconds.items()}
    table(
        [
            f"{size / 1e6:.1f} MB, one round new ({tally(outcomes[warming:])})",
            "First byte",
            "Against off",
            "First call",
        ],
        [
            [name, ms(taken), f"{taken / medians['`x-dreamd: off`']:.2f}x", ms(seconds[name][0])]
            for name, taken in medians.items()
        ],
    )


def store_bytes(sidecar):
    """Less the reserve, whose size is fixed."""
    return sum(path.stat().st_size for path in sidecar.folder.glob("dreamd.db*") if path.suffix != ".reserve")


def disk(conversation, upstream, headers):
    format = conversation.format
    with rig.dreamd_before(upstream) as (sidecar, address):
        way = Way(address, headers=headers)
        for number, (messages, reply) in enumerate(conversation.calls()):
            side = [*messages, chat.user(f"Say in five words what step {number} is about.")]
            for sent, answer in ((messages, reply), (side, None)):
                upstream.will_say(format, answer)
                way.first_byte(format, body_of(format, sent))
            settle(sidecar)
        sessions = len(sidecar.call("ListSessions", page_size=1_000).sessions)
        running = store_bytes(sidecar)
        sidecar.process.terminate()
        sidecar.process.wait()
        stopped = store_bytes(sidecar)
    raw = len(json.dumps(conversation.messages, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
    name = f"{conversation.name}, {'with' if headers else 'without'} a session header"
    return [name, f"{raw:,}", sessions, f"{stopped / raw:.2f}x", f"{running / raw:.2f}x"]


def last_calls(steps, agent):
    """No two agents share a message."""
    tagged = [[message | {"content": f"{message['content']} [{agent}]"} for message in step] for step in steps]
    return [messages for messages, _ in Conversation.of_steps("", tagged).calls()][-STREAM_ROUNDS - 1 :]


def throughput(steps, upstream, litellm):
    """Each agent calls again as soon as its reply has ended. Its first calls, which store and compact, do not count."""
    bodies = [[body_of(CHAT, messages) for messages in last_calls(steps, agent)] for agent in range(STREAMS)]
    warming = 4

    def work(way, own_bodies):
        return [(way.first_byte(CHAT, body), upstream.received.clear(), way.outcome)[-1] for body in own_bodies]

    peer = rig.litellm_before(upstream, litellm) if litellm else nullcontext({})
    with rig.dreamd_before(upstream) as (sidecar, address), peer as peers, ThreadPoolExecutor(STREAMS) as threads:
        upstream.will_say(CHAT, [chat.calls("call_8f2a91c4d7e05b36")])
        kinds, rates = {"Direct": Way(upstream.url.removeprefix("http://")), "dreamd": Way(address), **peers}, {}
        for name, kind in kinds.items():
            ways = [Way(kind.address, kind.prefixes) for _ in bodies]
            for number in range(warming):
                for way, own in zip(ways, bodies, strict=True):
                    work(way, own[number : number + 1])
                settle(sidecar)
            started = time.perf_counter()
            outcomes = [each for done in threads.map(work, ways, (own[warming:] for own in bodies)) for each in done]
            rates[f"{name} ({tally(outcomes)})" if any(outcomes) else name] = len(outcomes) / (
                time.perf_counter() - started
            )
    table([f"{STREAMS} long conversations", "Calls a second"], [[name, f"{rate:.0f}"] for name, rate in rates.items()])


def live_streams(steps, upstream):
    """Each round, no reply ends until all are open."""
    all_open = threading.Barrier(STREAMS, timeout=300)

    def held(got):
        first, *rest = events(CHAT, said(CHAT, chat.bulk(500)), len(got.raw) // 4)
        upstream.received.clear()
        yield first
        all_open.wait()
        time.sleep(0.5)
        yield from rest

    def work(way, calls):
        return [way.first_byte(CHAT, body_of(CHAT, messages)) and way.outcome for messages in calls]

    with rig.dreamd_before(upstream) as (sidecar, address), ThreadPoolExecutor(STREAMS) as threads:
        rss = partial(rig.rss_mib, sidecar.process.pid)
        idle, agents = rss(), [(Way(address), last_calls(steps, agent)) for agent in range(STREAMS)]
        for way, calls in agents:  # resumed one by one; their compaction starts with the first live round
            upstream.will_say(CHAT)
            work(way, calls[:1])
        upstream.script = lambda got: stream(held(got))
        rows, half = [], 1 + STREAM_ROUNDS // 2
        for phase, rounds in (("just resumed", slice(1, half)), ("once compacted", slice(half, None))):
            working, samples = [threads.submit(work, way, calls[rounds]) for way, calls in agents], []
            while wait(working, timeout=0.1).not_done:
                samples.append(rss())
            outcomes = tally(outcome for each in working for outcome in each.result())
            rows.append([f"{phase} ({outcomes})", *(f"{mib:.0f} MiB" for mib in (idle, median(samples), max(samples)))])
            settle(sidecar)
    table([f"RSS with all children, {STREAMS} live streams", "Idle", "Median", "Peak"], rows)


def conversations_in(folder, names):
    paths = [path for path in sorted(Path(folder).rglob("*.json*")) if any(name in path.name for name in names)]
    if found := [each for each in map(Conversation.of_file, paths) if each.tokens > LEAST_TOKENS]:
        return found
    raise SystemExit(f"{folder} holds no such transcript of over {LEAST_TOKENS:,} tokens")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="transcripts to use in place of generated conversations")
    parser.add_argument("--named", nargs="+", default=[""], help="replay only files whose names hold one of these")
    parser.add_argument("--litellm", default=shutil.which("litellm"), help="LiteLLM's program; it needs unshare")
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    options = parser.parse_args()
    if options.litellm:
        rig.isolate()
    vocabulary.provide()
    if options.folder:
        steps_of = partial(workload.recorded, options.folder)
        conversations = conversations_in(options.folder, options.named)
    else:
        steps_of = workload.generated
        conversations = [Conversation.of_steps(f"generated {n}", steps_of(CONVERSATION_TOKENS, n)) for n in (1, 2)]
    with rig.Upstream() as upstream:
        if "calls" in options.parts:
            time_and_bill(conversations, upstream, options.litellm)
        if "large" in options.parts:
            large_history(steps_of(LARGE_BYTES // 3), upstream)
        if "disk" in options.parts:
            headings = ["With a side request after each call", "Bytes of JSON", "Sessions", "Store", "With its WAL"]
            table(
                headings,
                [disk(each, upstream, headers) for each in conversations for headers in ({"x-session-id": "s"}, {})],
            )
        if "rate" in options.parts:
            throughput(steps_of(CONVERSATION_TOKENS), upstream, options.litellm)
        if "rss" in options.parts:
            live_streams(steps_of(CONVERSATION_TOKENS), upstream)


if __name__ == "__main__":
    main()
