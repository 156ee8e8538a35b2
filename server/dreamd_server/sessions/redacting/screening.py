"""Puts redacted messages in place of their originals, in a write that sends those again.

A sync and a proxied request repeat the whole history, and an append its pins and its system prompt.
"""

from contextlib import suppress

from msgspec.structs import replace

from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import read
from dreamd_server.formats.redacting import has_words_left, may_have_been
from dreamd_server.formats.sameness import key_of_json
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store.redacting import is_redacted, only_at, place_of


def screened(write: Write, held: Held) -> Write:
    if write.keys is not None:
        return _screened_sync(write, write.keys, held)
    spec = write.spec
    if spec and spec.prompt:
        spec = replace(spec, prompt=_screened_pin(Posted(spec.prompt, SYSTEM_PIN), held).json)
    return replace(write, spec=spec, messages=[_screened_pin(m, held) if m.pin else m for m in write.messages])


def _screened_pin(message: Posted, held: Held) -> Posted:
    key = _recognised(message, [], place_of(pin=message.pin), held)
    return replace(message, json=held.redacted.json(key), is_response=False) if key else message


def _screened_sync(write: Write, given_keys: list[str], held: Held) -> Write:
    keys, messages = held.redacted.translated(given_keys), list(write.messages)
    for position, message in enumerate(write.messages, write.first_body):
        key: str | None = keys[position]
        if not is_redacted(keys[position]):
            key = _recognised(message, [keys[position]], place_of(position + 1), held)
        if key:
            keys[position], json = key, held.redacted.json(key)
            messages[position - write.first_body] = replace(message, json=json, is_response=False)
    return replace(write, keys=keys, messages=messages)


def _recognised(message: Posted, callers_keys: list[str], place: str, held: Held) -> str | None:
    """The key of the redacted message that this one is. Next time, the caller's key leads there by itself.

    It goes by content, since a caller's key changes with what does not count, such as a cache marker.
    """
    with suppress(InvalidInput):  # it is refused by name when it is read
        content = key_of_json(message.json)
        only_here = [only_at(place, each) for each in callers_keys]
        if key := held.redacted.key_for(only_at(place, content)):
            originals = only_here
        elif key := held.redacted.key_for(content):
            originals = callers_keys
        elif key := next((each for each in held.redacted.by_place.get(place, ()) if _fits(message, each, held)), None):
            places = [each for each, keys in held.redacted.by_place.items() if key in keys]  # it may be said twice
            originals = [only_at(each, original) for each in places for original in (*callers_keys, content)]
        if key and originals:
            held.archive.database.write([held.redacted.linking(originals, key)], durable=False)
        return key
    return None


def _fits(message: Posted, key: str, held: Held) -> bool:
    """A caller may send the redacted message itself.

    And an export has no hashes of what was redacted, so after an import the first message that fits is taken for it.
    Any new pin would fit an emptied one.
    """
    format, json = held.record.state.format, held.redacted.json(key)
    if message.json == json or held.redacted.has_original(key):
        return message.json == json
    redacted = read(format, json)
    return may_have_been(redacted, read(format, message.json)) and (has_words_left(redacted) or not message.pin)
