"""One low-priority child process for work that is heavy in pure Python, which would hold the GIL against requests."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import loky

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 60  # after which it exits, and gives its RAM back


def _settle_in(parent: int) -> None:
    os.nice(10)  # any lower, and a busy host would leave it no time at all
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent stops it
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


class Child:
    """An Offload. The process starts on first use, and again if it dies."""

    def __init__(self) -> None:
        self._executor = self._new_executor()
        self._replacing = threading.Lock()

    def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        executor = self._executor
        try:
            outcome: T = executor.submit(function, *args, **kwargs).result()
        except loky.BrokenProcessPool:
            with self._replacing:
                if self._executor is executor:
                    self._executor = self._new_executor()
            raise
        return outcome

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)

    @staticmethod
    def _new_executor() -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, initializer=_settle_in, initargs=(os.getpid(),))
