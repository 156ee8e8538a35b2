"""Structured logs: JSON, or plain lines on a terminal. They hold ids and numbers, never message content."""

import sys
import traceback
from pathlib import Path

import structlog

from dreamd_server.errors import Refusal

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


def configure() -> None:
    renderer: structlog.typing.Processor = (
        structlog.dev.ConsoleRenderer(repr_native_str=True)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def described(error: BaseException) -> str:
    """What went wrong and where. The text of an unexpected exception may quote a message, so it stays out."""
    if isinstance(error, Refusal):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return f"{type(error).__name__} at " + " < ".join(f"{Path(f.filename).name}:{f.lineno}" for f in reversed(frames))
