"""What callers ask of a session, what they get back, and the limits on their names."""

import re
from collections.abc import Mapping

from msgspec import Struct

from dreamd_server import limits
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.serving import Served
from dreamd_server.core.session import TaskState, Usage
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Posted(Struct, frozen=True, gc=False):
    json: str
    pin: str = ""
    key: str = ""


class Write(Struct, kw_only=True):
    """An append, or the part of a sync that is like one."""

    session_id: str
    messages: list[Posted]
    format: Format | None = None
    is_typed: bool = False
    task_state: TaskState = TaskState.UNSPECIFIED
    policy: dict[str, int] = {}
    labels: dict[str, str] = {}
    cursor: Cursor | None = None
    return_context: bool = False


class Difference(Struct):
    """A context, less what the caller already has."""

    messages: list[Served]
    system: list[Served]
    reused: int
    cursor: str
    last_sequence: int
    usage: Usage
    is_typed: bool = False


class Written(Struct):
    last_sequence: int
    usage: Usage
    policy_differs: bool = False
    context: Difference | None = None
    overflow: tuple[str, int] | None = None  # why no context fits, and where to rewind to


def check_name(what: str, name: str, most_bytes: int = limits.NAME_BYTES, may_be_empty: bool = False) -> None:
    if not name and not may_be_empty:
        raise InvalidInput(f"{what} is empty")
    check_size(what, name, most_bytes)
    if _CONTROL.search(name):
        raise InvalidInput(f"{what} has a control character")


def check_size(what: str, text: str, most_bytes: int) -> None:
    if (size := len(text.encode())) > most_bytes:
        raise InvalidInput(f"{what} has {size:,} bytes; the limit is {most_bytes:,}")


def relabelled(labels: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """An empty value removes a label."""
    merged = {name: value for name, value in {**labels, **changes}.items() if value}
    if len(merged) > limits.LABELS:
        raise InvalidInput(f"there would be {len(merged):,} labels; the limit is {limits.LABELS}")
    for name, value in changes.items():
        check_name("a label's name", name)
        check_name("a label's value", value, may_be_empty=True)
    return merged
