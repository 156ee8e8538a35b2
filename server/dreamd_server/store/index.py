"""The rows of the search index, and the queue of sessions that it lags behind.

A row is a block: the terms of some consecutive messages of one run. A run's blocks cover it from its start, without
gaps. What lies past the last one is not indexed yet, and a search reads those messages themselves.

Saving a session clears `is_indexed`, and triggers keep those sessions in dreamd_unindexed. `index_version` fences each
write to a session's blocks, so none lands that was made from messages which have been erased since.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dreamd_server.store import branches, damage, packing, records
from dreamd_server.store.database import Database, Row, Statement
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Span


class StoredBlock(NamedTuple):
    run: int
    first: int
    last: int
    packed: bytes


class Queued(NamedTuple):
    key: int
    id: str
    version: int
    index_version: int
    row: Row  # not unpacked yet, so that a damaged one fails alone

    @property
    def record(self) -> Record:
        return records.row_record(self.row)


def blocks(database: Database, session_keys: Iterable[int]) -> dict[int, list[StoredBlock]]:
    """Those sessions' blocks by run, in order, up to any damaged one. A search reads the messages from there on."""
    found, damaged = defaultdict(list), set()
    for row in database.read("index_blocks", records.key_list(session_keys)):
        if row[0] not in damaged and (block := _checked(database, row)):
            found[block.run].append(block)
        else:
            damaged.add(row[0])
    return found


def _checked(database: Database, row: Row) -> StoredBlock | None:
    run, first, last, data = row
    try:
        return StoredBlock(run, first, last, packing.without_checksum(data))
    except packing.Corrupt:
        damage.report_in_run(database, run, "index")
        return None


def queued(database: Database, before_key: int, unchanged_since: float, most: int) -> list[Queued]:
    """The sessions whose index is behind, newest first."""
    rows = database.read("unindexed_sessions", before_key, unchanged_since, most)
    return [Queued(row[0], row[2], row[3], row[-1], row[:-1]) for row in rows]


def lag(database: Database) -> int:
    """How many sessions are in the queue."""
    return int(database.read("unindexed_count")[0][0])


def gaps(database: Database, record: Record) -> list[tuple[StoredBlock | None, Span]]:
    """For each run that has messages past its last block: that block, and those messages."""
    spans = branches.message_spans(database, record.key)
    rows = database.read_each("last_index_block", [(record.key, span.run) for span in spans])
    newest = {row[0]: row for row in rows}
    found = []
    for run, first, last in spans:
        block = _checked(database, newest[run]) if run in newest else None
        if run in newest and not block:  # the block is damaged, so its messages are indexed again
            first = newest[run][1]
        if (start := block.last + 1 if block else first) <= last:
            found.append((block, Span(run, start, last)))
    return found


def adding(session: Queued, new: Sequence[StoredBlock], is_complete: bool) -> list[Statement]:
    """Stores blocks, replacing any with the same start. A session that has changed meanwhile stays in the queue."""
    statements = [Statement("advance_index", [(session.key, session.index_version)], must_match=True)]
    if new:
        rows = [(session.key, run, first, last, packing.with_checksum(packed)) for run, first, last, packed in new]
        statements.append(Statement("insert_index_block", rows))
    if is_complete:
        statements.append(Statement("mark_indexed", [(session.key, session.version)]))
    return statements


def forgetting(session_key: int, kept: Iterable[tuple[int, int]]) -> list[Statement]:
    """Drops the blocks of messages that a write erases or rewrites. `kept` is each run's last unchanged message."""
    rows = [(session_key, run, last) for run, last in kept]
    return [Statement("void_index", [(session_key,)]), Statement("delete_index_after", rows)]
