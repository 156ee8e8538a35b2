"""How values become the bytes in a row. Part of the store's format."""

import threading

import msgspec
import zstandard

from dreamd_server.core.entry import Entry, Facts, Place
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.session import State
from dreamd_server.store.database import Row

_WORTH_COMPRESSING_BYTES = 1_024

encode = msgspec.msgpack.Encoder().encode
decode_state = msgspec.msgpack.Decoder(State).decode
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


def pack_memory(memory: Memory) -> bytes:
    return compress(encode(memory))


def unpack_memory(data: bytes) -> Memory:
    return _decode_memory(decompress(data))


def entry_row(session_key: int, entry: Entry) -> Row:
    json = entry.json
    size = len(json) if json.isascii() else len(json.encode())
    facts = encode((entry.facts, entry.place, entry.basis))
    return (session_key, entry.sequence, size, entry.pin or None, entry.key or None, facts, pack_text(json))


def row_entry(row: Row) -> Entry:
    sequence, pin, key, packed_facts, body = row
    facts, place, basis = _decode_facts(packed_facts)
    return Entry(sequence, unpack_text(body), facts, place, pin or "", key or "", basis)
