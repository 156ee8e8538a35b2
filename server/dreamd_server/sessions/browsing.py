"""Reads that need no context, and so no lock: the log, checkpoints and search."""

from collections.abc import Callable
from typing import TypeVar

from dreamd_server.core.archive import Segment
from dreamd_server.core.memory_text import whole_text
from dreamd_server.errors import NotFound, Refusal, Unavailable
from dreamd_server.sessions.requests import check_name
from dreamd_server.sessions.service import no_such_session
from dreamd_server.store import branches, records
from dreamd_server.store.archive import Checkpoint, StoredArchive
from dreamd_server.store.database import Database, StaleRead
from dreamd_server.store.records import Record

T = TypeVar("T")

_ATTEMPTS = 5


def browse(database: Database, tenant: str, session_id: str, action: Callable[[Record, StoredArchive], T]) -> T:
    """Runs a reading action on a session without its lock, and again if a delete or a change of branch interferes."""
    check_name("session_id", session_id)
    for _ in range(_ATTEMPTS):
        record = records.find(database, tenant, session_id)
        if not record:
            raise no_such_session(session_id)
        try:
            return action(record, StoredArchive(database, record))
        except StaleRead:
            continue
        except Refusal:
            raise
        except Exception:  # a delete may have taken a row that the action counted on
            if records.is_current(database, record):
                raise
    raise Unavailable("the session keeps being rewound; try again")


def remembered(archive: StoredArchive, number: int, branch: int) -> tuple[Checkpoint, str, int]:
    """A committed checkpoint (the newest for 0), the text of its whole memory, and the number of the newest."""
    record, side = archive.record, branches.by_number(archive, branch) if branch else None
    if side and not side.is_prompt:
        archive, cuts = archive.along(side.path), side.left.standing.last_cut.number
    else:
        cuts = 0 if side else record.state.last_cut.number
    last = (archive.newest_built(range(1, cuts + 1)) or Segment()).number
    if not 1 <= (number := number or last) <= last:
        raise NotFound(f"session {record.id!r} has no committed checkpoint {number or 1}; it has {last}")
    return archive.checkpoints(range(number, number + 1))[-1], whole_text(archive.memory(number)), last
