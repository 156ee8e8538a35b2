"""How values become the bytes in a row. Part of the store's format.

Each blob holds its own checksum, where a server of schema 1 passes over it: those go on serving in a rolling upgrade.
What they write has none, unless it is compressed. No flipped bit makes a blob with a checksum read as one of theirs.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from zlib import crc32

import msgspec
import zstandard
from msgspec.structs import astuple

from dreamd_server.core.entry import Entry, Facts, Place
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.state import VERSION, State, upgraded_policy
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import parse
from dreamd_server.store.database import Row
from dreamd_server.store.runs import Path

T = TypeVar("T")

_MOST_MENDED_BYTES = 2_048  # the work grows with the square
_MEMORY_LEVEL = 9  # nobody waits for it
_BEST_RATIO = 2**15  # of zstd: four bytes for a block of 128 KiB
_CHECKSUM_BYTES = 4
_SLOT = bytes(_CHECKSUM_BYTES)
# Schema 1 wrote MessagePack's shortest headers, so a longer one marks a blob that has a checksum.
_UNCHECKED_FACTS, _CHECKED_FACTS = b"\x93", b"\xdc\x00\x03"
_CHECKED_STATE, _FENCED_STATE = b"\xdf", b"\x94"
_UNREADABLE = (ValueError, TypeError, AttributeError, msgspec.DecodeError, zstandard.ZstdError)

encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(State | tuple[State, Path, int, bytes]).decode
_decode_memory = msgspec.msgpack.Decoder(Memory).decode
_decode_facts = msgspec.msgpack.Decoder(tuple[Facts, Place, bytes]).decode
_STATE_HEADER = _CHECKED_STATE + (len(State.__struct_fields__) + 1).to_bytes(4)
_STATE_SLOT = encode("") + encode(_SLOT)  # one more key, with its value


class Corrupt(Exception):
    """These are not the bytes that were packed. Whoever knows what they belong to names that."""


class _Zstandard(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstandard = _Zstandard()


def compress(data: bytes) -> bytes:
    return _zstandard.compress(data)


def decompress(data: bytes, dictionary: bytes | None = None) -> bytes:
    try:
        # A damaged size must not be allocated, and a size of 0 is believed without a look at the checksum.
        if not 0 < zstandard.frame_content_size(data) <= len(data) * _BEST_RATIO:
            if data == compress(b""):
                return b""
            raise Corrupt
        if dictionary is None:
            return _zstandard.decompress(data, allow_extra_data=False)
        return zstandard.ZstdDecompressor(_dictionary(dictionary)).decompress(data, allow_extra_data=False)
    except _UNREADABLE:
        raise Corrupt from None


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(_CHECKSUM_BYTES)


def with_checksum(data: bytes) -> bytes:
    return data + _checksum(data)


def without_checksum(data: bytes) -> bytes:
    if not isinstance(data, bytes) or not data.endswith(_checksum(plain := data[:-_CHECKSUM_BYTES])):
        raise Corrupt
    return plain


def mended(data: bytes, unpack: Callable[[bytes], T]) -> T:
    """Unpacks facts or a state, and repairs a single flipped bit: their checksum is strong enough to tell which."""
    with suppress(Corrupt):
        return unpack(data)
    if isinstance(data, bytes) and len(data) <= _MOST_MENDED_BYTES:
        number = int.from_bytes(data)
        for bit in range(8 * len(data)):
            candidate = (number ^ 1 << bit).to_bytes(len(data))
            with suppress(Corrupt):
                if candidate.startswith((_CHECKED_FACTS, _CHECKED_STATE, _FENCED_STATE)):
                    return unpack(candidate)
    raise Corrupt


def pack_text(text: str) -> bytes:
    """Packs even a short text as a zstd frame, for the sake of its checksum."""
    return compress(text.encode()) if text else b""


def unpack_text(data: bytes) -> str:
    """Two bytes of the frame header are not valid UTF-8, so even a damaged frame is not taken for plain text."""
    try:
        return (decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data).decode()
    except _UNREADABLE:
        raise Corrupt from None


def unpack_body(data: bytes) -> str:
    """Without a checksum, it must at least still be JSON."""
    json = unpack_text(data)
    if not data.startswith(zstandard.FRAME_HEADER):
        try:
            parse(json)
        except InvalidInput:
            raise Corrupt from None
    return json


def pack_memory(memory: Memory, merge_state: bytes | None) -> tuple[bytes, bytes]:
    """Packs both. The merge state repeats most of the memory's text, so that is its compression dictionary."""
    plain = encode(memory)
    alone = zstandard.ZstdCompressor(_MEMORY_LEVEL, write_checksum=True)
    with_memory = zstandard.ZstdCompressor(_MEMORY_LEVEL, _dictionary(plain), write_checksum=True)
    return alone.compress(plain), b"" if merge_state is None else with_memory.compress(merge_state)


def unpack_merge_state(packed_memory: bytes, data: bytes) -> bytes | None:
    """None if it was pruned."""
    plain = decompress(packed_memory)
    return decompress(data, plain) if data else None


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)


def unpack_memory(data: bytes) -> Memory:
    return _decode_memory(decompress(data))


def pack_state(state: State, path: Path, branches: int, is_of_default_tenant: bool = True) -> bytes:
    """A server of schema 1 drops what it does not know. Where that would do harm, it gets a form it cannot read."""
    is_open_to_schema_1 = is_of_default_tenant and not (branches or _has_what_schema_1_would_undo(state))
    data = (
        _STATE_HEADER + encode(state)[3:] + _STATE_SLOT
        if is_open_to_schema_1
        else encode((state, path, branches, _SLOT))
    )
    return with_checksum(data[:-_CHECKSUM_BYTES])


def _has_what_schema_1_would_undo(state: State) -> bool:
    return any((state.redactions, state.notes, state.log.last_unpin, state.conversation, state.fed_back_digest))


def unpack_state(data: bytes) -> tuple[State, Path, int]:
    try:
        if data.startswith((_CHECKED_STATE, _FENCED_STATE)):
            without_checksum(data)
        found: State | tuple[State, Path, int, bytes] = _decode_state(data)
    except _UNREADABLE:
        raise Corrupt from None
    state, path, branches = found[:3] if isinstance(found, tuple) else (found, Path(), 0)
    if state.version < VERSION:
        state.version, state.policy = VERSION, upgraded_policy(state.policy)
        state.usage = msgspec.structs.replace(state.usage, max_context_tokens=state.policy.max_context_tokens)
    return state, path, branches


def pack_facts(entry: Entry) -> bytes:
    """The checksum follows the place's last field. It covers the row's sequence and pin too."""
    head = _CHECKED_FACTS + encode(entry.facts) + encode((*astuple(entry.place), _SLOT))[:-_CHECKSUM_BYTES]
    tail = encode(entry.basis)
    return head + _checksum(head + tail + encode((entry.sequence, entry.pin))) + tail


def unpack_facts(data: bytes, sequence: int, pin: str) -> tuple[Facts, Place, bytes]:
    """A message's facts, place and basis."""
    try:
        found: tuple[Facts, Place, bytes] = _decode_facts(data)
    except _UNREADABLE:
        raise Corrupt from None
    if not data.startswith(_UNCHECKED_FACTS):
        tail = encode(found[2])
        head = data[: -len(tail) - _CHECKSUM_BYTES]
        if not data.endswith(_checksum(head + tail + encode((sequence, pin))) + tail):
            raise Corrupt
    return found


def entry_row(run: int, entry: Entry, at: float) -> Row:
    json = entry.json
    size = len(json) if json.isascii() else len(json.encode())
    content = (entry.pin or None, entry.key or None, pack_facts(entry), pack_text(json))
    return (
        run,
        entry.sequence,
        size,
        *content,
        entry.digest or None,
        entry.view_before or None,
        entry.at or at or None,
    )


def row_entry(row: Row) -> Entry:
    _, sequence, pin, key, packed_facts, body, digest, view, at = row
    facts, place, basis = unpack_facts(packed_facts, sequence, pin or "")
    return Entry(
        sequence, unpack_body(body), facts, place, pin or "", key or "", basis, digest or b"", view or b"", at or 0
    )


def row_head(row: Row) -> Entry:
    """The row's entry, without its JSON, its view and its time."""
    sequence, pin, key, packed_facts, digest = row
    facts, place, basis = unpack_facts(packed_facts, sequence, pin or "")
    return Entry(sequence, "", facts, place, pin or "", key or "", basis, digest or b"")
