"""Compares a caller's whole list with the log, and says what of the log stays and what of the list is new."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.errors import WrongState
from dreamd_server.sessions import fed_back
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.reading import Reader
from dreamd_server.sessions.requests import Write, check_name
from dreamd_server.store import packing


class Plan(Struct, frozen=True):
    """What a write does to the log."""

    kept: int  # the last message of the log that stays
    new: list[Incoming]
    matched: int = 0  # how many leading keys of a sync the session knew
    needs_messages: bool = False  # the bodies start too late to tell


def plan(write: Write, keys: Sequence[str], held: Held, reader: Reader) -> Plan:
    state, end = held.record.state, held.session.log.last_sequence
    known = end - state.keys_offset  # the length of the previous sync's list
    if known <= len(keys) and _digest(keys[:known]) == state.keys_digest:
        matched, kept = known, end
    else:
        matched = kept = _common_prefix(held, keys)
    if matched < write.first_body:
        return Plan(end, [], matched, needs_messages=True)
    for key in keys[matched:]:
        check_name("a key", key, limits.KEY_BYTES)

    unmatched = {position: reader.texts(state.format, position)[0] for position in range(matched, len(keys))}
    if news := fed_back.news(unmatched, held.session, kept, write.cursor):
        new = [message for position in news.positions for message in reader.messages(state.format, position)]
        if news.has_new_prompt:
            new.insert(0, replace(reader.messages(state.format, 0)[0], pin=SYSTEM_PIN))
        return Plan(end, new, matched)
    return Plan(kept, [message for at in unmatched for message in reader.messages(state.format, at)], matched)


def remember(keys: Sequence[str], held: Held) -> None:
    """Notes that the log now ends as this list does, so that a list which extends it needs no comparing."""
    state = held.record.state
    state.keys_digest, state.keys_offset = _digest(keys), state.log.last_sequence - len(keys)
    state.synced_context_length = len(held.session.context.messages)


def _digest(keys: Sequence[str]) -> bytes:
    return sha256(packing.encode(keys)).digest()[:16]


def _common_prefix(held: Held, keys: Sequence[str]) -> int:
    stored = held.archive.sync_keys() if held.session.log.last_sequence else []
    if None in stored:
        raise WrongState("the session holds appended messages, which a sync would drop; use another session id")
    pairs = enumerate(zip(stored, keys, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(len(stored), len(keys)))
