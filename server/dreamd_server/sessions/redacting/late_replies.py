"""A caller who sends lists brings a reply only with its next one, so a redaction can miss the latest reply.

Until that comes, the text waits here in RAM. It is stored nowhere, not even as a hash.
"""

import threading
from collections.abc import Collection
from contextlib import suppress
from itertools import takewhile

from cachetools import TTLCache

from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Role, read
from dreamd_server.formats.redacting import Text
from dreamd_server.formats.sameness import key_of_json
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store import redacting

_MOST_SESSIONS, _SECONDS = 20_000, 86_400
_MOST_TEXTS = 32  # for one session


class LateReplies:
    def __init__(self) -> None:
        self._awaited: TTLCache[int, list[tuple[Text, Collection[int]]]] = TTLCache(_MOST_SESSIONS, _SECONDS)
        self._guard = threading.Lock()

    def expect(self, session_key: int, text: Text, after_sequences: Collection[int]) -> None:
        """A reply may follow each of those messages."""
        if after_sequences:
            with self._guard:
                awaited = [*self._awaited.get(session_key, ()), (text, after_sequences)]
                self._awaited[session_key] = awaited[-_MOST_TEXTS:]

    def pass_on(self, source_key: int, fork_key: int) -> None:
        """A fork may be the one that is brought the reply."""
        with self._guard:
            if awaited := self._awaited.get(source_key):
                self._awaited[fork_key] = awaited

    def redact(self, write: Write, held: Held) -> None:
        """Notes each such reply of a sync as redacted, so that the screening then finds it."""
        with self._guard:
            awaited = self._awaited.get(held.record.key, ())
        changed: dict[int, str] = {}  # by the place among the write's messages
        format = held.record.state.format
        for text, after_sequences in awaited:
            for start in (end - write.first_body for end in after_sequences if end >= write.first_body):
                with suppress(InvalidInput):  # it is refused by name when it is read
                    later = range(start, len(write.messages))
                    for at in takewhile(lambda at: read(format, write.messages[at].json).role is Role.ASSISTANT, later):
                        json = changed.get(at, write.messages[at].json)
                        if redacted := text.removed_from_message(json, DIALECTS[format]):
                            changed[at] = redacted
        for at, json in changed.items():
            _keep(write.messages[at], json, write.first_body + at + 1, held)


def _keep(original: Posted, json: str, sequence: int, held: Held) -> None:
    record, content = held.record, key_of_json(original.json)
    if not held.redacted.key_for(content):
        key = redacting.new_key()
        kept = redacting.keeping(record, key, redacting.place_of(sequence), json)
        held.archive.database.write([kept, held.redacted.linking([content], key)], durable=False)
    record.state.redactions = record.state.redactions or 1
