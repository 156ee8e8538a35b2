"""Times every RPC and command at a usual size and at ten times that: python -m tests.benchmarks.wide"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from dreamd.v1 import memory_pb2 as pb
from tests import chat, vocabulary
from tests.benchmarks import workload
from tests.benchmarks.timing import load, running, seconds
from tests.sidecar import as_message, clean_environment

SIZES = ((200_000, 10_000), (2_000_000, 100_000))  # tokens in the session, and sessions in the store


def typical(action, *arguments, **fields):
    return median(seconds(partial(action, *arguments, **fields)) for _ in range(5))


def command(sidecar, *arguments):
    environment = clean_environment(DREAMD_ADDRESS=sidecar.address, DREAMD_STORE=str(sidecar.folder / "dreamd.db"))
    line = [sys.executable, "-m", "dreamd_server.cli", *arguments]
    return seconds(partial(subprocess.run, line, env=environment, cwd=sidecar.folder, capture_output=True, check=True))


def one_session(steps):
    messages = [message for step in steps for message in step]
    words = max((message["content"] or "" for message in messages[:40]), key=len).split()
    name, question = max(words[:60], key=len), " ".join(words[10:30:2])
    with running(store="memory") as sidecar:
        yield "Append and compact it all, memory store", seconds(load, sidecar, "s", steps)
    with running() as sidecar:
        yield "Append and compact it all", seconds(load, sidecar, "s", steps)
        sidecar.await_index(900)
        call = sidecar.call
        for method in ("GetContext", "GetSession", "ListMessages", "ListCheckpoints"):
            yield method, typical(call, method, "s")
        yield "GetContext with max_tokens", typical(call, "GetContext", "s", max_tokens=8_000)
        yield "ListMessages, all pages", typical(sidecar.history, "s")
        for what, query in (("a name", name), ("ten words", question), ("a word that is not there", "zzqxjv")):
            yield f"SearchHistory, {what}", typical(call, "SearchHistory", "s", query=query)
        watch = pb.WatchSessionRequest(session_id="s")
        yield "WatchSession, first event", typical(lambda: next(sidecar.stub.WatchSession(watch)))
        yield "UpdateSession", seconds(partial(call, "UpdateSession", "s", policy={"memory_tokens": 5_000}))
        sidecar.append("s", [*chat.task("one", 3_000), *chat.task("two")])
        yield "CompactSession with wait", seconds(partial(call, "CompactSession", "s", wait=True))
        for arguments in (["--help"], ["show", "s"], ["search", "s", name], ["compact", "s"]):
            yield f"`dreamd {arguments[0]}`", command(sidecar, *arguments)
        yield "`dreamd backup`", command(sidecar, "backup", "copy.db")
        yield "`dreamd export`", command(sidecar, "export", "-o", "s.jsonl")
        yield "`dreamd delete`", command(sidecar, "delete", "s")
        yield "`dreamd import`, an export", command(sidecar, "import", "s.jsonl")
        yield (
            "RewindSession, one message",
            seconds(partial(call, "RewindSession", "s", last_sequence=len(messages) - 1)),
        )
        yield "RewindSession, half", seconds(partial(call, "RewindSession", "s", last_sequence=len(messages) // 2))
        (sidecar.folder / "t.json").write_text(json.dumps(messages))
        yield "`dreamd import`, a transcript", command(sidecar, "import", "t.json")
        yield "DeleteSession", seconds(call, "DeleteSession", "t")
        yield "`dreamd replay`", command(sidecar, "replay", "t.json")
        keys = [f"{number:032}" for number in range(len(messages))]
        call("SyncSession", "y", keys=keys, messages=map(as_message, messages))
        sidecar.settle("y")
        yield "SyncSession, nothing new", typical(call, "SyncSession", "y", keys=keys)


def many_sessions(count):
    with running() as sidecar, ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda n: sidecar.append(f"s{n}", chat.task("x"), labels={"user": str(n)}), range(count)))
        yield "ListSessions, a page", typical(sidecar.call, "ListSessions")
        yield "ListSessions, one by label", typical(sidecar.call, "ListSessions", labels={"user": "7"})
        yield "`dreamd sessions`", command(sidecar, "sessions")
        yield "`dreamd sessions --json`, all", command(sidecar, "sessions", "--json")


def table(headings, columns):
    print(f"\n| What | {' | '.join(headings)} |\n|---|---|---|")
    for (what, usual), (_, large) in zip(*map(list, columns), strict=True):
        print(f"| {what} | {usual * 1e3:,.0f} ms | {large * 1e3:,.0f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="transcripts to use in place of generated sessions")
    folder = parser.parse_args().folder
    vocabulary.provide()
    steps_of = partial(workload.recorded, folder) if folder else partial(workload.generated, seed=1)
    table([f"{tokens:,} tokens" for tokens, _ in SIZES], [one_session(steps_of(tokens)) for tokens, _ in SIZES])
    table([f"{count:,} sessions" for _, count in SIZES], [many_sessions(count) for _, count in SIZES])


if __name__ == "__main__":
    main()
