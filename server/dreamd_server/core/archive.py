"""What the rules may look up about a session beyond what is in RAM."""

from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from dreamd_server.core.entry import Entry
from dreamd_server.core.memory_text import Memory


class Segment(Struct, frozen=True, array_like=True):
    """A run of whole rounds. The default stands for the empty history before the first cut."""

    number: int = 0
    first_sequence: int = 1
    last_sequence: int = 0
    ends_task: bool = True  # the next message starts a task
    tokens: int = 0  # not counting pins
    covered_tokens: int = 0  # from the start of the log to its end, not counting pins


class Archive(Protocol):
    """Read-only. It holds what has been saved, so callers bound each question by what still stands."""

    def pages(self, first_sequence: int, last_sequence: int) -> Iterator[list[Entry]]:
        """Those messages, a few megabytes at a time."""

    def pins(self, last_sequence: int) -> dict[str, int]:
        """The message of each pin that stands there, in the order that the names first came."""

    def segments(self, numbers: range) -> list[Segment]: ...

    def newest_segment(self, numbers: range, before_sequence: int, ending_task: bool = False) -> Segment | None: ...

    def newest_built(self, numbers: range, and_not_reopened: bool = False) -> Segment | None:
        """The newest of those checkpoints that has a memory."""

    def memory(self, number: int) -> Memory: ...
