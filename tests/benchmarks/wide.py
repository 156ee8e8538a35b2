"""Times every RPC and command at a usual size and at ten times that: python -m tests.benchmarks.wide [PART...]"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from statistics import median

from dreamd.v1 import memory_pb2 as pb
from tests import chat, vocabulary
from tests.benchmarks import workload
from tests.benchmarks.timing import await_compaction, load, play, running, seconds
from tests.polyglot import runners
from tests.sidecar import as_message, clean_environment

PARTS = ("session", "branches", "clients", "store")
TOKENS = (200_000, 2_000_000)
STEPS_A_BRANCH = 4
TEAMS = 100  # each has an equal share of the store's sessions
ABSENT, EARLY, LATE = "zzqxjv", "early-4f9c21", "late-77be03"


def once(action, *arguments, **fields):
    return seconds(partial(action, *arguments, **fields))


def typical(action, *arguments, **fields):
    return median(once(action, *arguments, **fields) for _ in range(5))


def command(sidecar, *arguments):
    environment = clean_environment(DREAMD_ADDRESS=sidecar.address, DREAMD_STORE=str(sidecar.folder / "dreamd.db"))
    line = [sys.executable, "-m", "dreamd_server.cli", *map(str, arguments)]
    return once(subprocess.run, line, env=environment, cwd=sidecar.folder, capture_output=True, check=True)


def pages(sidecar, method, *session_id, **fields):
    answers = [sidecar.call(method, *session_id, **fields)]
    while token := answers[-1].next_page_token:
        answers.append(sidecar.call(method, *session_id, **fields, page_token=token))
    return answers


def redact(sidecar, *session_id, text, **fields):
    has_match = any(page.removals for page in pages(sidecar, "Redact", *session_id, text=text, **fields))
    assert has_match == (text != ABSENT)


def with_texts_to_redact(steps):
    return [[chat.user(f"My key is {EARLY}.")], *steps, [chat.user(f"Now it is {LATE}."), chat.answer("Noted.")]]


def queries(steps):
    """A name and a question, from early in the session."""
    words = max((message["content"] or "" for step in steps[:20] for message in step), key=len).split()
    return max(words[:60], key=len), " ".join(words[10:30:2])


def settle(sidecar, session_id):
    await_compaction(sidecar, session_id)
    sidecar.await_index(900)


def one_session(steps):
    with running() as sidecar:
        yield "Append and compact it all", once(load, sidecar, "loaded", steps)
        sidecar.call("DeleteSession", "loaded")
        play(sidecar, "s", steps)
        for part in (reads, commands, changes):
            settle(sidecar, "s")
            yield from part(sidecar, steps)


def reads(sidecar, steps):
    call, (name, question) = sidecar.call, queries(steps)
    for method in ("GetContext", "GetSession", "ListMessages", "ListCheckpoints", "ListCalls", "ChartCalls"):
        yield method, typical(call, method, "s")
    yield "GetContext with max_tokens", typical(call, "GetContext", "s", max_tokens=8_000)
    for method in ("ListMessages", "ListCalls", "ListSavings"):
        yield f"{method}, all pages", typical(pages, sidecar, method, "s")
    yield "GetCheckpoint", typical(call, "GetCheckpoint", "s", number=sidecar.checkpoints("s")[-1].number)
    for what, number in (("halfway", len(steps) // 2), ("the latest", sidecar.session("s").calls)):
        yield f"GetCall, {what}", typical(call, "GetCall", "s", number=number)
    ten = [{"sequence": len(steps) * tenth // 10} for tenth in range(1, 11)]
    yield "LocateMessages, ten", typical(call, "LocateMessages", "s", messages=ten)
    for what, query in (("a name", name), ("ten words", question), ("a word that is not there", ABSENT)):
        yield f"SearchHistory, {what}", typical(call, "SearchHistory", "s", query=query)
    for what, arguments in (("a search", {"query": question}), ("a message", {"sequence": 3})):
        yield f"Recall, {what}", typical(call, "Recall", "s", arguments=json.dumps(arguments))
    watch = pb.WatchSessionRequest(session_id="s")
    yield "WatchSession, first event", typical(lambda: next(sidecar.stub.WatchSession(watch)))


def commands(sidecar, steps):
    (sidecar.folder / "t.json").write_text(json.dumps([message for step in steps for message in step]))
    lines = {
        "`dreamd --help`": ["--help"],
        "`dreamd show`": ["show", "s"],
        "`dreamd show --call`": ["show", "s", "--call", len(steps) // 2],
        "`dreamd savings`": ["savings", "s"],
        "`dreamd search`": ["search", "s", queries(steps)[0]],
        "`dreamd compact`": ["compact", "s"],
        "`dreamd backup`": ["backup", "copy.db"],
        "`dreamd fork`": ["fork", "s", "f"],
        "`dreamd note`": ["note", "f", "The port is 8443."],
        "`dreamd unpin`": ["unpin", "f", "note.1"],
        "`dreamd redact`": ["redact", "f", LATE],
        "`dreamd export`": ["export", "f", "-o", "f.jsonl"],
        "`dreamd delete`": ["delete", "f"],
        "`dreamd import`, an export": ["import", "f.jsonl"],
        "`dreamd import`, a transcript": ["import", "t.json"],
        "`dreamd replay`": ["replay", "t.json"],
    }
    for what, arguments in lines.items():
        yield what, command(sidecar, *arguments)
        sidecar.await_index(900)
    await_compaction(sidecar, "t")


def changes(sidecar, steps):
    call, end = sidecar.call, sidecar.session("s").last_sequence
    yield "AddNote", once(call, "AddNote", "s", text="The port is 8443.")
    yield "Unpin", once(call, "Unpin", "s", name=sidecar.session("s").notes[0].name)
    for fork, last_sequence in (("all", end), ("half", end // 2)):
        yield f"ForkSession, {fork}", once(call, "ForkSession", "s", new_session_id=fork, last_sequence=last_sequence)
        settle(sidecar, fork)
    for what, text in (("no match", ABSENT), ("a recent message", LATE), ("the first message", EARLY)):
        answered, rebuilt = once(redact, sidecar, "s", text=text), once(settle, sidecar, "s")
        yield f"Redact, {what}", answered
    yield "What is left to rebuild after that", rebuilt
    yield "Redact, a recent message by its number", once(call, "Redact", "s", sequences=[end])
    yield "UpdateSession", once(call, "UpdateSession", "s", policy={"memory_tokens": 5_000})
    sidecar.append("s", [*chat.task("one", 3_000), *chat.task("two")])
    yield "CompactSession with wait", once(call, "CompactSession", "s", wait=True)
    for what, last_sequence in (("a task", end), ("half", end // 2)):
        yield f"RewindSession, {what}", once(call, "RewindSession", "s", last_sequence=last_sequence)
    yield "RewindSession, back to a branch", once(call, "RewindSession", "s", branch=1)
    yield "DeleteSession", once(call, "DeleteSession", "s")


def branched_session(steps):
    """It is synced, with a side request every few steps, as coding agents make them."""
    keys, numbers = [], count()

    def sync(messages, known):
        listed = [*known, *(f"{next(numbers):032}" for _ in messages)]
        answer = sidecar.call("SyncSession", "s", keys=listed, messages=map(as_message, messages))
        assert not answer.needs_messages
        return listed

    def go_on(*messages):
        keys[:] = sync(messages, keys)

    def side_request():
        sync([chat.user("Suggest a title.")], keys)

    with running() as sidecar:
        for first in range(0, len(steps), STEPS_A_BRANCH):
            go_on(*(message for step in steps[first : first + STEPS_A_BRANCH] for message in step))
            side_request()
        go_on()
        settle(sidecar, "s")
        call = sidecar.call
        yield "SyncSession, nothing new", typical(go_on)
        yield "SyncSession, a step", typical(go_on, *chat.tool_round(20))
        yield "SyncSession, a side request and back", typical(lambda: (side_request(), go_on(*chat.tool_round(20))))
        yield "ListBranches", typical(call, "ListBranches", "s")
        yield "ListBranches, all pages", typical(pages, sidecar, "ListBranches", "s")
        yield "ListMessages, all pages", typical(pages, sidecar, "ListMessages", "s")
        yield "SearchHistory, branches too", typical(call, "SearchHistory", "s", query="title", set_aside=True)
        yield "ForkSession", once(call, "ForkSession", "s", new_session_id="f")
        settle(sidecar, "f")
        yield "ExportSession", once(lambda: list(sidecar.stub.ExportSession(pb.ExportSessionRequest(session_id="s"))))
        for what, text in (("no match", ABSENT), ("a recent message", LATE)):
            yield f"Redact, {what}", once(redact, sidecar, "s", text=text)
        settle(sidecar, "s")
        yield "SyncSession, a step after that", typical(go_on, *chat.tool_round(20))
        yield "DeleteSession", once(call, "DeleteSession", "s")


def ask(runner, call, session="s", **fields):
    runner.stdin.write(json.dumps({"call": call, "session": session, **fields}).encode() + b"\n")
    runner.stdin.flush()
    answer = runner.stdout.readline()
    assert answer.startswith(b"{") and not answer.startswith(b'{"error"'), (call, answer)


def through_clients(clients, steps):
    """By the runners of the shared scenario, so a time includes writing the answer as JSON."""
    _, question = queries(steps)
    readings = {
        "context": {},
        "log": {},
        "calls": {},
        "context_at": {"number": len(steps) // 2},
        "branches": {},
        "checkpoints": {},
        "search": {"query": question},
        "search_sessions": {"query": question},
        "recall": {"arguments": json.dumps({"query": question})},
        "redact": {"text": ABSENT},
    }
    writings = {
        "note": {"text": "The port is 8443."},
        "unpin": {"name": "note.1"},
        "redact_sessions": {"text": LATE, "labels": {"is": "fork"}},
        "reimport": {},
        "delete_sessions": {"labels": {"is": "fork"}},
    }
    with running() as sidecar, ExitStack() as stack:
        play(sidecar, "s", steps)
        settle(sidecar, "s")
        started = [stack.enter_context(runners.started(client, sidecar.address)) for client in clients]
        for runner in started:
            ask(runner, "open")
        for call, fields in readings.items():
            yield call, *(typical(ask, runner, call, **fields) for runner in started)
        columns = []
        for runner in started:
            columns.append([once(ask, runner, "fork", name="f")])
            ask(runner, "update", "f", labels={"is": "fork"})
            for call, fields in writings.items():
                settle(sidecar, "f")
                columns[-1].append(once(ask, runner, call, "f", **fields))
        yield from zip(["fork", *writings], *columns, strict=True)


def many_sessions(sessions):
    def add(number):
        labels = {"user": str(number), "team": str(number % TEAMS)}
        messages = [chat.user(f"Where is order {number}? My key is {EARLY}."), *chat.task("x")[1:]]
        sidecar.append(f"s{number}", messages, labels=labels, return_context=True)

    with running() as sidecar, ThreadPoolExecutor(16) as threads:
        list(threads.map(add, range(sessions)))
        sidecar.await_index(900)
        call, team = sidecar.call, {"team": "7"}
        yield "ListSessions, a page", typical(call, "ListSessions")
        yield "ListSessions, one by label", typical(call, "ListSessions", labels={"user": "7"})
        yield "ListSavings, a page", typical(call, "ListSavings")
        for what, labels in (("1% by label", team), ("all", {})):
            yield f"SumSavings, {what}", typical(call, "SumSavings", labels=labels)
            yield f"SearchSessions, {what}", typical(call, "SearchSessions", query="order 107", labels=labels)
        yield "Recall, 1% by label", typical(call, "Recall", "s7", arguments='{"query": "order 107"}', labels=team)
        for arguments in ("sessions", "sessions --json", "savings", "search --all 107"):
            yield f"`dreamd {arguments}`", command(sidecar, *arguments.split())
        yield "Redact, 1% by label, no match", once(redact, sidecar, text=ABSENT, labels=team)
        yield "Redact, 1% by label", once(redact, sidecar, text=EARLY, labels=team)
        yield "DeleteSessions, 1% by label", once(pages, sidecar, "DeleteSessions", labels=team)
        yield "`dreamd redact --label`, 1%", command(sidecar, "redact", "--label", "team=8", EARLY)
        yield "`dreamd delete --label`, 1%", command(sidecar, "delete", "--label", "team=8")


def table(title, headings, sizes):
    """The sizes take each row in turn, so the machine's drift falls on both alike."""
    print(f"\n| {title} | {' | '.join(headings)} |\n|---|---|---|")
    for row in zip(*sizes, strict=True):
        cells = (" / ".join(f"{each * 1e3:,.0f}" for each in figures) + " ms" for _, *figures in row)
        print(f"| {row[0][0]} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--folder", help="transcripts to use in place of generated sessions")
    parser.add_argument("--sessions", type=int, default=10_000, help="in the smaller store")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    parts = options.parts or PARTS
    vocabulary.provide()
    steps_of = partial(workload.recorded, options.folder) if options.folder else partial(workload.generated, seed=1)
    sessions = [with_texts_to_redact(steps_of(tokens)) for tokens in TOKENS]
    headings = [f"{tokens:,} tokens" for tokens in TOKENS]
    if "session" in parts:
        table("One session", headings, map(one_session, sessions))
    if "branches" in parts:
        table(f"With a branch every {STEPS_A_BRANCH} steps", headings, map(branched_session, sessions))
    if "clients" in parts:
        clients = list(filter(runners.is_installed, runners.RUNNERS))
        for client in sorted(runners.RUNNERS.keys() - clients):
            print(f"\nSkipped the {client} client: its toolchain or dependencies are not installed")
        table(" / ".join(clients), headings, map(partial(through_clients, clients), sessions))
    if "store" in parts:
        sizes = options.sessions, 10 * options.sessions
        table("Many sessions", [f"{size:,} sessions" for size in sizes], map(many_sessions, sizes))


if __name__ == "__main__":
    main()
