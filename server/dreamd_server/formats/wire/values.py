"""What the proxy needs to know of a model call's request and reply."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from dreamd_server.formats.json_text import Json
from dreamd_server.formats.reading import Format

Piece = bytes | memoryview


def fingerprint(message: Piece) -> bytes:
    return sha256(message).digest()


class Body(Struct, frozen=True):
    """A request's JSON, split but not parsed, since most of it has been seen before."""

    format: Format
    before: Piece  # up to the first message
    messages: Sequence[Piece]
    after: Piece  # from the end of the last message
    model: str = ""
    reply_tokens: int = 0  # the most that it allows the reply; 0 if it does not say
    tools: Piece = b""
    fingerprints: Sequence[bytes] = ()  # of the messages, if they have been taken

    def with_messages(self, messages: Sequence[Piece]) -> list[Piece]:
        """In pieces, since joining them would copy every image."""
        with_commas = [piece for message in messages for piece in (b",", message)]
        return [self.before, *with_commas[1:], self.after]


class Reply(Struct, frozen=True):
    messages: list[Json]  # as the provider would have given them without streaming
    usage: Json | None
    is_whole: bool  # the model ended it: it was not cut off, paused or failed
