"""Shares the room among the parts, and lays out what they keep."""

from msgspec import Struct, field

from dreamd_server.core.incoming import MESSAGE_TOKENS, Count
from dreamd_server.core.memory_text import Line, Memory, Section, frame_tokens
from dreamd_server.memory import weights
from dreamd_server.memory.parts import identifiers, state_now
from dreamd_server.memory.parts.choosing import Chosen, LeftOut, Offer, Ranking
from dreamd_server.memory.parts.passages import CUT, Passage
from dreamd_server.memory.protocol import Source

_WORDS = Section("user_said", "The user's own words, oldest first; a later rule or value replaces an earlier one:", ())
_STATE = Section(
    "state_now", "Where things stood. Do not repeat a call here, unless asked or its result shows that it failed:", ()
)
_NOTES = Section("notes", "What the assistant said and did, oldest first:", ())
_IDENTIFIERS = Section("identifiers", "Some more exact names; a/{b, c} means a/b and a/c:", ())
# A young session's memory is small. The pool keeps enough to fill the larger one that it grows into.
_LEAST_LIMIT_PREPARED_FOR = 6_000
_LEFT_OUT = f"{CUT} {{}} more from #{{}} to #{{}}, left out for room"
_LEFT_OUT_TOKENS = 18


class Pool(Struct, array_like=True):
    """All that the parts hold."""

    words: list[Passage] = []
    words_left_out: LeftOut = LeftOut()
    state: state_now.StateNow = field(default_factory=state_now.StateNow)
    notes: list[Passage] = []
    notes_left_out: LeftOut = LeftOut()
    names: identifiers.Identifiers = field(default_factory=identifiers.Identifiers)


def prepared_for(limit: int) -> int:
    return max(limit, _LEAST_LIMIT_PREPARED_FOR)


def composed(pool: Pool, source: Source, now: int, count: Count) -> tuple[Memory, list[Passage]]:
    """The memory, and the notes that it shows. The pool loses what no later memory would have room for."""
    state = list(state_now.passages(pool.state, source.last_sequence, now, count))
    offers = [
        Offer(pool.words, weights.AGEING_OF_WORDS, weights.SHARE_OF_WORDS, weights.BARE_REPLY, has_routine=True),
        Offer(state, weights.AGEING_OF_STATE, weights.SHARE_OF_STATE, weights.CHANGED_FILE),
        Offer(pool.notes, weights.AGEING_OF_NOTES, weights.SHARE_OF_NOTES, weights.GAP),
    ]
    ranking, names_wanted = Ranking(offers, now), identifiers.wanted_tokens(pool.names, count)
    used = [empty for empty, offer in zip((_WORDS, _STATE, _NOTES), offers, strict=True) if offer.passages]
    frame = MESSAGE_TOKENS + frame_tokens(used, count)

    def choose(limit: int) -> list[Chosen]:
        room = limit - frame
        share = weights.SHARE_OF_IDENTIFIERS * min(1, limit / weights.ROOM_FOR_THAT_SHARE)
        chosen = ranking.within(room := room - min(names_wanted, int(room * share)))
        is_cut = any(part.left_out for part in chosen) or pool.words_left_out.count or pool.notes_left_out.count
        return (
            ranking.within(room - _LEFT_OUT_TOKENS * len(used)) if is_cut and room > 10 * _LEFT_OUT_TOKENS else chosen
        )

    shown = choose(source.memory_limit)
    left_out = (pool.words_left_out, LeftOut(), pool.notes_left_out)
    sections = [_section(*part, count) for part in zip((_WORDS, _STATE, _NOTES), shown, left_out, strict=True)]
    lines = [line for section in sections for line in section.lines]
    room = source.memory_limit - frame - sum(line.tokens for line in lines) - count(_IDENTIFIERS.title) - 10
    names = identifiers.lines(pool.names, "\n".join(line.text for line in lines), room, count)
    ranked = (Line(text, tokens, round(weights.LOOK / (1 + place), 4)) for place, (text, tokens) in enumerate(names))

    words, _, notes = shown if source.memory_limit >= _LEAST_LIMIT_PREPARED_FOR else choose(_LEAST_LIMIT_PREPARED_FOR)
    pool.words, pool.words_left_out = words.passages, pool.words_left_out.also(words.left_out)
    pool.notes, pool.notes_left_out = notes.passages, pool.notes_left_out.also(notes.left_out)
    return Memory((*sections, Section(_IDENTIFIERS.tag, _IDENTIFIERS.title, tuple(ranked)))), shown[2].passages


def _section(empty: Section, chosen: Chosen, earlier: LeftOut, count: Count) -> Section:
    texts = [(passage.text, worth) for passage, worth in zip(chosen.passages, chosen.worths, strict=True)]
    if (gone := earlier.also(chosen.left_out)).count:
        texts.append((_LEFT_OUT.format(gone.count, gone.first_sequence, gone.last_sequence), weights.LOOK))
    return Section(
        empty.tag, empty.title, tuple(Line(text, count(f"{text}\n"), round(worth, 4)) for text, worth in texts)
    )
