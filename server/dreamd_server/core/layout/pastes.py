"""Clipping what a user said or pasted, where the budget cannot hold it."""

from msgspec.structs import replace

from dreamd_server.core.clipping import FAR_MORE_CHARS_THAN_A_TOKEN_HAS, clip_middle, fair_share
from dreamd_server.core.entry import NO_OUTPUT, Entry
from dreamd_server.core.incoming import LEAST_PASTE_TOKENS, Count, size_without_media
from dreamd_server.core.layout import media
from dreamd_server.core.log import Log
from dreamd_server.core.view import View
from dreamd_server.formats import Json
from dreamd_server.formats.parts import texts_of, with_text_joined, with_texts


def clipped(message: Json, entry: Entry, view: View, log: Log, count: Count) -> tuple[Json, int]:
    """The message with as much text as its media leave room for, and the tokens saved. Short parts stay whole."""
    if not (limit := view.paste_limit(entry) or 0):
        return message, 0
    attached = {at: medium.tokens for at, medium in enumerate(entry.facts.media) if medium.output == NO_OUTPUT}
    limit -= sum(attached[at] for at in attached.keys() - media.stubbed(entry, view))

    def sizes_in(message: Json) -> list[tuple[str, int]]:
        most_chars = limit * FAR_MORE_CHARS_THAN_A_TOKEN_HAS
        return [(text, limit + 1 if len(text) > most_chars else count(text)) for text in texts_of(message)]

    def share_of(sizes: list[tuple[str, int]]) -> int:
        return fair_share([size for _, size in sizes], limit)

    sizes = sizes_in(message)
    if sum(size for _, size in sizes) <= limit:
        return message, 0
    parts = message
    if share_of(sizes) < LEAST_PASTE_TOKENS:  # too many parts for each to keep its two ends
        sizes = sizes_in(parts := with_text_joined(message))
    share, whole = max(share_of(sizes), LEAST_PASTE_TOKENS), entry.facts.user_tokens
    marker = f"[Clipped here; all {whole} tokens in {log.where(entry.sequence)}.]"
    if not (cut := {text: clip_middle(text, share, marker, count) for text, size in sizes if size > share}):
        return message, 0
    shorter = with_texts(parts, lambda text: cut.get(text, text))
    return shorter, whole - sum(attached.values()) - size_without_media(
        replace(log.dialect.read(shorter), results=[]), count
    )
