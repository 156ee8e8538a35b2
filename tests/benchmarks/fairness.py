"""What a neighbour sees while one session takes its worst input: python -m tests.benchmarks.fairness [WORD...]

Linux only. Each case gets a new sidecar. The neighbour and the provider have a process of their own, so that making and
sending the input does not hold them up.
"""

import argparse
import itertools
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from dreamd_server.formats import Format
from dreamd_server.limits import MIB
from tests import vocabulary
from tests.benchmarks import timing
from tests.benchmarks.proxy_rig import Upstream, Way, body_of
from tests.benchmarks.worst_inputs import CASES
from tests.chat import answer, bulk, task, user
from tests.faults.processes import children, size_bytes
from tests.ports import free_port
from tests.proxy.provider import said
from tests.sidecar import Sidecar

PAUSE_SECONDS = 0.02
TARGETS = {"append": 0.25, "proxied call": 0.25, "/healthz": 0.25, "checkpoint": 2.0}
MOST_RSS_MIB = 1024  # the limit in deploy/kubernetes/sidecar/sidecar.yaml


class Neighbour:
    """Each action returns its seconds."""

    def __init__(self, address, ops_url, proxy):
        self._sidecar, self._way = Sidecar(Path()).connect(address), Way(proxy)
        self._sidecar.ops_url = ops_url
        self._history = [user(f"Read this.{bulk(35_000)}")]  # long enough to be stored
        self._numbers = itertools.count()

    def append(self):
        return timing.seconds(self._sidecar.append, "neighbour", [user("Still there?"), answer("Yes.")])

    def proxied_call(self):
        self._history = self._history[:1] if len(self._history) > 200 else self._history
        self._history += [*said(Format.ANTHROPIC, "Fine."), user(f"And {next(self._numbers)}?")]
        return self._way.first_byte(Format.ANTHROPIC, body_of(Format.ANTHROPIC, self._history))

    def healthz(self):
        return timing.seconds(self._sidecar.get, "/healthz")

    def checkpoint(self):
        time.sleep(10 * PAUSE_SECONDS)
        self._sidecar.append("compacting", task(f"item {next(self._numbers)}", 3_000) * 2)
        started = time.perf_counter()
        self._sidecar.call("CompactSession", "compacting")
        self._sidecar.settle("compacting")
        return time.perf_counter() - started

    def slowest_until(self, begun, ended):
        """Of each action, in the order of TARGETS."""
        actions, done = (self.append, self.proxied_call, self.healthz, self.checkpoint), threading.Event()

        def slowest(action):
            seconds = action()
            while not done.wait(PAUSE_SECONDS):
                seconds = max(seconds, action())
            return seconds

        for action in actions:  # the first use of each loads code
            action()
        with ThreadPoolExecutor(len(actions)) as threads:
            found = threads.map(slowest, actions)
            begun()
            try:
                ended()
            finally:
                done.set()
            return list(found)


def next_door(pipe):
    with Upstream() as upstream:
        upstream.will_say(Format.OPENAI_CHAT)
        chat_reply = upstream.script
        upstream.will_say(Format.ANTHROPIC)
        anthropic_reply = upstream.script

        def reply(got):
            upstream.received.clear()
            return anthropic_reply(got) if got.format is Format.ANTHROPIC else chat_reply(got)

        upstream.script = reply
        pipe.send(upstream.settings)
        pipe.send(Neighbour(*pipe.recv()).slowest_until(lambda: pipe.send("begun"), pipe.recv))


def peak_mib(pid):
    """The sum of each process's own peak, which errs high."""
    total = 0
    for member in (pid, *children(pid)):
        with suppress(KeyError):  # it has just left
            total += size_bytes(member, "VmHWM")
    return total // MIB


def measure(case):
    spawning = multiprocessing.get_context("spawn")
    (pipe, theirs), proxy = spawning.Pipe(), f"127.0.0.1:{free_port()}"
    spawning.Process(target=next_door, args=(theirs,), daemon=True).start()
    theirs.close()
    with timing.running(proxy_listen=proxy, **pipe.recv()) as sidecar, ThreadPoolExecutor(1) as thread:
        steps, peak = case(sidecar, proxy), 0
        next(steps)
        pipe.send((sidecar.address, sidecar.ops_url, proxy))
        pipe.recv()
        started, work = time.perf_counter(), thread.submit(list, steps)
        while not work.done():
            time.sleep(0.25)
            peak = max(peak, peak_mib(sidecar.process.pid))
        seconds = time.perf_counter() - started
        pipe.send("ended")
        work.result()
        return seconds, pipe.recv(), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names start with one of these")
    words = tuple(parser.parse_args().words or [""])
    vocabulary.provide()
    print(f"| Input | Takes | {' | '.join(TARGETS)} | Peak RSS | Load |\n|{'---|' * 8}")
    for name in (name for name in CASES if name.startswith(words)):
        seconds, slowest, peak = measure(CASES[name])
        cells = [
            f"{took * 1e3:,.0f} ms{' MISSED' * (took >= most)}"
            for took, most in zip(slowest, TARGETS.values(), strict=True)
        ]
        cells += [f"{peak} MiB{' MISSED' * (peak >= MOST_RSS_MIB)}", f"{os.getloadavg()[0]:.1f}"]
        print(f"| {name} | {seconds:.1f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
