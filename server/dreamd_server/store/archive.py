"""Reads the messages and checkpoints along one path of a session."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from msgspec import Struct, structs

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import UNPINNED
from dreamd_server.core.memory_text import Memory
from dreamd_server.limits import MIB
from dreamd_server.store import damage, packing
from dreamd_server.store.database import Database, Row, StaleRead
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Chain, Path, Span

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
    is_reopened: bool = False  # its memory stands until it has been built again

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
    """Reads along the record's path, and follows that as it changes.

    Rows past the log's end are set aside, so callers must stop there. Each read is its own transaction, so it raises
    StaleRead if a delete has taken a row that must be there.
    """

    def __init__(self, database: Database, record: Record, near: "StoredArchive | None" = None) -> None:
        """`near` is an archive of the same session, whose runs need not be read again."""
        self.database, self.record = database, record
        self._messages: Chain | None = near._messages if near else None
        self._checkpoints: Chain | None = near._checkpoints if near else None
        # A `salvaging` archive lists here the part and number of each damaged row that it has met.
        self.salvaged: list[tuple[str, int]] | None = near.salvaged if near else None

    def salvaging(self) -> "StoredArchive":
        """A copy that never raises Damaged. It gives a marked stand-in for a message, and empty notes and memories."""
        archive = StoredArchive(self.database, self.record, near=self)
        archive.salvaged = []
        return archive

    def along(self, path: Path) -> "StoredArchive":
        return StoredArchive(self.database, structs.replace(self.record, path=path), near=self)

    @property
    def message_runs(self) -> Chain:
        self._messages = self._chain(self._messages, self.record.path.messages)
        return self._messages

    @property
    def checkpoint_runs(self) -> Chain:
        self._checkpoints = self._chain(self._checkpoints, self.record.path.checkpoints)
        return self._checkpoints

    def fork_messages(self, run: int, first_sequence: int) -> None:
        """Takes the path into a run that is not saved yet."""
        self._messages = self.message_runs.extended(run, first_sequence)
        self.record.path = structs.replace(self.record.path, messages=run, stored_through=0)

    def fork_checkpoints(self, run: int, first_number: int) -> None:
        self._checkpoints = self.checkpoint_runs.extended(run, first_number)
        self.record.path = structs.replace(self.record.path, checkpoints=run)

    def spans(self, first_sequence: int, last_sequence: int) -> list[Span]:
        """Where those messages are stored, with the path's version of the system prompt."""
        spans = []
        for sequence, run in sorted(self.record.path.prompt.items()):
            if first_sequence <= sequence <= last_sequence:
                spans += [*self.message_runs.spans(first_sequence, sequence - 1), Span(run, sequence, sequence)]
                first_sequence = sequence + 1
        return spans + self.message_runs.spans(first_sequence, last_sequence)

    def entries(self, first_sequence: int, last_sequence: int) -> list[Entry]:
        rows = self.database.read_each("messages", self.spans(first_sequence, last_sequence))
        if len(rows) < last_sequence - first_sequence + 1:
            raise StaleRead
        return [self._entry(row) for row in rows]

    def page(self, first_sequence: int, last_sequence: int) -> list[Entry]:
        """As many from the start of the range as fit a page, and at least one if there is any."""
        return next(self.pages(first_sequence, last_sequence), [])

    def pages(self, first_sequence: int, last_sequence: int) -> Iterator[list[Entry]]:
        for rows in self._row_pages(self.spans(first_sequence, last_sequence)):
            yield [self._entry(row) for row in rows]

    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[int, Entry]]:
        """Messages from anywhere in the store, each with its run."""
        return ((row[0], self._entry(row)) for rows in self._row_pages(spans) for row in rows)

    def scan_for_words(self, spans: Sequence[Span]) -> Iterator[tuple[int, Entry]]:
        """Like `scan`, but a damaged message is blank, so that it stops no search."""
        for row in (row for rows in self._row_pages(spans) for row in rows):
            try:
                yield row[0], packing.row_entry(row)
            except packing.Corrupt:
                damage.report_in_run(self.database, row[0], "message", row[1])
                yield row[0], damage.blank(row)

    def pins(self, last_sequence: int) -> dict[str, int]:
        rows = self.database.read_each("pins", self.message_runs.spans(1, last_sequence))
        latest = {name: sequence for name, sequence in rows}  # noqa: C416
        return {name: sequence for name, sequence in latest.items() if not self._unpins(sequence)}

    def sync_keys(self, last_sequence: int) -> Sequence[Row]:
        """The key and the pin of each message."""
        return self.database.read_each("sync_keys", self.message_runs.spans(1, last_sequence))

    def digest(self, sequence: int) -> bytes:
        for (digest,) in self.database.read("message_digest", self.message_runs.holder(sequence), sequence):
            return digest or b""
        raise StaleRead

    def request(self, request_id: str) -> tuple[bytes, int] | None:
        """The digest of the call that had this id, and where it left the log. None if that has been set aside."""
        for digest, sequence, run in self.database.read("request", self.record.key, request_id):
            is_on_log = sequence <= self.record.state.log.last_sequence and self.message_runs.holder(sequence) == run
            if is_on_log or not sequence:
                return digest, sequence
        return None

    def segments(self, numbers: range) -> list[Segment]:
        return [row_segment(row) for row in self._about_checkpoints("segments", numbers)]

    def newest_segment(self, numbers: range, before_sequence: int, ending_task: bool = False) -> Segment | None:
        return self._newest("newest_segment", numbers, before_sequence, ending_task)

    def newest_built(self, numbers: range, and_not_reopened: bool = False) -> Segment | None:
        return self._newest("newest_built", numbers, and_not_reopened)

    def checkpoints(self, numbers: range) -> list[Checkpoint]:
        """Those checkpoints by number, each after its scrapped attempts."""
        scraps: dict[int, list[Row]] = {}
        for number, *scrap in self._about_checkpoints("scraps", numbers):
            scraps.setdefault(number, []).append(scrap)
        found = []
        for row in self._about_checkpoints("checkpoints", numbers):
            segment = row_segment(row)
            found += [
                Checkpoint(segment, at, None, by, failure=why, is_scrap=True) for at, by, why in scraps.get(row[0], ())
            ]
            created_at, committed_at, summarizer, fallback, failure, tokens, instructions, notes, state = row[6:]
            about = created_at, committed_at, summarizer, fallback, failure, tokens
            texts = self._text(segment.number, instructions), self._text(segment.number, notes or b"")
            found.append(Checkpoint(segment, *about, *texts, is_reopened=bool(committed_at) and state != "committed"))
        return found

    def pending_error(self) -> str:
        state = self.record.state
        pending = range(state.committed + 1, state.last_cut.number + 1)
        return next((error for (error,) in self._about_checkpoints("pending_error", pending)), "")

    def memory(self, number: int) -> Memory:
        try:
            return packing.unpack_memory(*self._blobs("memory", number))
        except packing.Corrupt:
            self._met_damage(self.record.key, "checkpoint", number)
            return Memory()

    def merge_state(self, number: int) -> bytes | None:
        """None if it was pruned."""
        try:
            return packing.unpack_merge_state(*self._blobs("merge_state", number))
        except packing.Corrupt:
            self._met_damage(self.record.key, "checkpoint", number)
            return b""  # which is not current, so the session is built again

    def _text(self, number: int, packed: bytes) -> str:
        try:
            return packing.unpack_text(packed)
        except packing.Corrupt:
            self._met_damage(self.record.key, "checkpoint", number)
            return ""

    def _entry(self, row: Row) -> Entry:
        try:
            return packing.row_entry(row)
        except packing.Corrupt:
            run, sequence = row[:2]
            self._met_damage(run, "message", sequence)

        def round_from(first: int) -> Iterator[Entry]:
            return (entry for _, entry in self.scan_for_words(self.spans(first, sequence - 1)))

        return damage.salvaged(row, self.record.state.format, round_from)

    def _met_damage(self, run: int, part: str, number: int) -> None:
        error = damage.report_in_run(self.database, run, part, number)
        if self.salvaged is None:
            raise error from None
        self.salvaged.append((part, number))

    def _unpins(self, sequence: int) -> bool:
        (span,) = self.message_runs.spans(sequence, sequence)
        has_its_size = [size for (size,) in self.database.read("message_sizes", *span)] == [len(UNPINNED)]
        return has_its_size and self.entries(sequence, sequence)[0].facts.unpins

    def _chain(self, known: Chain | None, tip: int) -> Chain:
        root = self.record.key
        chain = known if known and known.runs[0] == root else Chain((root,))
        return chain if chain.tip == (tip or root) else chain.to(self.database, tip or root)

    def _row_pages(self, spans: Sequence[Span]) -> Iterator[Sequence[Row]]:
        unread = list(reversed(spans))
        while unread:
            fitting = self._fitting(_leading(reversed(unread), _PAGE_MESSAGES))
            taken = _leading(reversed(unread), fitting)
            if len(rows := self.database.read_each("messages", taken)) < fitting:
                raise StaleRead
            yield rows
            rest = unread[-len(taken)]._replace(first=taken[-1].last + 1)
            unread[-len(taken) :] = [rest] if rest.first <= rest.last else []

    def _fitting(self, spans: list[Span]) -> int:
        if len(spans) == 1 and spans[0].first == spans[0].last:
            return 1
        sizes = accumulate(size for (size,) in self.database.read_each("message_sizes", spans))
        return max(sum(total <= PAGE_BYTES for total in sizes), 1)

    def _about_checkpoints(self, query: str, numbers: range) -> Sequence[Row]:
        return self.database.read_each(query, self.checkpoint_runs.spans(numbers.start, numbers.stop - 1))

    def _newest(self, query: str, numbers: range, *conditions: object) -> Segment | None:
        for span in reversed(self.checkpoint_runs.spans(numbers.start, numbers.stop - 1)):
            for row in self.database.read(query, *span, *conditions):
                return row_segment(row)
        return None

    def _blobs(self, query: str, number: int) -> list[bytes]:
        for row in self.database.read(query, self.checkpoint_runs.holder(number), number):
            return list(map(bytes, row))
        raise StaleRead


def _leading(spans: Iterable[Span], messages: int) -> list[Span]:
    """So many messages from the start of the spans."""
    taken = []
    for run, first, last in spans:
        taken.append(Span(run, first, min(last, first + messages - 1)))
        if (messages := messages - (last - first + 1)) <= 0:
            break
    return taken
