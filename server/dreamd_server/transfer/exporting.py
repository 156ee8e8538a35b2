"""Writes a session as it stood at one moment, a page at a time, while it stays in use."""

from collections.abc import Iterator

from msgspec import structs

from dreamd_server.core.session import State
from dreamd_server.errors import MovedOn
from dreamd_server.sessions.browsing import browse
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, StaleRead
from dreamd_server.store.records import Record
from dreamd_server.transfer import lines


def export(database: Database, session_id: str) -> Iterator[lines.Line]:
    record, archive = browse(database, session_id, lambda *found: found)
    state = record.state
    interrupted = MovedOn(f"session {session_id!r} was rewound or deleted during its export; export it again")
    yield _heading(record)
    try:
        for page in archive.pages(1, state.log.last_sequence):
            for entry in page:
                yield lines.MessageLine(
                    sequence=entry.sequence,
                    json=entry.json,
                    pin=entry.pin,
                    key=entry.key,
                    phase_before=lines.word(entry.place.phase_before),
                    basis=entry.basis,
                )
        for number in range(1, state.last_cut.number + 1):
            yield _checkpoint(archive, number, state)
    except StaleRead:
        raise interrupted from None
    latest = records.find(database, session_id)
    if not latest or (latest.key, latest.state.epoch) != (record.key, state.epoch):
        raise interrupted
    yield lines.EndLine(messages=state.log.last_sequence, checkpoints=state.last_cut.number)


def _heading(record: Record) -> lines.SessionLine:
    state = record.state
    return lines.SessionLine(
        version=lines.VERSION,
        session_id=record.id,
        format=lines.word(state.format),
        is_typed=state.is_typed,
        policy=structs.asdict(state.policy),
        labels=record.labels,
        created_at=record.created_at,
        updated_at=record.updated_at,
        standing=lines.Standing(
            lines.word(state.log.phase),
            state.view,
            state.adopt_through,
            state.appended_digest,
            state.fits_through,
            state.keys_digest,
        ),
    )


def _checkpoint(archive: StoredArchive, number: int, state: State) -> lines.CheckpointLine:
    if not (found := archive.checkpoints(range(number, number + 1))):
        raise StaleRead
    *scraps, stored = found
    line = lines.CheckpointLine(
        last_sequence=stored.segment.last_sequence,
        created_at=stored.created_at,
        instructions=stored.instructions,
        scraps=[lines.Scrap(scrap.created_at, scrap.summarizer, scrap.error) for scrap in scraps],
    )
    if stored.segment.last_sequence <= state.committed_through and stored.committed_at:
        about = (stored.committed_at, stored.notes, stored.summarizer, stored.fallback, stored.memory_tokens)
        built = archive.memory(number), archive.merge_state(number)
        line.committed = lines.Committed(*about, *built, stored.failure, is_reopened=number > state.committed)
    return line
