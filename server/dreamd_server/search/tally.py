"""Counts a query's terms in the messages of a scope: by the index, and by reading what that lacks so far.

Nothing outside the scope is counted, so not even the order of hits can tell of other messages.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dreamd_server.formats import Role
from dreamd_server.search import blocks, terms
from dreamd_server.search.document import document
from dreamd_server.search.scope import Position, Scope, Strand
from dreamd_server.store import index
from dreamd_server.store.database import Database
from dreamd_server.store.index import StoredBlock
from dreamd_server.store.runs import Span


class Postings(NamedTuple):
    """Some messages that have a term."""

    start: Position
    pairs: bytes  # for each, its offset from the start and how often it has the term
    lengths: Sequence[int]  # by offset


class Tally:
    def __init__(self, database: Database, scope: Scope, query_terms: Sequence[str]) -> None:
        self._database, self._scope = database, scope
        self.messages = self.length = 0
        self.postings: dict[str, list[Postings]] = {term: [] for term in query_terms}
        self.prompts: set[Position] = set()

    def add(self, strands: Sequence[Strand]) -> None:
        stored = index.blocks(self._database, {strand.archive.record.key for strand in strands})
        unindexed = []
        for strand in strands:
            salt = strand.archive.record.salt
            hashes = [blocks.hashed(term, salt) for term in self.postings]
            for span in strand.spans:
                of_run = stored.get(span.run, ())
                for block in of_run:
                    if block.first <= span.last and span.first <= block.last:
                        huge = self._add_block(strand, span, block, hashes)
                        unindexed += [(strand, Span(span.run, sequence, sequence)) for sequence in huge]
                if (first := max(of_run[-1].last + 1 if of_run else 0, span.first)) <= span.last:
                    unindexed.append((strand, Span(span.run, first, span.last)))
        self._add_unindexed(unindexed)

    def _add_block(self, strand: Strand, span: Span, stored: StoredBlock, hashes: Sequence[int]) -> list[int]:
        """Returns the sequences of the messages that it leaves out."""
        block, start = blocks.unpack(stored.packed), strand.base + stored.first
        lengths = memoryview(block.lengths).cast("I")
        covered = range(max(span.first - stored.first, 0), min(span.last, stored.last) - stored.first + 1)
        huge = [offset for offset in block.huge if offset in covered]
        self.messages += len(covered) - len(huge)
        self.length += sum(lengths[covered.start : covered.stop]) - sum(lengths[offset] for offset in huge)
        self.prompts.update([start + offset for offset in block.prompts if offset in covered])
        for of_term, pairs in zip(self.postings.values(), block.postings_of(hashes), strict=True):
            if pairs and len(covered) < len(lengths):
                pairs = b"".join(pairs[at : at + 2] for at in range(0, len(pairs), 2) if pairs[at] in covered)
            if pairs:
                of_term.append(Postings(start, pairs, lengths))
        return [stored.first + offset for offset in huge]

    def _add_unindexed(self, parts: Iterable[tuple[Strand, Span]]) -> None:
        for position, entry in self._scope.scan(list(parts)):
            format = self._scope.strand(position).archive.record.state.format
            counts, length = document(format, entry.json).counted(self.postings)
            self.messages += 1
            self.length += length
            if entry.facts.role is Role.SYSTEM:
                self.prompts.add(position)
            for term in self.postings.keys() & counts.keys():
                pair = bytes((0, min(counts[term], terms.MOST_COUNTED)))
                self.postings[term].append(Postings(position, pair, (length,)))
