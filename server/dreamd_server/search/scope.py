"""Which stored messages a search covers, and under which branch each is reported."""

from collections import defaultdict
from typing import NamedTuple

from dreamd_server.store import branches
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.runs import Span

Stored = tuple[int, int]  # a message's run and sequence


class _Part(NamedTuple):
    span: Span
    branch: int  # 0 for the log
    indexed_through: int


class Scope:
    def __init__(self, archive: StoredArchive, with_set_aside: bool) -> None:
        state, prompt = archive.record.state, archive.record.path.prompt
        parts = _set_aside(archive) if with_set_aside else []
        for span in archive.spans(1, state.log.last_sequence):
            parts.append(_Part(span, 0, 0 if span.first in prompt else state.committed_through))
        parts = [piece for part in parts for piece in _apart_from_copies(part, state.unindexed_through)]
        self.size = sum(span.last - span.first + 1 for span, _, _ in parts)
        self.indexed = [span._replace(last=min(span.last, end)) for span, _, end in parts if span.first <= end]
        self.unindexed = [span._replace(first=max(span.first, end + 1)) for span, _, end in parts if span.last > end]
        self.runs: defaultdict[int, list[_Part]] = defaultdict(list)
        for part in parts:
            self.runs[part.span.run].append(part)

    def branch(self, message: Stored) -> int | None:
        """None if it is not covered."""
        run, sequence = message
        return next((branch for span, branch, _ in self.runs[run] if span.first <= sequence <= span.last), None)


def _apart_from_copies(part: _Part, unindexed_through: int) -> list[_Part]:
    """Messages that were copied from another session are in no index."""
    span = part.span
    if span.first > unindexed_through:
        return [part]
    copied = _Part(span._replace(last=min(span.last, unindexed_through)), part.branch, 0)
    rest = part._replace(span=span._replace(first=unindexed_through + 1))
    return [copied, rest] if span.last > unindexed_through else [copied]


def _set_aside(archive: StoredArchive) -> list[_Part]:
    """Old prompts come first, since the first version of one also lies in a run of messages."""
    prompts, others = [], []
    for branch, first_sequence in branches.set_aside(archive):
        if branch.is_prompt:
            prompts.append(_Part(Span(branch.prompt_holder, branch.last, branch.last), branch.number, 0))
        else:
            own = Span(branch.run, max(branch.first, first_sequence), branch.last)
            others.append(_Part(own, branch.number, branch.left.indexed_through))
    return [*prompts, *others]
