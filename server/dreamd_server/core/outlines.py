"""Messages without the data of their media, which is most of their bytes and of use only to the model."""

from msgspec.structs import replace

from dreamd_server.core.archive import Archive
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import media_of
from dreamd_server.formats import Dialect, dump, media, parse

_WORTH_DROPPING_BYTES = 8_192
_FLAT_MEDIA_TOKENS = 1_600  # what schema 1 counted for any medium


def outlined(entry: Entry, dialect: Dialect) -> Entry:
    """The entry with an outline in place of its JSON, if that saves much."""
    media_bytes = sum(medium.size for medium in entry.facts.media)  # also of files that stay with the caller
    if entry.pin or min(media_bytes, len(entry.json)) < _WORTH_DROPPING_BYTES:
        return entry
    message = parse(entry.json)
    return replace(entry, json="", outline=dump(media.without_data(message, dialect.read(message).all_media)))


def with_media_known(entry: Entry, dialect: Dialect) -> Entry:
    """Schema 1 stored no facts about a message's media."""
    facts = entry.facts
    if facts.knows_media or facts.tokens < _FLAT_MEDIA_TOKENS:
        return entry
    found = media_of(dialect.read(parse(entry.json)), lambda _: _FLAT_MEDIA_TOKENS)
    if facts.is_text_output:
        found = tuple(replace(medium, output=0) for medium in found)
    return replace(entry, facts=replace(facts, media=found, knows_media=True))


def for_reading(archive: Archive, first: int, last: int, dialect: Dialect) -> list[Entry]:
    """Stored messages, for what reads only their words: the JSON of each is its outline."""
    found = (outlined(with_media_known(e, dialect), dialect) for page in archive.pages(first, last) for e in page)
    return [replace(entry, json=entry.outline, outline="") if entry.outline else entry for entry in found]
