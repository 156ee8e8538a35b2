"""Memory N from memory N-1 and segment N. Each checkpoint keeps the parts' state, so the log is read only once."""

from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from msgspec import Struct, field, msgpack, structs

from dreamd_server.core.incoming import Count
from dreamd_server.core.memory_text import Carried, Line, Memory, Section, memory_text
from dreamd_server.memory import composing, weights
from dreamd_server.memory.composing import Pool
from dreamd_server.memory.facts.reading import Thread, read_facts
from dreamd_server.memory.facts.secrets import Secrets
from dreamd_server.memory.parts import carried, identifiers, notes, state_now, user_words
from dreamd_server.memory.parts.passages import Passage, folded, passage
from dreamd_server.memory.protocol import Built, Condenser, Offload, Rejected, Source
from dreamd_server.tokens import Tokenizer

_VERSION = b"\x02"  # leads a state; no state of schema 1 starts with it
_TOKENS_FOR_EACH_IDENTIFIER = 6
_CHARS_IN_A_TOKEN = 4
# Condensing frees more than it must, so that it is not needed again at the next checkpoint.
_SHARE_LEFT_AS_WRITTEN, _SHARE_FOR_THE_CONDENSED = 0.3, 0.4
_LEAST_TOKENS_TO_CONDENSE_TO = 40


class _Reading(Struct):
    thread: Thread = field(default_factory=Thread)


class _State(_Reading):
    """Stored by field name, and its parts by position: add fields at the end, with a default."""

    pool: Pool = field(default_factory=Pool)
    carried_items: list[carried.Item] = []


class _Crowded(NamedTuple):
    """A model's oldest notes, which no longer fit unless it merges them."""

    text: str
    tokens: int
    last_sequence: int


def is_current(merge_state: bytes) -> bool:
    """Whether `build` can go on from it. If not, the session's memories must be built again from its log."""
    return merge_state.startswith(_VERSION)


def known_secrets(merge_state: bytes) -> list[str]:
    return msgpack.decode(merge_state[len(_VERSION) :], type=_Reading).thread.secrets if is_current(merge_state) else []


def build(
    previous_state: bytes | None,
    source: Source,
    written: str | None,
    condenser: Condenser | None,
    tokenizer: Tokenizer,
    offload: Offload,
) -> Built:
    """`written` is a model's notes on the segment; without it, the notes come from the segment's facts.

    Without a condenser no model is called. With one, its Outage passes through.
    """
    built, crowded = offload(_build, previous_state, source, written, None, tokenizer)
    if crowded and condenser:
        with suppress(Rejected):  # then the least useful lines are cut, as they are already
            condensed = crowded._replace(text=condenser.condense(crowded.text, crowded.tokens))
            built, _ = offload(_build, previous_state, source, written, condensed, tokenizer)
    return built


def build_plain(
    previous_state: bytes | None, previous: Memory, source: Source, written: str | None, tokenizer: Tokenizer
) -> Built:
    """The fallback for a segment that `build` failed on: a memory that says so, with the user's words if possible."""
    count, now = tokenizer.count, _end_of(source)
    span = f"#{source.first_sequence} to #{source.last_sequence}"
    says = f"Messages {span} could not be summarised. They can still be searched, and read by number."
    with suppress(Exception):
        state = _decoded(previous_state)
        state.pool.notes.append(passage(source.last_sequence, now, "", [(says, weights.GAP, -1)], count))
        with suppress(Exception):
            state.pool.words += user_words.plainly(source, Secrets(state.thread.secrets), count)
        memory, _ = composing.composed(state.pool, source, now, count)
        return _built(structs.replace(memory, carried=_without_texts(previous)), state, source, says, count)
    memory = with_gap(previous, says, count)
    return Built(memory, memory_text(memory, source.memory_limit, count)[1], previous_state or _encoded(_State()), says)


def with_gap(previous: Memory, says: str, count: Count) -> Memory:
    """An earlier memory for a later checkpoint, with a line that says what it lacks."""
    gap = Section("notes", "Missing:", (Line(says, count(says) + 1, weights.GAP),))
    return Memory((*previous.sections, gap), _without_texts(previous))


def _without_texts(previous: Memory) -> tuple[Carried, ...]:
    return tuple(structs.replace(item, text="") for item in previous.carried)


def _build(
    previous: bytes | None, source: Source, written: str | None, condensed: _Crowded | None, tokenizer: Tokenizer
) -> tuple[Built, _Crowded | None]:
    state, count, now = _decoded(previous), _remembering(tokenizer), _end_of(source)
    pool, prepared_for = state.pool, composing.prepared_for(source.memory_limit)
    facts, state.thread = read_facts(source.format, source.entries, state.thread)

    carrying = carried.Update(state.carried_items, facts, source, now, count)
    state.carried_items = carrying.items
    pool.words = folded([*pool.words, *user_words.passages(facts, prepared_for * _CHARS_IN_A_TOKEN, count)])
    identifiers.add(pool.names, facts, now, prepared_for // _TOKENS_FOR_EACH_IDENTIFIER, count)
    update = state_now.Update(pool.state, facts, count)
    secrets = Secrets(state.thread.secrets)
    if written is None:
        new = notes.in_focus([*notes.from_facts(update.left, count), *update.displaced], source.instructions)
    else:
        written = secrets.masked(written, 0)
        by_model = notes.from_a_model(written, source.first_sequence, source.last_sequence, now, count)
        new = [*notes.refusals(update.left, count), *([by_model] if by_model.pieces else [])]
    offered = folded(sorted([*pool.notes, *new, *carrying.dropped], key=lambda note: note.sequence))
    if condensed:
        offered = _with_condensed(offered, condensed._replace(text=secrets.masked(condensed.text, 0)), count)

    pool.notes = offered
    memory, shown = composing.composed(pool, source, now, count)
    own_notes = "\n".join(note.text for note in pool.notes if note.sequence >= source.first_sequence)
    memory = structs.replace(memory, carried=carrying.carried)
    return _built(memory, state, source, own_notes if written is None else written, count), _crowded(offered, shown)


def _built(memory: Memory, state: _State, source: Source, own_notes: str, count: Count) -> Built:
    return Built(memory, memory_text(memory, source.memory_limit, count)[1], _encoded(state), own_notes)


def _end_of(source: Source) -> int:
    return source.entries[-1].place.unpinned_tokens if source.entries else 0


def _decoded(state: bytes | None) -> _State:
    return msgpack.decode(state[len(_VERSION) :], type=_State) if state else _State()


def _encoded(state: _State) -> bytes:
    return _VERSION + msgpack.encode(state)


@cache
def _remembering(tokenizer: Tokenizer) -> Count:
    """Most names and lines of a memory were counted for the one before it."""
    remembered = lru_cache(maxsize=8_192)(tokenizer.count)
    return lambda text: remembered(text) if len(text) < 2_000 else tokenizer.count(text)


def _tokens(passages: list[Passage]) -> int:
    return sum(piece.tokens for one in passages for piece in one.pieces)


def _crowded(offered: list[Passage], shown: list[Passage]) -> _Crowded | None:
    oldest = [note for note in offered if note.is_a_models]
    room = _tokens([note for note in shown if note.is_a_models])
    if room == _tokens(oldest) or room * _SHARE_FOR_THE_CONDENSED < _LEAST_TOKENS_TO_CONDENSE_TO:
        return None
    newest_tokens = 0
    while (newest_tokens := newest_tokens + _tokens(oldest[-1:])) <= room * _SHARE_LEFT_AS_WRITTEN:
        oldest.pop()
    text = "\n".join(note.head + piece.text.strip() for note in oldest for piece in note.pieces)
    return _Crowded(text, int(room * _SHARE_FOR_THE_CONDENSED), oldest[-1].sequence)


def _with_condensed(offered: list[Passage], condensed: _Crowded, count: Count) -> list[Passage]:
    merged = [note for note in offered if note.is_a_models and note.sequence <= condensed.last_sequence]
    first, last = merged[0], merged[-1]
    replacement = notes.from_a_model(condensed.text, first.first_sequence, last.sequence, last.position, count)
    return [replacement if note is last else note for note in offered if note is last or note not in merged]
