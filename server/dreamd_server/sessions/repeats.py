"""Request ids: an append that is sent again is answered again, and stored once."""

from collections.abc import Callable
from hashlib import sha256

from dreamd_server.errors import Exhausted, InvalidInput, MovedOn
from dreamd_server.sessions import answers
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Write, Written
from dreamd_server.store import records
from dreamd_server.store.database import StaleRead, Statement


class Request:
    def __init__(self, id: str, write: Write) -> None:
        self._id, self._write, self._digest = id, write, _digest(write)
        self._may_skip_lookup = not all(message.pin for message in write.messages)  # pins may need no write

    def once(self, add: Callable[[Held | None], Written], found: Held | None) -> Written:
        """Adds the messages, unless this id already did. Call it again after a Conflict or a StaleRead."""
        if found and self._may_skip_lookup and found.session.is_as_seen(self._write.cursor):
            return self._without_lookup(add, found)
        if not (found and (earlier := found.archive.request(self._id))):
            return add(found)
        if earlier[0] != self._digest:
            raise InvalidInput("request_id was already used for other messages; give each append its own")
        return answers.written(found, self._write, last_sequence=earlier[1])

    def remembering(self, held: Held) -> list[Statement]:
        return [records.remembering_request(held.record, self._id, self._digest)]

    def _without_lookup(self, add: Callable[[Held], Written], found: Held) -> Written:
        """An append from the newest context is seldom a repeat, and the store's unique key makes one a Conflict."""
        self._may_skip_lookup = False
        try:
            return add(found)
        except (InvalidInput, MovedOn, Exhausted):
            if found.archive.request(self._id):  # refused only because it is already there
                raise StaleRead from None
            raise


def _digest(write: Write) -> bytes:
    """Tells a retry from another append with the same id."""
    hasher = sha256(bytes([write.task_state]))
    for message in write.messages:
        hasher.update(f"{len(message.pin)},{len(message.json)},{message.pin}".encode())
        hasher.update(message.json.encode())
    return hasher.digest()[:16]
