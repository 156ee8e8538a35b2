"""Which images, audio and files a context shows, and how they give way to stubs."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from dreamd_server.core.entry import NO_OUTPUT, Entry, Medium
from dreamd_server.core.incoming import LEAST_PASTE_TOKENS
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.room import Room
from dreamd_server.core.view import View, bridged, is_rewritten

STUB = "[Images or files left out to fit the context: see {}.]"


class Shown(NamedTuple):
    sequence: int
    number: int  # among its message's media
    medium: Medium
    is_pinned: bool


def stubbed(entry: Entry, view: View) -> set[int]:
    """The numbers of the message's media that have given way."""
    if entry.pin or not (media := entry.facts.media):
        return set()
    gone = {
        number
        for number, medium in enumerate(media)
        if (medium.is_image and (entry.sequence, number) < view.images_from)
        or (medium.size and (entry.sequence, number) < view.media_from)
        or 0 < view.largest_medium < medium.size
    }
    if limit := view.paste_limit(entry):
        attached = [(number, medium) for number, medium in enumerate(media) if medium.output == NO_OUTPUT]
        text_tokens = entry.facts.user_tokens - sum(medium.tokens for _, medium in attached)
        room = limit - min(text_tokens, max(limit // 2, LEAST_PASTE_TOKENS))
        for number, medium in attached:
            if medium.tokens > room:
                gone.add(number)
            elif number not in gone:
                room -= medium.tokens
    return gone


def shown_of(entry: Entry, view: View, log: Log, with_outputs: bool = True) -> Iterator[Shown]:
    """An output that is rewritten keeps only its text."""
    outputs, gone = entry.facts.outputs, stubbed(entry, view)
    for number, medium in enumerate(entry.facts.media):
        is_there = medium.output == NO_OUTPUT or (
            with_outputs and not is_rewritten(entry, outputs[medium.output], view, log)
        )
        if is_there and number not in gone:
            yield Shown(entry.sequence, number, medium, bool(entry.pin))


def shown(view: View, log: Log, memory: Memory, tail: list[Entry]) -> list[Shown]:
    """Oldest first, from the facts alone, so that no data is loaded. All that may be carried is taken to be."""
    found = [each for entry in tail if entry.facts.media for each in shown_of(entry, view, log)]
    ahead = {*log.state.pins.values(), *bridged(view, log)}.difference(entry.sequence for entry in tail)
    found += [each for sequence in ahead for each in shown_of(log[sequence], view, log, with_outputs=False)]
    there = {each.sequence for each in found}
    for entry in {
        item.sequence: log[item.sequence] for item in memory.carried if item.media and item.stored_in
    }.values():
        is_shortened = view.paste_limit(entry) or any(is_rewritten(entry, o, view, log) for o in entry.facts.outputs)
        if is_shortened or entry.sequence not in there:  # a shortened message is carried too, so its media show twice
            found += shown_of(entry, replace(view, pastes=()), log, with_outputs=False)
    return sorted(found, key=lambda each: each[:2])


def within_limits(view: View, log: Log, room: Room, memory: Memory) -> View:
    """The oldest give way, a third of the limit at once, since each change makes the provider's cache cold."""
    tail = log.tail(view.start, view.pins_through)
    if not (media := shown(view, log, memory, tail)):
        return view
    replies = (entry.sequence for entry in tail if entry.facts.is_from_the_model)
    seen_through = log.end.last_reply or max(replies, default=0)  # schema 1 did not store it
    if any(each.medium.size > room.media_bytes and not each.is_pinned for each in media):
        view = replace(view, largest_medium=room.media_bytes)
        media = shown(view, log, memory, tail)
    if (images := sum(each.medium.is_image for each in media)) > room.images:
        for sequence, number, medium, is_pinned in media:
            if medium.is_image and not is_pinned and sequence <= seen_through and images > _most_of(room.images):
                images, view = images - 1, replace(view, images_from=(sequence, number + 1))
        media = shown(view, log, memory, tail)
    if (size := sum(each.medium.size for each in media)) > room.media_bytes:
        for sequence, number, medium, is_pinned in media:
            goal = _most_of(room.media_bytes) if sequence <= seen_through else room.media_bytes
            if medium.size and not is_pinned and size > goal:
                size, view = size - medium.size, replace(view, media_from=(sequence, number + 1))
    return view


def _most_of(limit: int) -> int:
    return limit - limit // 3
