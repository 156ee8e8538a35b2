"""Request ids: an append or a rewind that is sent again is answered again, and carried out once."""

from hashlib import sha256

from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Write


def earlier_end(held: Held, request_id: str, digest: bytes) -> int | None:
    """The sequence that was stored with this id, or None if the id is new."""
    if not (request_id and (earlier := held.archive.request(request_id))):
        return None
    earlier_digest, last_sequence = earlier
    if earlier_digest and earlier_digest != digest:  # a redaction erases the stored digests
        raise InvalidInput("request_id was already used for other messages or another rewind; give each call its own")
    return last_sequence


def write_digest(write: Write) -> bytes:
    """Tells a retry from another append with the same id. A retry may have the spec in place of its digest."""
    hasher = sha256(bytes([write.task_state]))
    for message in write.messages:
        kind = "response," if message.is_response else ""
        hasher.update(f"{kind}{len(message.pin)},{len(message.json)},".encode())
        hasher.update(message.pin.encode())
        hasher.update(message.json.encode())
    return hasher.digest()[:16]


def rewind_digest(branch: int, last_sequence: int) -> bytes:
    return sha256(f"rewind,{branch},{last_sequence}".encode()).digest()[:16]
