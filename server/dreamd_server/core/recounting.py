"""What a message with other content changes in the facts and places that were stored around it."""

from bisect import bisect_right

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry, Facts, Output, Place
from dreamd_server.core.log import as_text_output, firm_tokens


def refreshed(old: Facts, read: Facts) -> Facts:
    """The sizes and ids of the new content, with all that the log found out about the old one."""
    read = as_text_output(read) if old.is_text_output else read
    outputs = zip(old.outputs, read.outputs, strict=True)
    return replace(
        read,
        outputs=tuple(replace(output, call_id=new.call_id, tokens=new.tokens) for output, new in outputs),
        abandons_spans=old.abandons_spans,
        refers_to_round=old.refers_to_round,
        replaced_pin=old.replaced_pin,
    )


class _Growth(Struct, frozen=True):
    history: int = 0
    unpinned: int = 0
    firm: int = 0
    media: int = 0


class Recount:
    """The changed messages along one path."""

    def __init__(self) -> None:
        self._sequences: list[int] = []
        self._totals = [_Growth()]  # after none of them, after the first, and so on
        self._changed: dict[int, Entry] = {}

    def before(self, sequence: int) -> "Recount":
        """A copy with only the changes ahead of that message, for a path that forks there."""
        other, count = Recount(), bisect_right(self._sequences, sequence - 1)
        other._sequences, other._totals = self._sequences[:count], self._totals[: count + 1]
        other._changed = self._changed.copy()
        return other

    def add(self, old: Entry, facts: Facts) -> None:
        """Notes a message's new facts. Call it in the order of the log."""
        total, grown = self._totals[-1], facts.tokens - old.facts.tokens
        if old.pin:
            firm = grown if old.keeps_its_place else 0
            total = replace(total, history=total.history + grown, firm=total.firm + firm)
        else:
            firm = firm_tokens(facts) - firm_tokens(old.facts)
            media = sum(medium.tokens for medium in facts.media) - sum(medium.tokens for medium in old.facts.media)
            if not old.facts.knows_media:
                media = 0
            total = _Growth(total.history + grown, total.unpinned + grown, total.firm + firm, total.media + media)
        self._sequences.append(old.sequence)
        self._totals.append(total)
        self._changed[old.sequence] = replace(old, facts=facts)

    def within(self, first: int, last: int) -> list[Entry]:
        found = self._sequences[bisect_right(self._sequences, first - 1) : bisect_right(self._sequences, last)]
        return [self._changed[sequence] for sequence in found]

    def reaches(self, sequence: int) -> bool:
        return bool(self._sequences) and self._sequences[0] <= sequence

    def place(self, entry: Entry) -> Place:
        place, grown = entry.place, self._through(entry.sequence)
        return replace(
            place,
            history_tokens=place.history_tokens + grown.history,
            unpinned_tokens=place.unpinned_tokens + grown.unpinned,
            firm_tokens=place.firm_tokens + grown.firm,
            media_tokens=place.media_tokens + grown.media,
        )

    def pointers(self, facts: Facts) -> Facts:
        """A result that only points at an earlier one knows that one's size."""
        if not any(output.original for output in facts.outputs):
            return facts
        return replace(facts, outputs=tuple(map(self._pointer, facts.outputs)))

    def segment(self, segment: Segment) -> Segment:
        before, after = self._through(segment.first_sequence - 1), self._through(segment.last_sequence)
        tokens = segment.tokens + after.unpinned - before.unpinned
        return replace(segment, tokens=tokens, covered_tokens=segment.covered_tokens + after.unpinned)

    def _pointer(self, output: Output) -> Output:
        original = output.original
        if not (original and (changed := self.within(original.sequence, original.sequence))):
            return output
        return replace(output, original=replace(original, tokens=changed[0].facts.outputs[original.position].tokens))

    def _through(self, sequence: int) -> _Growth:
        return self._totals[bisect_right(self._sequences, sequence)]
