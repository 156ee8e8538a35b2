"""Names for contexts. They are made from content, so any server that shares the store can read them."""

from hashlib import sha256

from msgspec import Struct

from dreamd_server.core.gauge import Size

_DIGEST_BYTES = 12
_MOST_TOKENS = 10**9
_MOST_CHARS = 128  # part of a cursor is stored with a message


def chained(digest: bytes, sequence: int, json: str) -> bytes:
    """The digest of a context, from that of all but its last message."""
    hasher = sha256(digest + sequence.to_bytes(8))
    hasher.update(json.encode())
    return hasher.digest()[:_DIGEST_BYTES]


class Cursor(Struct, frozen=True, gc=False, array_like=True):
    epoch: int  # any change to the log but an append starts another
    last_sequence: int
    messages: int
    digest: bytes
    pins: int  # these outlast most changes of view
    pins_digest: bytes
    tokens: int = 0  # so that the provider's count of this context can be set against dreamd's
    media_tokens: int = 0  # a part of them

    @property
    def size(self) -> Size:
        return Size(self.tokens, min(self.media_tokens, self.tokens))

    def __str__(self) -> str:
        whole, pins = f"{self.messages}.{self.digest.hex()}", f"{self.pins}.{self.pins_digest.hex()}"
        return f"{self.epoch}.{self.last_sequence}.{whole}.{pins}.{self.tokens}.{self.media_tokens}"

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        try:
            epoch, last_sequence, messages, digest, pins, pins_digest, *tokens = text[:_MOST_CHARS].split(".")
            return cls(
                int(epoch),
                int(last_sequence),
                int(messages),
                bytes.fromhex(digest),
                int(pins),
                bytes.fromhex(pins_digest),
                *(min(max(int(figure), 0), _MOST_TOKENS) for figure in tokens[:2]),  # an older dreamd's lacks them
            )
        except ValueError:
            return None
