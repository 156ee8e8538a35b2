"""Reads a request's list of messages. Nearly all have been seen before, and those are only hashed."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from dreamd_server.caching import cached_property
from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Use
from dreamd_server.core.incoming import Author, Count, size_of
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Format, Json, Reading, Role, dump, parse
from dreamd_server.formats.cache_markers import Marker, markers, without_markers
from dreamd_server.formats.sameness import content_key, reply_mark
from dreamd_server.formats.wire.values import Piece, fingerprint
from dreamd_server.memory.facts import harness_text
from dreamd_server.sessions.matching import Digests
from dreamd_server.sessions.requests import Posted

_MOST_KNOWN = 100_000  # messages, at about 400 bytes each
_AUTHOR_CHARS = 200_000  # a longer text is nobody's reminder


class Known(Struct, gc=False):
    """What is kept about a message's bytes. It holds none of its content."""

    key: str = ""  # empty until it has been read
    role: Role | None = None  # None if dreamd cannot read it
    author: Author = Author.PERSON
    markers: Sequence[Marker] = ()
    mark: bytes = b""  # of a reply
    is_unguessable: bool = False  # its mark
    has_bound_thinking: bool = False
    tokens: int = 0  # 0 until it has been counted


@lru_cache(_MOST_KNOWN)
def _known(format: Format, fingerprint: bytes) -> Known:
    return Known()


class Listing:
    """The system messages that open a list are its head, which goes on untouched and is never stored.

    Positions count from the first message after the head, so the one at position N has the sequence N + 1.
    """

    def __init__(self, format: Format, pieces: Sequence[Piece], fingerprints: Sequence[bytes] = ()) -> None:
        self.format, self.dialect = format, DIALECTS[format]
        self.unseen_bytes = 0
        every = [_known(format, each) for each in fingerprints or map(fingerprint, pieces)]
        for known, piece in zip(every, pieces, strict=True):
            if not known.key:
                self._read(known, piece)
        start = next((at for at, known in enumerate(every) if known.role is not Role.SYSTEM), len(every))
        self.head, self.pieces, self.known = pieces[:start], pieces[start:], every[start:]
        self.keys = [known.key for known in self.known]
        self.keys[:1] = [f"{format.name} {key}" for key in self.keys[:1]]  # plain chat is the same in every format

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.keys, 0)

    def has_tokens(self, least: int, count: Count) -> bool:
        """It counts no further than it must."""
        return any(total >= least for total in accumulate(self._sizes(count, 0)))

    def tokens_from(self, position: int, count: Count) -> int:
        return sum(self._sizes(count, position))

    def reply_starts(self) -> Iterator[int]:
        """Newest first. The list of an earlier request ended at each."""
        known = self.known
        for at in range(len(known) - 1, 0, -1):
            if known[at].role is Role.ASSISTANT and known[at - 1].role is not Role.ASSISTANT:
                yield at

    def message(self, position: int) -> Json:
        """Without cache markers."""
        return without_markers(parse(_text(self.pieces[position])))

    def posted(self, position: int) -> Posted:
        known = self.known[position]
        json = dump(self.message(position)) if known.markers else _text(self.pieces[position])
        return Posted(json, author=known.author)

    def _sizes(self, count: Count, start: int) -> Iterator[int]:
        for at in range(start, len(self.known)):
            known = self.known[at]
            if not known.tokens and known.role:
                known.tokens = size_of(self.dialect.read(self.message(at)), count)
            yield known.tokens

    def _read(self, known: Known, piece: Piece) -> None:
        """The key is set last, since another thread may be looking."""
        self.unseen_bytes += len(piece)
        try:
            marked = parse(_text(piece))
            reading = self.dialect.read(message := without_markers(marked))
        except (InvalidInput, UnicodeDecodeError):
            known.key = fingerprint(piece).hex()[:32]
            return
        known.role, known.markers = reading.role, markers(marked) if message is not marked else ()
        if reading.role is Role.ASSISTANT:
            known.mark, known.is_unguessable = reply_mark(message, reading)
            known.has_bound_thinking = reading.has_bound_thinking
        elif reading.role is Role.USER:
            known.author = _author(reading)
        known.key = content_key(message)


def _text(piece: Piece) -> str:
    return str(piece, "utf-8")


def _author(reading: Reading) -> Author:
    if reading.texts and harnesses.OPENINGS[Use.OUTPUT].match(reading.texts[0].lstrip()):
        return Author.TOOL
    if reading.media or reading.attached or sum(map(len, reading.texts)) > _AUTHOR_CHARS:
        return Author.PERSON
    uses = {block.use for text in reading.texts for block in harness_text.in_a_user_message(text)}
    return Author.PERSON if uses & {Use.OWN_WORDS, Use.ATTACHMENT} else Author.HARNESS
