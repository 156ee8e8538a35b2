"""What a redaction does to checkpoints.

A memory may quote a message in pieces or in other words, so none is edited. Each that was made from a redacted message
is built again. Until then, the last memory before it stands in, with a line that says what it lacks.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from msgspec import Struct

from dreamd_server.core.archive import Segment
from dreamd_server.core.incoming import Count
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.recounting import Recount
from dreamd_server.formats.redacting import Text
from dreamd_server.memory.building import with_gap
from dreamd_server.memory.protocol import BUILTIN
from dreamd_server.store import branches, jobs, packing
from dreamd_server.store.archive import StoredArchive, row_segment
from dreamd_server.store.database import Statement
from dreamd_server.store.runs import Path

_GAP = "Messages #{} to #{} are being summarised again. They can still be searched, and read by number."
_WHY_BUILTIN = "a redaction took the model's notes"

_RowKey = tuple[int, int]  # a run, and a number


class _Stored(Struct, frozen=True):
    run: int
    segment: Segment
    ends_in: int  # the run of its last message
    is_committed: bool
    instructions: str
    models_notes: str


class Checkpoints:
    """The checkpoints of all of a session's branches."""

    def __init__(self, archive: StoredArchive, text: Text | None) -> None:
        self._archive, self._text = archive, text
        self._stored = {(each.run, each.segment.number): each for each in self._read()}
        self._reopened: dict[_RowKey, _Stored | None] = {}  # each with the last one before it that stays as it is
        texts = (text for each in self._stored.values() for text in (each.instructions, each.models_notes))
        self.texts_that_have_it = sum(map(self._has, texts))

    def rewriting(self, recounts: Mapping[int, Recount], count: Count) -> list[Statement]:
        """`recounts` are by the run of messages."""
        statements: list[Statement] = []
        memory_of = cache(self._memory_of)
        for row_key, each in self._stored.items():
            recount, before = recounts.get(each.ends_in, Recount()), self._row_key_before(each)
            segment, instructions = recount.segment(each.segment), self._without(each.instructions)
            if (segment, instructions) != (each.segment, each.instructions):
                row = (*row_key, segment.tokens, segment.covered_tokens, packing.pack_text(instructions))
                statements.append(Statement("rewrite_checkpoint", [row]))
            has_read_it = instructions != each.instructions or self._has_read(each, recount)
            if not (has_read_it or self._has(each.models_notes) or before in self._reopened):
                continue

            untouched = self._reopened[row_key] = self._reopened.get(before, self._stored.get(before))
            if before not in self._reopened or before[0] != each.run:
                statements += jobs.reopening([each.run], segment.last_sequence)
            if has_read_it:
                statements.append(Statement("forget_notes", [(*row_key, _WHY_BUILTIN)]))
            elif self._has(each.models_notes):
                notes = packing.pack_text(self._without(each.models_notes))
                statements.append(Statement("rewrite_notes", [(*row_key, notes)]))
            if each.is_committed:
                gap = _GAP.format(untouched.segment.last_sequence + 1 if untouched else 1, segment.last_sequence)
                stand_in = with_gap(memory_of(untouched), gap, count)
                statements.append(Statement("insert_memory", [(*row_key, *packing.pack_memory(stand_in, None))]))
        return statements

    def untouched_on_log(self, most: int) -> int:
        """After `rewriting`: how many of the log's first checkpoints stay as they are."""
        holder = self._archive.checkpoint_runs.holder
        return next((number - 1 for number in range(1, most + 1) if (holder(number), number) in self._reopened), most)

    def _read(self) -> Iterator[_Stored]:
        """The checkpoints of every run, parents first."""
        database = self._archive.database
        for run in branches.checkpoint_runs(database, self._archive.record.key):
            for row in database.read("checkpoints_of_run", run):
                ends_in, is_committed, summarizer, instructions, notes = row[6:]
                models_notes = packing.unpack_text(notes) if notes and summarizer != BUILTIN else ""
                texts = packing.unpack_text(instructions), models_notes
                yield _Stored(run, row_segment(row), ends_in, bool(is_committed), *texts)

    def _row_key_before(self, checkpoint: _Stored) -> _RowKey:
        if (row_key := (checkpoint.run, checkpoint.segment.number - 1)) in self._stored:
            return row_key
        return self._archive.along(Path(checkpoints=checkpoint.run)).checkpoint_runs.holder(row_key[1]), row_key[1]

    def _has_read(self, checkpoint: _Stored, recount: Recount) -> bool:
        """Whether a changed message went into that checkpoint.

        Its model was also shown the round before the segment. No memory reads pins.
        """
        first, last = checkpoint.segment.first_sequence, checkpoint.segment.last_sequence
        if recount.reaches(first - 1):
            first = self._archive.along(Path(checkpoint.ends_in)).entries(first - 1, first - 1)[0].place.round
        return any(not entry.pin for entry in recount.within(first, last))

    def _memory_of(self, checkpoint: _Stored | None) -> Memory:
        if not checkpoint:
            return Memory()
        return self._archive.along(Path(checkpoints=checkpoint.run)).memory(checkpoint.segment.number)

    def _has(self, text: str) -> bool:
        return self._without(text) != text

    def _without(self, text: str) -> str:
        return self._text.removed(text) if self._text else text
