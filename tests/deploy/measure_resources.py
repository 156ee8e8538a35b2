"""The RAM and CPU behind the sidecar's resource requests, on Linux: python -m tests.deploy.measure_resources"""

import argparse
import itertools
import os
import sysconfig
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests import chat, vocabulary
from tests.model_server import ModelServer
from tests.sidecar import Sidecar

OUTPUT_CHARS = 4_000
STEPS_IN_A_TASK = 10


def tool_outputs():
    """Source code, which is rich in the identifiers that make compaction work hardest."""
    source = "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    return itertools.cycle(source[at : at + OUTPUT_CHARS] for at in range(0, len(source), OUTPUT_CHARS))


def family(pid):
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    return [pid, *children]


def peak_mib(pid):
    """0 for a process that has ended."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    return 0


def sample(pid, samples, is_done):
    """Child processes exit when idle, so one look at the end would miss them."""
    while not is_done.wait(0.25):
        with suppress(OSError):  # a thread has just ended
            samples.append([peak_mib(member) for member in family(pid)])


def cpu_seconds(pid):
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def step(number, outputs):
    messages = [chat.calls("c"), chat.result("c", next(outputs))]
    if number % STEPS_IN_A_TASK == 0:
        messages.insert(0, chat.user(f"Please look into problem {number}."))
    if (number + 1) % STEPS_IN_A_TASK == 0:
        messages.append(chat.answer("That is done."))
    return messages


def measure(sidecar, sessions, steps):
    pid, outputs, cursors = sidecar.process.pid, tool_outputs(), dict.fromkeys(map(str, range(sessions)), "")
    print(f"at start: {peak_mib(pid)} MiB")
    before, samples, is_done = cpu_seconds(pid), [], threading.Event()
    threading.Thread(target=sample, args=(pid, samples, is_done), daemon=True).start()
    for number, session in itertools.product(range(steps), cursors):
        reply = sidecar.append(session, step(number, outputs), cursor=cursors[session], return_context=True)
        cursors[session] = reply.context.cursor
    while "dreamd_pending_checkpoints 0.0" not in sidecar.get("/metrics"):
        time.sleep(2)
    is_done.set()
    peaks = max(samples, key=sum)
    print(f"peak: {sum(peaks)} MiB (server {peaks[0]}, child processes {sum(peaks[1:])})")
    print(f"CPU for each step: {(sum(map(cpu_seconds, family(pid))) - before) / sessions / steps * 1000:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=400)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--model", action="store_true", help="summarise with a stand-in model server")
    options = parser.parse_args()
    vocabulary.provide()
    with ExitStack() as held:
        settings = held.enter_context(ModelServer()).environment if options.model else {}
        sidecar = Sidecar(Path(held.enter_context(tempfile.TemporaryDirectory())), **settings)
        held.callback(sidecar.kill)
        measure(sidecar.start(), options.sessions, options.steps)
