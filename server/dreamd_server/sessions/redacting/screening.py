"""Puts redacted messages in place of their originals, in a write that sends those again.

A sync and a proxied request repeat the whole history, and an append its pins and its system prompt.
"""

import threading
from contextlib import suppress
from itertools import takewhile

from cachetools import TTLCache
from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Role, read
from dreamd_server.formats.redacting import MARK, Text, emptied, may_have_been
from dreamd_server.formats.sameness import key_of_json
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store import branches, packing, redacting
from dreamd_server.store.redacting import Successor, is_redacted

_MOST_AWAITED, _AWAITED_SECONDS = 1_000, 86_400


class Screen:
    """A caller who sends lists brings a reply only with its next one, so a redaction can miss the latest reply.

    Until that comes, the text waits here in RAM. It is stored nowhere, not even as a hash.
    """

    def __init__(self) -> None:
        self._awaited: TTLCache[tuple[int, int], tuple[Text, ...]] = TTLCache(_MOST_AWAITED, _AWAITED_SECONDS)
        self._guard = threading.Lock()

    def await_reply(self, held: Held, text: Text) -> None:
        log = held.session.log
        if log.last_sequence and log[log.last_sequence].key and log.end.last_reply < log.last_sequence:
            with self._guard:
                self._awaited[_log_end(held)] = (*self._awaited.get(_log_end(held), ()), text)

    def screened(self, write: Write, held: Held) -> Write:
        if write.keys is not None:
            with self._guard:
                awaited = self._awaited.get(_log_end(held), ())
            return _with_reply_redacted(_screened_sync(write, write.keys, held), awaited, held)
        spec = write.spec
        if spec and spec.prompt:
            spec = replace(spec, prompt=_screened_pin(Posted(spec.prompt, SYSTEM_PIN), held).json)
        return replace(write, spec=spec, messages=[_screened_pin(m, held) if m.pin else m for m in write.messages])


def _log_end(held: Held) -> tuple[int, int]:
    return held.record.key, held.session.log.last_sequence


def _screened_pin(message: Posted, held: Held) -> Posted:
    successor = _successor_of_content(message, held)
    return _as_stored(message, successor, held) if successor else message


def _screened_sync(write: Write, given_keys: list[str], held: Held) -> Write:
    keys, messages, end = held.redacted.translated(given_keys), list(write.messages), held.session.log.last_sequence
    stored_keys = [key or "" for key, _ in held.archive.sync_keys(end)] if write.first_body < end else []
    for at, message in enumerate(write.messages):
        position = write.first_body + at
        key, stored_key = given_keys[position], stored_keys[position] if position < len(stored_keys) else ""
        if key == stored_key and not is_redacted(key):
            continue
        if not (successor := held.redacted.successor(key) or held.redacted.with_key(key)):
            successor = _successor_of_content(message, held) or _in_its_place(message, stored_key, position + 1, held)
            if not successor:
                continue
            held.archive.database.write([held.redacted.adding([key], successor)], durable=False)
        keys[position], messages[at] = successor.key, _as_stored(message, successor, held)
    return replace(write, keys=keys, messages=messages)


def _with_reply_redacted(write: Write, texts: tuple[Text, ...], held: Held) -> Write:
    """The reply is what the model said right after the end of the log."""
    format, end = held.record.state.format, held.session.log.last_sequence
    if not (texts and write.keys and write.first_body <= end <= len(write.keys)):
        return write
    if write.keys[end - 1] != held.session.log[end].key:
        return write
    keys, messages = list(write.keys), list(write.messages)
    with suppress(InvalidInput):
        later = enumerate(write.messages[end - write.first_body :], end)
        for position, message in takewhile(lambda pair: read(format, pair[1].json).role is Role.ASSISTANT, later):
            json = message.json
            for text in texts:
                json = text.removed_from_message(json, DIALECTS[format]) or json
            if json != message.json:
                originals = [keys[position], key_of_json(message.json)]
                successor = Successor(redacting.new_key(), position + 1)
                held.tree.also_save(held.redacted.adding(originals, successor))
                keys[position], messages[position - write.first_body] = successor.key, replace(message, json=json)
    return replace(write, keys=keys, messages=messages)


def _successor_of_content(message: Posted, held: Held) -> Successor | None:
    """A caller's key changes with what does not count, such as a cache marker."""
    with suppress(InvalidInput):  # it is refused by name when it is read
        return held.redacted.successor(key_of_json(message.json))
    return None


def _in_its_place(message: Posted, stored_key: str, sequence: int, held: Held) -> Successor | None:
    """A caller may send the redacted message itself, under a new key.

    And an export has no hashes of what was redacted, so after an import the first message that fits is taken for it.
    """
    if not is_redacted(stored_key):
        return None
    format, (entry,) = held.record.state.format, held.archive.entries(sequence, sequence)
    is_imported = not held.redacted.with_key(stored_key)
    with suppress(InvalidInput):
        if message.json == entry.json or (
            is_imported and may_have_been(read(format, entry.json), read(format, message.json))
        ):
            return Successor(stored_key, sequence)
    return None


def _as_stored(message: Posted, successor: Successor, held: Held) -> Posted:
    """It is emptied if the session lacks it, as a fork of an earlier point does."""

    def is_it(entry: Entry) -> bool:
        return entry.key == successor.key if successor.key else entry.pin == message.pin and MARK in entry.json

    database, sequence = held.archive.database, successor.sequence
    places = [(span.run, sequence, sequence) for span in branches.message_spans(database, held.record.key)]
    found = next(filter(is_it, map(packing.row_entry, database.read_each("messages", places))), None)
    json = found.json if found else emptied(message.json, DIALECTS[held.record.state.format])
    return replace(message, json=json, is_response=message.is_response and not found)
