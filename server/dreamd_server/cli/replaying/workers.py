"""Runs a function over many items, here or in several processes, and counts its progress."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol, TypeVar

from dreamd_server.errors import Unavailable

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]  # from a title and a total
Bar = Callable[[], AbstractContextManager[Advance]]

_MOST_PROCESSES = 8  # each holds a log and the tokenizer's vocabulary
_REDRAW_SECONDS = 0.1
_advancing: list[Advance] = []


class Run(Protocol):
    def __call__(self, function: Callable[[Item], Outcome], items: Sequence[Item], bar: Bar) -> list[Outcome]: ...


def advance() -> None:
    """For the function that is being run: one more step is done."""
    _advancing[-1](1)


@contextmanager
def started(most: int) -> Iterator[Run]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (count := min(most, cores, _MOST_PROCESSES)) < 2:
        yield _run_here
        return
    context = multiprocessing.get_context("spawn")
    steps, (lifeline, held_end) = context.Value("q", 0), context.Pipe(duplex=False)

    def run(function: Callable[[Item], Outcome], items: Sequence[Item], bar: Bar) -> list[Outcome]:
        with bar() as show:
            shown, futures = steps.value, [pool.submit(function, item) for item in items]
            for future in futures:
                while wait([future], _REDRAW_SECONDS).not_done:
                    show(-shown + (shown := steps.get_obj().value))
                future.result()  # so that a failure ends the run at once
        return [future.result() for future in futures]

    try:
        with ProcessPoolExecutor(count, context, _begin_working, (steps, lifeline)) as pool, lifeline, held_end:
            yield run
    except BrokenProcessPool:
        raise Unavailable("a process of the replay was killed, perhaps for lack of memory") from None


def _run_here(function: Callable[[Item], Outcome], items: Sequence[Item], bar: Bar) -> list[Outcome]:
    with bar() as show:
        _advancing.append(show)
        try:
            return [function(item) for item in items]
        finally:
            _advancing.pop()


def _begin_working(steps: Any, lifeline: Connection) -> None:
    def count(done: int) -> None:
        with steps.get_lock():
            steps.value += done

    def end_with_parent() -> None:
        """The pipe closes however the parent leaves, kill -9 included."""
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    _advancing.append(count)
