"""The carried message: the instructions and pastes that go with a memory whole, as far as there is room."""

from collections.abc import Callable, Sequence

from dreamd_server.core.clipping import clip_middle
from dreamd_server.core.incoming import Count, size_without_media
from dreamd_server.core.layout import media
from dreamd_server.core.layout.serving import Kind, Served, with_media_stubs
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Carried
from dreamd_server.core.view import View
from dreamd_server.formats import Json, dump, parse

OPENING = "<carried>\nInstructions and pasted material from earlier messages, kept as they were sent."
CLOSING = "</carried>"
_CLIPPED = "[Clipped here; all of it is in message #{}.]"
_LEFT_OUT = "[Instructions that do not fit are left out; read them in {}.]"
_MOST_NAMED = 8
_FRAME_TOKENS = 30  # the opening, the closing and the message's own
_LEFT_OUT_TOKENS = 20
_NAME_TOKENS = 5
_CLIPPED_TOKENS = 150  # the least that is worth showing of an instruction

Shares = dict[Carried, int]


def shares(items: Sequence[Carried], limit: int) -> Shares:
    """The tokens that each item gets, if any. Pastes are whole or absent, and have what the instructions leave."""
    room, given = limit - _FRAME_TOKENS, Shares()
    instructions = [item for item in items if item.is_instruction]
    if sum(map(_size, instructions)) > room or not all(item.stored_in for item in instructions):
        room -= _LEFT_OUT_TOKENS + _NAME_TOKENS * min(len(instructions), _MOST_NAMED)
    # A little for each first, so that one long instruction does not cost the short ones behind it.
    for item in instructions:
        if item.stored_in and (least := min(_size(item), _CLIPPED_TOKENS)) <= room:
            given[item], room = least, room - least
    for item, least in given.items():
        more = min(_size(item) - least, room)
        given[item], room = least + more, room - more
    for item in items:
        if item.stored_in and not item.is_instruction and _size(item) <= room:
            given[item], room = _size(item), room - _size(item)
    return given


def carried_message(
    items: Sequence[Carried], text_of: Callable[[Carried], str], limit: int, view: View, log: Log, count: Count
) -> Served | None:
    """None if there is nothing to carry, or no room even to say so."""
    room = limit
    while room > 0:
        parts, media_tokens = _parts(items, given := shares(items, room), text_of, view, log, count)
        if not parts:
            break
        message = log.dialect.user_message(parts)
        tokens = size_without_media(log.dialect.read(message), count) + media_tokens
        if tokens <= limit:
            return Served(dump(message), 0, tokens, Kind.CARRIED, carries=tuple(item.sequence for item in given))
        room = min(room, sum(given.values()) + _FRAME_TOKENS) * 9 // 10  # another tokenizer may have counted the items
    return None


def _size(item: Carried) -> int:
    return item.tokens + 1  # its line end


def _parts(
    items: Sequence[Carried], given: Shares, text_of: Callable[[Carried], str], view: View, log: Log, count: Count
) -> tuple[list[str | Json], int]:
    """The parts of the carried message, and the tokens of their media.

    Their order does not depend on the claims, so that the provider's cache outlasts a checkpoint.
    """
    parts: list[str | Json] = []
    with_media: dict[int, int] = {}
    for item in sorted(given, key=lambda item: (not item.is_instruction, item.sequence, item.source)):
        if given[item] < _size(item):
            parts.append(clip_middle(text_of(item), given[item] - 1, _CLIPPED.format(item.sequence), count))
            continue
        parts.append(text_of(item))
        if item.media and item.sequence not in with_media:
            entry = log[item.sequence]
            shown = list(media.shown_of(entry, view, log, with_outputs=False))
            with_media[item.sequence] = sum(each.medium.tokens for each in shown)
            if shown:
                message, _ = with_media_stubs(parse(log.whole(entry).json), entry, view, log, count)
                parts += log.dialect.media_parts(message)
            if len(shown) < item.media:
                parts.append(media.STUB.format(log.where(item.sequence)))
    if left_out := sorted({item.sequence for item in items if item.is_instruction and item not in given}):
        names = ", ".join(f"#{sequence}" for sequence in left_out[:_MOST_NAMED])
        parts.append(_LEFT_OUT.format(names + (" and later messages" if len(left_out) > _MOST_NAMED else "")))
    return [OPENING, *parts, CLOSING] if parts else [], sum(with_media.values())
