"""Files that stay with the caller. A part stands for each, and brings its data only once, to have it measured."""

from collections.abc import Iterable

from dreamd_server.formats import DIALECTS
from dreamd_server.formats.json_text import dump, parse
from dreamd_server.formats.media import TO_MEASURE, WITHHELD, payload
from dreamd_server.formats.reading import Format


def measured(format: Format, json: str, tokens: Iterable[int]) -> str | None:
    """The message with figures in place of such data, if it has any. `tokens` has one for each of its media."""
    if f'"{TO_MEASURE}"' not in json:
        return None
    message, has_changed = parse(json), False
    for part, figure in zip(DIALECTS[format].read(message).all_media, tokens, strict=True):
        if isinstance(part, dict) and part.get("type") == WITHHELD and TO_MEASURE in part:
            part |= {"bytes": payload(part).file_bytes, "tokens": figure}
            del part[TO_MEASURE]
            has_changed = True
    return dump(message) if has_changed else None
