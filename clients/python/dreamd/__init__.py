"""The client of dreamd: append each message, and get what to send to the model."""

from ._async import AsyncClient, AsyncSession
from ._blocking import Client, Session
from ._context import Context
from ._errors import (
    AlreadyExists,
    Conflict,
    DeadlineExceeded,
    DreamdError,
    Exhausted,
    InvalidInput,
    NotFound,
    OverBudget,
    Unauthenticated,
    Unavailable,
    WrongState,
)
from ._values import Branch, Checkpoint, Event, Format, Hit, Imported, LogEntry, Policy, SessionInfo, Usage, recall_tool

__all__ = [
    "AlreadyExists",
    "AsyncClient",
    "AsyncSession",
    "Branch",
    "Checkpoint",
    "Client",
    "Conflict",
    "Context",
    "DeadlineExceeded",
    "DreamdError",
    "Event",
    "Exhausted",
    "Format",
    "Hit",
    "Imported",
    "InvalidInput",
    "LogEntry",
    "NotFound",
    "OverBudget",
    "Policy",
    "Session",
    "SessionInfo",
    "Unauthenticated",
    "Unavailable",
    "Usage",
    "WrongState",
    "recall_tool",
]
