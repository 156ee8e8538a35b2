"""Says what the model sees of messages from any branch, now or at a past call."""

from collections.abc import Sequence
from functools import cache
from math import inf
from typing import NamedTuple

from dreamd_server.core.context import Context
from dreamd_server.core.incoming import Count
from dreamd_server.core.log import Log
from dreamd_server.core.room import UNLIMITED, Room
from dreamd_server.core.sight import Sight, sights
from dreamd_server.errors import NotFound
from dreamd_server.formats import DIALECTS
from dreamd_server.sessions.history import past
from dreamd_server.store import branches
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.records import Record


class MessageRef(NamedTuple):
    sequence: int
    branch: int = 0


class Location(NamedTuple):
    sight: Sight
    checkpoint: int = 0  # the one that compacted it


def locate(
    record: Record, archive: StoredArchive, messages: Sequence[MessageRef], call: int, count: Count
) -> list[Location]:
    """Call 0 stands for the context as it is now."""
    state = record.state
    if call:
        stored, log, view = past.sources_of(record, archive, call)
        policy, path = stored.scene.whole_policy, stored.scene.path
        at, is_whole = stored.call.at, stored.call.is_whole_list
    else:
        log, view = Log(state.log.copy(), DIALECTS[state.format], archive), state.view
        policy, path, at, is_whole = state.policy, record.path, inf, False
    seen, end = archive.along(path), log.last_sequence
    along = cache(lambda branch: branches.along(archive, branch))

    def absence(message: MessageRef) -> Sight | None:
        """None if the context was made from a log that had this very message."""
        (home, last), sequence = along(message.branch), message.sequence
        if not 1 <= sequence <= last:
            raise NotFound(f"session {record.id!r} has no message {sequence}; it ends at {last}")
        if sequence <= end:
            return None if home.spans(sequence, sequence) == seen.spans(sequence, sequence) else Sight.OTHER_BRANCH
        follows = not end or home.message_runs.holder(end) == seen.message_runs.holder(end)
        was_taken_back = message.branch and home.entries(sequence, sequence)[0].at < at
        return Sight.NOT_YET_SAID if follows and not was_taken_back else Sight.OTHER_BRANCH

    absences = list(map(absence, messages))
    present = [message.sequence for message, absent in zip(messages, absences, strict=True) if not absent]
    if is_whole or not present:
        found = dict.fromkeys(present, Sight.VERBATIM)
    else:
        found = sights(Context(log, view, policy, Room(UNLIMITED), count), present)

    def location(sequence: int) -> Location:
        if (sight := found[sequence]) not in (Sight.MEMORY, Sight.CARRIED):
            return Location(sight)
        before = seen.newest_segment(range(1, view.checkpoint.number + 1), sequence)
        return Location(sight, before.number + 1 if before else 1)

    return [
        Location(absent) if absent else location(message.sequence)
        for message, absent in zip(messages, absences, strict=True)
    ]
