"""What a draft or a build starts from: a segment's messages, and the merge state of the checkpoint before it."""

from msgspec.structs import replace

from dreamd_server.compactor.child import ChildFailed
from dreamd_server.core import outlines
from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.memory_text import Memory
from dreamd_server.errors import Unavailable
from dreamd_server.formats import DIALECTS
from dreamd_server.logs import described, log
from dreamd_server.memory import building
from dreamd_server.memory.protocol import BUILTIN, Offload, Source
from dreamd_server.store.archive import StoredArchive
from dreamd_server.tokens import Tokenizer

PASSING_FAULTS = (Unavailable, ChildFailed, MemoryError)  # they say nothing about the segment


def source_of(archive: StoredArchive, segment: Segment, instructions: str) -> Source:
    state = archive.record.state
    return Source(
        state.format,
        segment.first_sequence,
        segment.last_sequence,
        _without_pins(_read(archive, segment.first_sequence, segment.last_sequence)),
        lead_in=[],
        memory_limit=state.policy.memory_limit(segment.covered_tokens, state.usage.pinned_tokens),
        instructions=instructions,
        number=segment.number,
        window_tokens=state.policy.window,
        carried_limit=state.policy.carried_limit,
    )


def with_lead_in(source: Source, archive: StoredArchive) -> Source:
    if not (before := source.first_sequence - 1):
        return source
    last_round = _read(archive, archive.entries(before, before)[0].place.round, before)
    return replace(source, lead_in=_without_pins(last_round))


def merge_state(archive: StoredArchive, number: int, tokenizer: Tokenizer, offload: Offload) -> bytes | None:
    """None before the first checkpoint. One that was pruned is worked out again from the last that was kept."""
    kept, state = number, None
    while kept and (state := archive.merge_state(kept)) is None:
        kept -= 1
    if state is not None and not building.is_current(state):
        return state
    for pruned in archive.checkpoints(range(kept + 1, number + 1)):
        if not pruned.is_scrap:
            source = source_of(archive, pruned.segment, pruned.instructions)
            notes = None if pruned.summarizer == BUILTIN else pruned.notes
            built = None
            if not pruned.failure:  # else its segment has defeated the code before
                try:
                    built = building.build(state, source, notes, None, tokenizer, offload)
                except PASSING_FAULTS:
                    raise
                except Exception as error:
                    log.error("compaction failed", session_id=archive.record.id, error=described(error))
            state = (built or building.build_plain(state, Memory(), source, notes, tokenizer)).merge_state
    return state


def _read(archive: StoredArchive, first: int, last: int) -> list[Entry]:
    return outlines.for_reading(archive, first, last, DIALECTS[archive.record.state.format])


def _without_pins(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.pin]
