"""Large inputs against a real sidecar: `python -m tests.limits.scale [NAME...]`. Linux only; takes minutes.

Each case runs at two sizes, to show how the cost grows. Meanwhile another session appends every 20 ms: its
latency is the stall. CPU seconds are the server's own, and so hold on a busy host too; latencies do not.
"""

import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from dreamd_server.limits import MIB, REQUEST_ITEMS
from tests import media, vocabulary
from tests.benchmarks.worst_inputs import log_lines
from tests.chat import answer, bulk, calls, result, system, task, user
from tests.core.speakers import ANTHROPIC
from tests.faults.processes import children, size_bytes
from tests.sidecar import Sidecar

MOST_RSS_FOR_20_000_SESSIONS = 400_000_000
MOST_RSS_FOR_SCREENSHOTS = 500 * MIB


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def bystander(sidecar):
    seconds, done = [], threading.Event()

    def converse():
        while not seconds or not done.wait(0.02):
            started = time.perf_counter()
            sidecar.append("bystander", [user("Still there?")])
            seconds.append(time.perf_counter() - started)

    with ThreadPoolExecutor() as threads:
        conversation = threads.submit(converse)
        try:
            yield seconds
        finally:
            done.set()
    conversation.result()


def one_output(text):
    messages = [json.dumps(message) for message in (user("Look."), calls("c"), result("c", text))]

    def run(sidecar):
        usage = sidecar.append("s", messages, return_context=True).context.usage
        assert 0 < usage.context_tokens <= usage.max_context_tokens
        assert [message.json for message in sidecar.history("s")] == messages

    return run


def long_session(size, at_once):
    def run(sidecar):
        for first in range(0, size, at_once):
            turns = range(first // 2, (first + at_once) // 2)
            messages = [message for n in turns for message in (user(f"Is order {n} paid?"), answer(f"Order {n} is."))]
            assert sidecar.append("s", messages, return_context=True).context.last_sequence == first + at_once

    return run


def many_sessions(count):
    messages = [json.dumps(message) for message in task("the first", 3_000) + task("the second", 1_000)]

    def run(sidecar):
        with ThreadPoolExecutor(8) as threads:
            for _ in threads.map(lambda n: sidecar.append(f"s{n}", messages, return_context=True).usage, range(count)):
                pass
        assert size_bytes(sidecar.process.pid, "VmHWM") < MOST_RSS_FOR_20_000_SESSIONS

    return run


def peak_bytes(sidecar):
    return [size_bytes(pid, "VmHWM") for pid in (sidecar.process.pid, *children(sidecar.process.pid))]


def screenshots(count):
    """Four agents at once. Each takes its context at every step, as a client does, and goes on after a restart."""

    def browse(sidecar, session, pages):
        cursor, held = "", []
        for page in pages:
            shot = media.image(Format.ANTHROPIC, media.png(1280, 800, 750_000, seed=f"{session} {page}"))
            messages = [user("Check each page.")] * (page == 0) + ANTHROPIC.round([shot])
            context = sidecar.append(
                session, messages, format=pb.FORMAT_ANTHROPIC, return_context=True, cursor=cursor
            ).context
            cursor, held = context.cursor, held[: context.reused] + ["iVBOR" in m.json for m in context.messages]
            assert 0 < sum(held) <= 20
        sidecar.settle(session)
        sidecar.call("SearchHistory", session, query="page")

    def run(sidecar, pages):
        with ThreadPoolExecutor() as threads:
            list(threads.map(browse, [sidecar] * 4, "abcd", [pages] * 4))
        assert sum(peaks := peak_bytes(sidecar)) < MOST_RSS_FOR_SCREENSHOTS, peaks
        return None if pages.start else lambda sidecar: run(sidecar, range(count, count + 30))

    return lambda sidecar: run(sidecar, range(count))


def changing_pin(name, steps):
    def run(sidecar):
        sidecar.append("s", [user("Go.")])
        for step in range(steps):
            pin = pb.Message(json=json.dumps(system(f"It is minute {step}.{bulk(5_000)}")), pin=name)
            sidecar.append("s", [pin, calls("c"), result("c", bulk(400))], return_context=True)

    return run


CASES = {
    "idle": ((3,), lambda seconds: lambda _: time.sleep(seconds)),
    "output_bytes": ((10 * MIB, 30 * MIB), lambda size: one_output(log_lines(size))),
    "spaces": ((250_000, 1_000_000), lambda size: one_output(" " * size)),
    "messages": ((50_000, 200_000), lambda size: long_session(size, at_once=500)),
    "messages_at_once": ((REQUEST_ITEMS // 4, REQUEST_ITEMS), lambda size: long_session(size, at_once=size)),
    "screenshots": ((70, 210), screenshots),
    "changing_pin": ((1_000, 4_000), lambda steps: changing_pin("clock", steps)),
    "changing_prompt": ((1_000, 4_000), lambda steps: changing_pin("system", steps)),
    "sessions": ((20_000,), many_sessions),
}


def measure(name, size, run):
    """A run may return another, for after a restart."""
    with tempfile.TemporaryDirectory() as folder:
        sidecar, label = Sidecar(Path(folder)), f"{name} {size:,}"
        while run:
            try:
                run, label = report(label, sidecar.start(), run), "  after a restart"
            finally:
                sidecar.kill()


def report(label, sidecar, run):
    pid = sidecar.process.pid
    started, worked = time.perf_counter(), cpu_seconds(pid)
    with bystander(sidecar) as stalls:
        next_run = run(sidecar)
    stalls.sort()
    peaks = [size // 10**6 for size in peak_bytes(sidecar)]
    print(
        f"{label}: {time.perf_counter() - started:.1f} s, {cpu_seconds(pid) - worked:.1f} s of CPU, "
        f"peak RSS {' + '.join(map(str, peaks))} MB; bystander median {stalls[len(stalls) // 2] * 1e3:.0f} ms, "
        f"worst {stalls[-1] * 1e3:.0f} ms; host load {os.getloadavg()[0]:.0f}",
        flush=True,
    )
    return next_run


if __name__ == "__main__":
    vocabulary.provide()
    for name in sys.argv[1:] or CASES:
        sizes, prepare = CASES[name]
        for size in sizes:
            measure(name, size, prepare(size))
