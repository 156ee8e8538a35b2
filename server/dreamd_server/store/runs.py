"""A session's messages form a tree, and so do its checkpoints. Both are stored in runs.

A run is a stretch of consecutive rows under one key, which goes on from some row of its parent. A row never moves, so
all paths through it share it. A run only grows at its end, and another forks from it only before its end.

The first run of either tree has the session's own key. Each run of messages ends in a leaf, and so is a branch.
Checkpoints have runs of their own, because a path keeps those that a sibling cut from the messages that they share.
"""

import sys
from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from dreamd_server.store.database import Database, StaleRead

_ANCESTORS_AT_FIRST = 8


class Path(Struct, frozen=True, array_like=True):
    """Where a log lies in its session's trees. A key of 0 stands for the session's own."""

    messages: int = 0  # the run of its last message
    checkpoints: int = 0  # the run of its last checkpoint
    prompt: dict[int, int] = {}  # by sequence, the runs whose version of the system prompt it has
    stored_through: int = 0  # where the run of its last message ends, if that is later


class Span(NamedTuple):
    run: int
    first: int
    last: int


class Chain(Struct, frozen=True):
    """The runs from the root to a tip, each with the position at which it takes over. Both only rise."""

    runs: tuple[int, ...]
    firsts: tuple[int, ...] = (1,)

    @property
    def tip(self) -> int:
        return self.runs[-1]

    def holder(self, position: int) -> int:
        return self.runs[self._index(position)]

    def spans(self, first: int, last: int) -> list[Span]:
        spans = []
        for index in range(self._index(first), self._index(last) + 1):
            span = Span(self.runs[index], max(self.firsts[index], first), min(self._last_at(index), last))
            if span.first <= span.last:
                spans.append(span)
        return spans

    def shared_with(self, other: "Chain") -> int:
        """The last position up to which both have the same rows."""
        both = range(min(len(self.runs), len(other.runs)))
        common = bisect_left(both, True, key=lambda index: self.runs[index] != other.runs[index])
        return min(self._last_at(common - 1), other._last_at(common - 1))

    def extended(self, run: int, first: int) -> "Chain":
        return Chain((*self.runs, run), (*self.firsts, first))

    def to(self, database: Database, tip: int) -> "Chain":
        """The chain to another run of the same tree. It reads only the ancestors that this one lacks."""
        runs, firsts, most = [], [], _ANCESTORS_AT_FIRST
        while (known := self._count_through(tip)) is None:
            if len(ancestors := database.read("ancestors", tip, most)) < 2:
                raise StaleRead
            for (run, first), (parent, _) in pairwise(ancestors):
                runs.append(run)
                firsts.append(first)
                if self._count_through(tip := parent):
                    break
            most *= 8
        return Chain((*self.runs[:known], *runs[::-1]), (*self.firsts[:known], *firsts[::-1]))

    def _count_through(self, run: int) -> int | None:
        count = bisect_right(self.runs, run)
        return count if count and self.runs[count - 1] == run else None

    def _index(self, position: int) -> int:
        return max(bisect_right(self.firsts, position) - 1, 0)

    def _last_at(self, index: int) -> int:
        return self.firsts[index + 1] - 1 if index + 1 < len(self.firsts) else sys.maxsize
