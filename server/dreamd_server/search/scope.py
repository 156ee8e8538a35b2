"""Which stored messages a search covers, and one numbering for all of them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dreamd_server.core.entry import Entry
from dreamd_server.store import branches
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.runs import Span

# A message's sequence plus its strand's base. Neighbours differ by one, and of two equal matches the higher wins.
Position = int
_SEQUENCE_BITS = 32


class Strand(NamedTuple):
    """Messages that follow one another: a log, or the part of a branch that the log lacks."""

    archive: StoredArchive
    spans: list[Span]
    base: Position
    branch: int  # 0 for the log
    is_home: bool  # of the one session that the search is about, if there is one


class Scope:
    def __init__(self) -> None:
        self.strands: list[Strand] = []

    def add(self, archive: StoredArchive, is_home: bool = False, with_set_aside: bool = False) -> list[Strand]:
        """Sessions come in the order of preference."""
        parts = [(archive.spans(1, archive.record.state.log.last_sequence), 0)]
        if with_set_aside:
            parts += _set_aside(archive)
        known = len(self.strands)
        for spans, branch in parts:
            self.strands.append(Strand(archive, spans, -len(self.strands) << _SEQUENCE_BITS, branch, is_home))
        return self.strands[known:]

    def strand(self, position: Position) -> Strand:
        return self.strands[-(position >> _SEQUENCE_BITS)]

    def span(self, position: Position) -> Span | None:
        """Where the message at that position is stored. None if the search does not cover it."""
        number, sequence = divmod(position, 1 << _SEQUENCE_BITS)
        spans = self.strands[-number].spans if -number < len(self.strands) else []
        return next((Span(run, sequence, sequence) for run, first, last in spans if first <= sequence <= last), None)

    def read(self, positions: Iterable[Position]) -> Iterator[tuple[Position, Entry]]:
        return self.scan([(self.strand(position), span) for position in positions if (span := self.span(position))])

    def scan(self, parts: list[tuple[Strand, Span]]) -> Iterator[tuple[Position, Entry]]:
        if parts:
            positions = (strand.base + n for strand, span in parts for n in range(span.first, span.last + 1))
            entries = (entry for _, entry in parts[0][0].archive.scan_for_words([span for _, span in parts]))
            yield from zip(positions, entries, strict=True)


def _set_aside(archive: StoredArchive) -> list[tuple[list[Span], int]]:
    found = branches.set_aside(archive)
    prompts = [(branch.prompt_holder, branch.last, branch.number) for branch, _ in found if branch.is_prompt]
    parts = [([Span(run, sequence, sequence)], number) for run, sequence, number in prompts]
    # The first version of a prompt also lies in a run of messages, and must not be found twice.
    taken = {(run, sequence) for run, sequence, _ in prompts}
    taken |= {(run, sequence) for sequence, run in archive.record.path.prompt.items()}
    for branch, first_sequence in found:
        if not branch.is_prompt:
            first = max(branch.first, first_sequence)
            while (branch.run, first) in taken:
                first += 1
            parts.append(([Span(branch.run, first, branch.last)] if first <= branch.last else [], branch.number))
    return parts
