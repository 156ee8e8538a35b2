"""Reads one session's messages and checkpoints."""

from collections.abc import Iterator
from itertools import accumulate

from msgspec import Struct

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.memory_text import Memory
from dreamd_server.limits import MIB
from dreamd_server.store import packing
from dreamd_server.store.database import Database, Row, StaleRead

PAGE_BYTES = 3 * MIB  # under the 4 MiB that gRPC clients take by default
_PAGE_MESSAGES = 1_000


class Checkpoint(Struct, frozen=True):
    """A checkpoint, or a scrapped attempt at one."""

    segment: Segment
    created_at: float
    committed_at: float | None = None
    summarizer: str = ""
    fallback: str = ""  # why its notes are not the model's
    failure: str = ""  # why it was scrapped, why it is still pending, or why its memory is a plain one
    memory_tokens: int = 0
    instructions: str = ""
    notes: str = ""
    is_scrap: bool = False

    @property
    def error(self) -> str:
        return "; ".join(filter(None, (self.failure, self.fallback)))

    @property
    def name(self) -> str:
        ending = ".scrap" if self.is_scrap else "" if self.committed_at else ".pending"
        return f"session.compression.{self.segment.number}{ending}"


def row_segment(row: Row) -> Segment:
    number, first_sequence, last_sequence, ends_task, tokens, covered_tokens = row[:6]
    return Segment(number, first_sequence, last_sequence, bool(ends_task), tokens, covered_tokens)


class StoredArchive:
    """Each read stands alone, so it raises StaleRead if a rewind or a delete has taken a row that must be there."""

    def __init__(self, database: Database, session_key: int) -> None:
        self._database = database
        self.key = session_key

    def entries(self, first_sequence: int, last_sequence: int) -> list[Entry]:
        rows = self._read("messages", first_sequence, last_sequence)
        if len(rows) < last_sequence - first_sequence + 1:
            raise StaleRead
        return [packing.row_entry(row) for row in rows]

    def page(self, first_sequence: int, last_sequence: int) -> list[Entry]:
        """As many from the start of the range as fit a page, and at least one if there is any."""
        sizes = accumulate(size for (size,) in self._read("message_sizes", first_sequence, last_sequence))
        fitting = max(sum(total <= PAGE_BYTES for total in sizes), 1)
        rows = self._read("messages", first_sequence, min(first_sequence + fitting - 1, last_sequence))
        return [packing.row_entry(row) for row in rows]

    def pages(self, first_sequence: int, last_sequence: int) -> Iterator[list[Entry]]:
        while page := self.page(first_sequence, min(last_sequence, first_sequence + _PAGE_MESSAGES - 1)):
            yield page
            first_sequence = page[-1].sequence + 1

    def pins(self, last_sequence: int) -> dict[str, int]:
        return {name: sequence for name, sequence in self._read("pins", last_sequence)}  # noqa: C416

    def sync_keys(self) -> list[str | None]:
        return [key for (key,) in self._read("sync_keys")]

    def request(self, request_id: str) -> tuple[bytes, int] | None:
        """The digest of the append that had this id, and where it left the log."""
        return next(((digest, sequence) for digest, sequence in self._read("request", request_id)), None)

    def segments(self, numbers: range) -> list[Segment]:
        return [row_segment(row) for row in self._read("segments", numbers.start, numbers.stop - 1)]

    def newest_segment(self, numbers: range, before_sequence: int, ending_task: bool = False) -> Segment | None:
        rows = self._read("newest_segment", numbers.start, numbers.stop - 1, before_sequence, ending_task)
        return row_segment(rows[0]) if rows else None

    def checkpoints(self, numbers: range) -> list[Checkpoint]:
        """By number, each after its scraps."""
        bounds = (numbers.start, numbers.stop - 1)
        scraps: dict[int, list[Row]] = {}
        for number, *scrap in self._read("scraps", *bounds):
            scraps.setdefault(number, []).append(scrap)
        found = []
        for row in self._read("checkpoints", *bounds):
            segment = row_segment(row)
            found += [
                Checkpoint(segment, at, None, by, failure=why, is_scrap=True) for at, by, why in scraps.get(row[0], ())
            ]
            created_at, committed_at, summarizer, fallback, failure, tokens, instructions, notes = row[6:]
            texts = packing.unpack_text(instructions), packing.unpack_text(notes or b"")
            found.append(Checkpoint(segment, created_at, committed_at, summarizer, fallback, failure, tokens, *texts))
        return found

    def pending_error(self, committed: int) -> str:
        return next((error for (error,) in self._read("pending_error", committed)), "")

    def memory(self, number: int) -> Memory:
        return packing.unpack_memory(self._blob("memory", number))

    def merge_state(self, number: int) -> bytes:
        return packing.decompress(self._blob("merge_state", number))

    def postings(self, hashed_term: str, most: int) -> list[int]:
        """The newest indexed messages that have the term."""
        return [sequence for (sequence,) in self._read("postings", hashed_term, most)]

    def _blob(self, query: str, number: int) -> bytes:
        for (blob,) in self._read(query, number):
            return bytes(blob)
        raise StaleRead

    def _read(self, query: str, *arguments: object) -> list[Row]:
        return list(self._database.read(query, self.key, *arguments))
