"""How values become the bytes in a row. Part of the store's format."""

import threading

import msgspec
import zstandard

from dreamd_server.core.entry import Entry, Facts, Place
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.state import VERSION, State, upgraded_policy
from dreamd_server.store.database import Row
from dreamd_server.store.runs import Path

_WORTH_COMPRESSING_BYTES = 400
_MEMORY_LEVEL = 9  # nobody waits for it

encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(State | tuple[State, Path, int]).decode
_decode_memory = msgspec.msgpack.Decoder(Memory).decode
_decode_facts = msgspec.msgpack.Decoder(tuple[Facts, Place, bytes]).decode


class _Zstandard(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstandard = _Zstandard()


def compress(data: bytes) -> bytes:
    return _zstandard.compress(data)


def decompress(data: bytes) -> bytes:
    return _zstandard.decompress(data)


def pack_text(text: str) -> bytes:
    data = text.encode()
    return data if len(data) < _WORTH_COMPRESSING_BYTES else compress(data)


def unpack_text(data: bytes) -> str:
    """The frame header is not valid UTF-8, so no text is mistaken for a compressed one."""
    return (decompress(data) if data.startswith(zstandard.FRAME_HEADER) else data).decode()


def pack_memory(memory: Memory, merge_state: bytes) -> tuple[bytes, bytes]:
    """The merge state has most of the memory's text again, so that is its dictionary."""
    plain = encode(memory)
    alone = zstandard.ZstdCompressor(_MEMORY_LEVEL, write_checksum=True)
    with_memory = zstandard.ZstdCompressor(_MEMORY_LEVEL, _dictionary(plain), write_checksum=True)
    return alone.compress(plain), with_memory.compress(merge_state)


def unpack_merge_state(packed_memory: bytes, data: bytes) -> bytes:
    return zstandard.ZstdDecompressor(_dictionary(decompress(packed_memory))).decompress(data)


def _dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, zstandard.DICT_TYPE_RAWCONTENT)


def unpack_memory(data: bytes) -> Memory:
    return _decode_memory(decompress(data))


def pack_state(state: State, path: Path, branches: int) -> bytes:
    """A server of schema 1 cannot read the state of a session that has branched, and so cannot damage that session."""
    return encode((state, path, branches) if branches else state)


def unpack_state(data: bytes) -> tuple[State, Path, int]:
    found: State | tuple[State, Path, int] = _decode_state(data)
    state, path, branches = found if isinstance(found, tuple) else (found, Path(), 0)
    if state.version < VERSION:
        state.version, state.policy = VERSION, upgraded_policy(state.policy)
        state.usage = msgspec.structs.replace(state.usage, max_context_tokens=state.policy.max_context_tokens)
    return state, path, branches


def entry_row(run: int, entry: Entry, at: float) -> Row:
    json = entry.json
    size = len(json) if json.isascii() else len(json.encode())
    content = (entry.pin or None, entry.key or None, encode((entry.facts, entry.place, entry.basis)), pack_text(json))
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
    facts, place, basis = _decode_facts(packed_facts)
    return Entry(
        sequence, unpack_text(body), facts, place, pin or "", key or "", basis, digest or b"", view or b"", at or 0
    )
