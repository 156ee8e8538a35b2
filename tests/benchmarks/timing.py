"""What the speed benchmarks share."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.sidecar import Sidecar, eventually

MODEL_SECONDS = 0.005  # between steps, so that each starts from idle, as after a real model call


def seconds(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def step_seconds(stepper, messages):
    time.sleep(MODEL_SECONDS)
    return seconds(stepper, messages)


def medians_in_turn(steppers, steps):
    """All take each step before any takes the next, so the machine's drift falls on all alike."""
    rows = [[step_seconds(stepper, messages) for stepper in steppers] for messages in steps]
    return [median(column) for column in zip(*rows, strict=True)]


def stepper_of(session):
    return lambda messages: session.append(*messages).messages


@contextmanager
def running(**settings):
    with tempfile.TemporaryDirectory() as folder:
        sidecar = Sidecar(Path(folder), **settings)
        try:
            yield sidecar.start()
        finally:
            sidecar.kill()


def load(sidecar, session_id, steps, settle=True):
    for first in range(0, len(steps), 50):
        sidecar.append(session_id, [message for step in steps[first : first + 50] for message in step])
    if settle:
        await_compaction(sidecar, session_id)


def play(sidecar, session_id, steps):
    """Unlike `load`, it makes each step a model call with a bill."""
    fields = {}
    for step in steps:
        context = sidecar.append(session_id, step, return_context=True, **fields).context
        usage = {"input_tokens": context.usage.context_tokens, "output_tokens": 100}
        fields = {"cursor": context.cursor, "reported_usage": usage}
    await_compaction(sidecar, session_id)


def await_compaction(sidecar, session_id):
    eventually(lambda: not sidecar.session(session_id).pending_checkpoints, seconds=900)
