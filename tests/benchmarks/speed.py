"""The speed targets, each a ratio within one run: python -m tests.benchmarks.speed [NAME...] [--folder FOLDER]

docs/benchmarks.md has the method. It needs Linux, for /proc.
"""

import argparse
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median, quantiles

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

import dreamd
from tests import chat, vocabulary
from tests.benchmarks import workload
from tests.benchmarks.timing import load, medians_in_turn, running, seconds, step_seconds, stepper_of
from tests.model_server import ModelServer, notes
from tests.sidecar import CHANNEL_OPTIONS

SHORT, LONG = 200_000, 2_000_000
SESSIONS, LOAD_SECONDS = 32, 6


def row(what, figure, target="", holds=True):
    print(f"| {what} | {figure} | {target}{'' if holds else ' (missed)'} |", flush=True)


def ms(value):
    return f"{value * 1e3:.2f} ms"


def empty_call(address):
    check = health_pb2_grpc.HealthStub(grpc.insecure_channel(address, CHANNEL_OPTIONS)).Check
    return lambda *_: check(health_pb2.HealthCheckRequest())


def step(steps_of):
    from tests.benchmarks import peers

    with running() as sidecar, open(sidecar.folder / "floor", "wb", buffering=0) as file:
        file.write(bytes(4_096))
        call = empty_call(sidecar.address)

        def floor(_):
            call()
            os.pwrite(file.fileno(), b"x" * 4_096, 0)
            os.fdatasync(file.fileno())

        client = dreamd.Client(sidecar.address)
        own, stateless, least, sdk, graph = medians_in_turn(
            [
                stepper_of(client.session("warm")),
                lambda messages: client.session("stateless").append(*messages).messages,
                floor,
                peers.agents_sdk(sidecar.folder / "sdk.db"),
                peers.langgraph(sidecar.folder / "graph.db"),
            ],
            steps_of(SHORT),
        )
    row("A step", ms(own))
    row("The floor: an empty gRPC call and one fsync", ms(least))
    row("Against the Agents SDK's SQLiteSession", f"{sdk / own:.1f}x as fast", "2x", sdk / own >= 2)
    row("Against LangGraph with its summarisation", f"{graph / own:.1f}x as fast", "2x", graph / own >= 2)
    row("A stateless handler against a warm one", f"{stateless / own:.2f}x", "at most 1.5x", stateless / own <= 1.5)


def growth(steps_of):
    with running() as sidecar:
        load(sidecar, "old", steps_of(LONG))
        client = dreamd.Client(sidecar.address)
        old, new = medians_in_turn([stepper_of(client.session(name)) for name in ("old", "new")], steps_of(SHORT))
    row("A step after 2M tokens against a new session", f"{old / new:.2f}x", "at most 1.25x", old / new <= 1.25)


def busy(steps_of):
    steps, times = steps_of(SHORT), {False: [], True: []}
    with running() as sidecar:
        client = dreamd.Client(sidecar.address)
        for turn, is_busy in enumerate([False, True] * 2):
            stepper = stepper_of(client.session(f"timed-{turn}"))
            load(sidecar, "bulk", steps[:1], settle=not is_busy)
            for messages in steps:
                if is_busy and not sidecar.session("bulk").pending_checkpoints:
                    load(sidecar, "bulk", steps, settle=False)
                times[is_busy].append(step_seconds(stepper, messages))
    ratio = quantiles(times[True], n=20)[-1] / quantiles(times[False], n=20)[-1]
    row("95th percentile while others compact, against idle", f"{ratio:.1f}x", "at most 2x", ratio <= 2)


def wait(steps_of):
    from tests.benchmarks import peers

    steps = steps_of(SHORT // 2)
    with ModelServer(lambda _: time.sleep(5) or notes()) as model, running(**model.environment) as sidecar:
        steppers = stepper_of(dreamd.Client(sidecar.address).session("s")), peers.langgraph(sidecar.folder / "g.db", 5)
        own, peer = (max(step_seconds(stepper, messages) for messages in steps) for stepper in steppers)
        assert model.requests, "nothing was summarised"
    figure = f"{peer / own:.0f}x shorter ({ms(own)})"
    row("Longest wait with a 5 s summariser, against SummarizationMiddleware", figure, "100x", peer / own >= 100)


def _process_tree_bytes(pid):
    children = (
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    )
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return own + sum(map(_process_tree_bytes, children))


def _disk_bytes(sidecar):
    sidecar.await_index(900)
    sidecar.process.terminate()  # which folds the write-ahead log into the file
    sidecar.process.wait()
    total = sum(file.stat().st_size for file in sidecar.folder.glob("dreamd.db*") if file.suffix != ".reserve")
    sidecar.restart()
    return total


def size(steps_of):
    """Disk, compaction rate and the first context after a restart, at two sizes; and RAM."""
    rates, firsts = {}, {}
    for total in (SHORT, LONG):
        # Both then get the same further 200k tokens, so that they do the same work and end on the same context.
        further = [*steps_of(SHORT), chat.task("one", 9_000)[1:], chat.task("two")]
        with running() as sidecar:
            idle_bytes = _process_tree_bytes(sidecar.process.pid)
            with dreamd.Client(sidecar.address) as client:  # step by step, so that each is recorded as a call
                stepper = stepper_of(client.session("s"))
                for messages in steps_of(total):
                    stepper(messages)
            sidecar.settle("s")
            before = sidecar.append("s", [], task_state="TASK_STATE_FINISHED")
            disk = _disk_bytes(sidecar)
            times = []
            for turn in range(3):
                sidecar.call("RewindSession", "s", last_sequence=before.last_sequence)
                # Without an opening of its own, a turn would return to the last one's branch and its checkpoints.
                times.append(seconds(load, sidecar, "s", [[chat.user(f"Start turn {turn}.")], *further]))
            rates[total] = (sidecar.session("s").usage.history_tokens - before.usage.history_tokens) / median(times)
            working_bytes = _process_tree_bytes(sidecar.process.pid)
            starts, reads = [], []
            for _ in range(5):
                starts.append(seconds(sidecar.restart))
                sidecar.context("another")  # connects
                reads.append(seconds(sidecar.context, "s"))
            firsts[total] = median(reads)
        ratio = disk / sum(len(json.dumps(m, ensure_ascii=False).encode()) for step in steps_of(total) for m in step)
        row(
            f"Disk less the reserve against the raw JSON, at {total:,} tokens",
            f"{ratio:.2f}x",
            "at most 1.5x",
            ratio <= 1.5,
        )
    ratio = firsts[LONG] / firsts[SHORT]
    row(
        "First context after a restart, 2M against 200k",
        f"{ratio:.2f}x ({ms(firsts[LONG])})",
        "at most 1.5x",
        ratio <= 1.5,
    )
    ratio = rates[LONG] / rates[SHORT]
    figure = f"{ratio:.0%} ({rates[LONG] / 1e3:.0f}k tokens/s)"
    row("Built-in compaction rate, 2M against 200k", figure, "at least 80%", ratio >= 0.8)
    figure = f"{idle_bytes / 1e6:.0f} MB ({working_bytes / 1e6:.0f} MB just after compacting 2M tokens)"
    row("Idle RSS, with child processes", figure, "under 250 MB", idle_bytes < 250e6)
    row("Time to ready", f"{median(starts):.2f} s", "under 2 s", median(starts) < 2)


def _calls_a_second(address, steps, name):
    """With no steps, empty calls. It runs in a process of its own, with a thread for each session."""
    client, call, end = dreamd.Client(address), empty_call(address), time.monotonic() + LOAD_SECONDS

    def work(number):
        done = 0
        while time.monotonic() < end:
            stepper = stepper_of(client.session(f"{name}-{number}-{done}")) if steps else call
            for messages in steps or [None]:
                stepper(messages)
                done += 1
                if time.monotonic() >= end:
                    break
        return done

    with ThreadPoolExecutor(SESSIONS) as threads:
        return sum(threads.map(work, range(SESSIONS))) / LOAD_SECONDS


def throughput(steps_of):
    empty, full = [], []
    with running() as sidecar, ProcessPoolExecutor(1, get_context("spawn")) as process:
        for turn in range(3):
            for rates, steps in ((empty, None), (full, steps_of(SHORT))):
                rates.append(process.submit(_calls_a_second, sidecar.address, steps, f"load-{turn}").result())
            for session in sidecar.call("ListSessions", page_size=1_000).sessions:
                sidecar.call("DeleteSession", session.session_id)
    ratio = median(full) / median(empty)
    figure = f"{ratio:.0%} ({median(full):.0f} against {median(empty):.0f} a second)"
    row("Steps with 32 sessions, against empty calls", figure, "at least 35%", ratio >= 0.35)


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (step, growth, busy, wait, size, throughput)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--folder", help="transcripts to use in place of generated sessions")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {min(unknown)!r}")
    vocabulary.provide()
    steps_of = cache(partial(workload.recorded, arguments.folder) if arguments.folder else workload.generated)
    print("| What | Measured | Target |\n|---|---|---|")
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](steps_of)


if __name__ == "__main__":
    main()
