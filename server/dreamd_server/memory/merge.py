"""Memory N from memory N-1 and draft N. The user's words and the identifiers merge by code, so they do not drift."""

from collections.abc import Callable
from functools import cache, lru_cache

import msgspec
from msgspec import Struct, structs

from dreamd_server.core.memory_text import Line, Memory, Section, frame_tokens, memory_text
from dreamd_server.memory import identifiers, notes, said
from dreamd_server.memory.notes import fitted
from dreamd_server.memory.protocol import BUILTIN, Built, Condenser, Offload, Source
from dreamd_server.memory.turns import read_turns
from dreamd_server.tokens import Tokenizer

_SAID = Section("user_said", "The user's own words, oldest first; a later rule or value replaces an earlier one:", ())
_NOTES = Section("notes", "What happened, oldest first:", ())
_IDENTIFIERS = Section("identifiers", "Some exact names; a/{b, c} means a/b and a/c:", ())

# Shares of the room. The user's words come first, and the notes get what the other two do not need.
_SURE_FOR_SAID = 0.45
_MOST_FOR_IDENTIFIERS = 0.52
_LEAST_FOR_NOTES = 0.27
_IDENTIFIERS_DISPLACE = 1.15
# A young session's memory is small. The state keeps enough to fill the larger one that it grows into.
_LEAST_LIMIT_PREPARED_FOR = 6_000
_TOKENS_FOR_EACH_CANDIDATE = 7


class _State(Struct, frozen=True):
    """Stored by field name: add fields with a default."""

    sentences: list[said.Sentence] = []
    written: list[notes.Note] = []
    names: list[identifiers.Identifier] = []


_Settled = tuple[list[said.Sentence], list[identifiers.Identifier], Section]


def build(
    previous_merge_state: bytes | None,
    source: Source,
    notes: str,
    summarizer: Condenser,
    tokenizer: Tokenizer,
    offload: Offload,
) -> Built:
    settled, written, room = offload(_advanced, previous_merge_state, source, notes, tokenizer)
    # The built-in summariser condenses for nothing, so a small memory need not cost a later, larger one its notes.
    spare = int(_LEAST_LIMIT_PREPARED_FOR * _LEAST_FOR_NOTES) if summarizer.name == BUILTIN else 0
    kept = fitted(written, max(room, spare), summarizer, tokenizer.count)
    shown = fitted(kept, room, summarizer, tokenizer.count)
    return offload(_built, settled, kept, shown, source.memory_limit, tokenizer)


def _advanced(
    previous: bytes | None, source: Source, draft: str, tokenizer: Tokenizer
) -> tuple[bytes, list[notes.Note], int]:
    """With this segment in them: the parts that merge by code, packed; the notes; and the room for those."""
    count = _remembering(tokenizer)
    earlier = msgspec.msgpack.decode(previous, type=_State) if previous else _State()
    turns = read_turns(source.format, source.entries)
    prepared_for = max(source.memory_limit, _LEAST_LIMIT_PREPARED_FOR)
    names = identifiers.ranked(earlier.names, turns, prepared_for // _TOKENS_FOR_EACH_CANDIDATE, count)
    heard = said.heard(earlier.sentences, turns, count)
    names_size = identifiers.rough_size(names)
    sentences = said.in_order(said.chosen(heard, _room_for_said(prepared_for, names_size)))
    written = [*earlier.written, *notes.read(source.first_sequence, source.last_sequence, draft, count)]
    room = _room(source.memory_limit, count)
    words = _section(_SAID, said.lines(said.chosen(sentences, _room_for_said(room, names_size))), 0.5, count)
    wanted = min(int(room * _MOST_FOR_IDENTIFIERS), names_size)
    # Where tools fill the identifiers' share, more notes would only be more detail, paid for in every prompt.
    for_notes = max(int(room * _LEAST_FOR_NOTES), room - _size(words) - int(wanted * _IDENTIFIERS_DISPLACE))
    return msgspec.msgpack.encode((sentences, names, words)), written, for_notes


def _built(
    settled: bytes, kept_notes: list[notes.Note], shown_notes: list[notes.Note], limit: int, tokenizer: Tokenizer
) -> Built:
    sentences, ranked_names, words = msgspec.msgpack.decode(settled, type=_Settled)
    state = _State(sentences, kept_notes, ranked_names)
    count = _remembering(tokenizer)
    room = _room(limit, count)
    written = _section(_NOTES, notes.lines(shown_notes), 0.0, count)
    left = min(int(room * _MOST_FOR_IDENTIFIERS), room - _size(words) - _size(written))
    shown = "\n".join(line.text for line in (*words.lines, *written.lines))
    names = _section(_IDENTIFIERS, identifiers.lines(state.names, shown, left, count), 0.0, count)
    memory = Memory((words, written, names))
    return Built(memory, memory_text(memory, limit, count)[1], msgspec.msgpack.encode(state))


def _room(limit: int, count: Callable[[str], int]) -> int:
    return max(0, limit - frame_tokens((_SAID, _NOTES, _IDENTIFIERS), count))


def _room_for_said(room: int, names_size: int) -> int:
    """Plain chat has few identifiers, and the user's words get their room."""
    return int(max(room * _SURE_FOR_SAID, room * (1 - _LEAST_FOR_NOTES) - names_size))


@cache
def _remembering(tokenizer: Tokenizer) -> Callable[[str], int]:
    """Most names and lines of a memory were counted for the one before it."""
    remembered = lru_cache(maxsize=8_192)(tokenizer.count)
    return lambda text: remembered(text) if len(text) < 500 else tokenizer.count(text)


def _size(section: Section) -> int:
    return sum(line.tokens for line in section.lines)


def _section(empty: Section, lines: list[tuple[str, float]], bonus: float, count: Callable[[str], int]) -> Section:
    """Ranks run from 1 down to 0 within a section, so a short budget thins all of them alike, but for the bonus."""
    best_first = sorted(range(len(lines)), key=lambda index: -lines[index][1])
    ranks = {index: bonus + 1 - place / len(lines) for place, index in enumerate(best_first)}
    ranked = (Line(text, count(text) + 1, round(ranks[index], 4)) for index, (text, _) in enumerate(lines))
    return structs.replace(empty, lines=tuple(ranked))
