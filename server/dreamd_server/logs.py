"""Structured logs: JSON, or plain lines on a terminal. They hold ids and numbers, never message content."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from dreamd_server.errors import Refusal

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

_PLACE = "dreamd_place"
_BURST_LINES, _LINES_A_SECOND = 100, 1
_KIND = ("event", "cause", "method", "tenant")  # fields whose values no caller can make up
_NEVER_DROPPED = ("checkpoint committed", "data erased", "sessions expired")  # the record of what changed in the store


class _Stderr:
    """Drops a line that cannot be written: a full disk or a closed pipe must not fail the work that it tells of."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))

    debug = warning = error = info


class FloodGate:
    """Lets a burst of each kind of line through, and then a trickle. A line says how many were `dropped` before it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kinds: dict[tuple[object, ...], tuple[float, float, int]] = {}  # lines to spare, as of when, and dropped
        self._lock = threading.Lock()

    def __call__(self, _: object, __: str, line: structlog.typing.EventDict) -> structlog.typing.EventDict:
        if line["event"] in _NEVER_DROPPED:
            return line
        kind = tuple(map(line.get, _KIND))
        with self._lock:
            now = self._clock()
            spare, since, dropped = self._kinds.get(kind, (_BURST_LINES, now, 0))
            spare = min(spare + (now - since) * _LINES_A_SECOND, _BURST_LINES)
            if spare < 1:
                self._kinds[kind] = spare, now, dropped + 1
                raise structlog.DropEvent
            self._kinds[kind] = spare - 1, now, 0
        return {**line, "dropped": dropped} if dropped else line


def configure() -> None:
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[FloodGate(), structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=_Stderr,
        cache_logger_on_first_use=True,
    )
    logging.disable()  # libraries quote what they handle: with OPENAI_LOG=debug, whole prompts
    threading.excepthook = lambda failed: log.error("thread failed", error=described(failed.exc_value or Exception()))


def silence() -> None:
    """For a command that runs the server's code in its own process, and reports for itself."""
    structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())
    logging.disable()


def described(error: BaseException) -> str:
    """What went wrong and where. The text of an unexpected exception may quote a message, so it stays out."""
    if isinstance(error, Refusal):
        return str(error)
    return f"{type(error).__name__} at {getattr(error, _PLACE, None) or _place(error)}"


def remember_place(error: Exception) -> Exception:
    """For an exception that is about to be pickled, which drops its traceback."""
    setattr(error, _PLACE, _place(error))
    return error


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
