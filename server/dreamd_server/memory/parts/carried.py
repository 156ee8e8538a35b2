"""What cannot be summarised, and is carried whole: instructions, and for a while a large paste or an attachment."""

from collections import Counter
from operator import itemgetter

from msgspec import Struct, structs

from dreamd_server.core.clipping import FAR_MORE_CHARS_THAN_A_TOKEN_HAS
from dreamd_server.core.incoming import Count
from dreamd_server.core.memory_text import Carried
from dreamd_server.core.safe_text import one_line, quoted
from dreamd_server.memory import weights
from dreamd_server.memory.facts.fact import Fact, Kind, Speaker
from dreamd_server.memory.facts.harness_text import UNNAMED
from dreamd_server.memory.parts.passages import Passage, passage
from dreamd_server.memory.protocol import Source

_MOST_UNNAMED = 12  # an application may send new text of this kind at every turn
_MOST_ITEMS = 100
_SMALLEST_PASTE_TOKENS = 300
_SHARE_OF_A_MEMORY = 0.25  # a message larger than this cannot count on staying whole in it
_TRACE_CHARS = 600
_OPENING_CHARS = 12


class Item(Struct, frozen=True, array_like=True):
    carried: Carried  # without its text
    position: int
    opening: str  # what the notes say of an instruction once it has to go


class Update:
    """The items after one more segment, in the order of their claim to the room."""

    def __init__(self, earlier: list[Item], facts: list[Fact], source: Source, now: int, count: Count) -> None:
        self._source, self._count = source, count
        self._texts: dict[str, str] = {}
        by_source = {item.carried.source: item for item in earlier}
        newest = {name: fact for fact in facts if (name := self._source_of(fact, now))}
        for name, fact in sorted(newest.items(), key=lambda named: named[1].sequence)[-_MOST_ITEMS:]:
            by_source.pop(name, None)
            by_source[name] = self._item(name, fact)
        current = (i for i in by_source.values() if i.carried.is_instruction or now - i.position < source.window_tokens)
        newest_first = sorted(current, key=lambda item: -item.carried.sequence)
        surplus = _surplus([item for item in newest_first if item.carried.source.startswith(UNNAMED)])
        self.dropped = [self._trace(item) for item in surplus]
        self.items = sorted((item for item in newest_first if item not in surplus), key=_claim)
        self.dropped += [self._trace(item) for item in self.items[_MOST_ITEMS:] if item.carried.is_instruction]
        del self.items[_MOST_ITEMS:]

    @property
    def carried(self) -> tuple[Carried, ...]:
        return tuple(structs.replace(i.carried, text=self._texts.get(i.carried.source, "")) for i in self.items)

    def _source_of(self, fact: Fact, now: int) -> str:
        """Empty for what is not carried."""
        if fact.kind is Kind.INSTRUCTION:
            return one_line(fact.name, 300)
        if fact.speaker is not Speaker.USER or fact.relayed_by or now - fact.position >= self._source.window_tokens:
            return ""
        if fact.kind is Kind.ATTACHMENT:
            return f"attachment {fact.sequence} {len(fact.text)}"
        least = max(_SMALLEST_PASTE_TOKENS, self._source.memory_limit * _SHARE_OF_A_MEMORY)
        return f"paste {fact.sequence}" if len(fact.text) > least and self._tokens(fact.text) > least else ""

    def _tokens(self, text: str) -> int:
        """Exact up to the limit."""
        most_chars = self._source.carried_limit * FAR_MORE_CHARS_THAN_A_TOKEN_HAS
        return self._count(text) if len(text) <= most_chars else len(text) // 4

    def _item(self, name: str, fact: Fact) -> Item:
        source, is_instruction = self._source, fact.kind is Kind.INSTRUCTION
        most_chars = source.carried_limit * FAR_MORE_CHARS_THAN_A_TOKEN_HAS
        # The context clips an instruction that is too large, but takes a paste whole or not at all.
        text = f"{_label(fact)}\n{quoted(fact.text[:most_chars] if is_instruction else fact.text).strip()}".rstrip()
        tokens = self._tokens(text) + fact.media_tokens
        is_kept = is_instruction or tokens <= source.carried_limit
        if is_kept:
            self._texts[name] = text
        carried = Carried(fact.sequence, name, is_instruction, tokens, fact.media, source.number if is_kept else 0)
        return Item(carried, fact.position, one_line(fact.text, _TRACE_CHARS) if is_instruction else "")

    def _trace(self, item: Item) -> Passage:
        sequence, drafts = item.carried.sequence, [(item.opening, weights.EARLIER_INSTRUCTION, -1)]
        return passage(sequence, item.position, f"#{sequence} the application said: ", drafts, self._count)


def _surplus(newest_first: list[Item]) -> list[Item]:
    """The oldest go, and first those that open like newer ones: they are sent at every turn."""
    seen: Counter[str] = Counter()
    repeats = []
    for item in newest_first:
        opening = item.opening[:_OPENING_CHARS]
        repeats.append(seen[opening])
        seen[opening] += 1
    return [item for _, item in sorted(zip(repeats, newest_first, strict=True), key=itemgetter(0))][_MOST_UNNAMED:]


def _label(fact: Fact) -> str:
    if fact.kind is Kind.INSTRUCTION:
        origin = f", from the result of {fact.relayed_by}" if fact.relayed_by else ""
        return f"[#{fact.sequence}, instructions{origin}]"
    sender = fact.name or "the user"
    if fact.kind is Kind.ATTACHMENT:
        return f"[#{fact.sequence}, attached by {sender}; its content is not their own words]"
    return f"[#{fact.sequence}, a long message from {sender}]"


def _claim(item: Item) -> tuple[bool, bool, bool]:
    """Rules, modes and the environment first, then skills, then text of no known source, then pastes."""
    source = item.carried.source
    return not item.carried.is_instruction, source.startswith(UNNAMED), source.startswith("skill ")
