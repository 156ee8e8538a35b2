"""A block of the index: which of a few hundred messages have each term, and how often. Part of the store's format.

Terms are stored as hashes under their session's salt, so a block holds no text, and says nothing once that is erased.
"""

from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from hashlib import blake2s
from itertools import accumulate

import msgspec
from msgspec import Struct

from dreamd_server.formats import Format
from dreamd_server.search import terms
from dreamd_server.search.document import document

MOST_MESSAGES = 255  # so that a message's offset in its block is one byte
_FULL_BYTES = 32 * 1024  # a smaller block is rewritten as messages come, which stores each hash only once


class Block(Struct, frozen=True, array_like=True, gc=False):
    hashes: bytes = b""  # 32 bits each, ascending
    counts: bytes = b""  # for each hash, how many messages have it
    postings: bytes = b""  # for each of those in turn, its offset and how often it has the term
    lengths: bytes = b""  # for each message, its length in terms, in 32 bits
    prompts: bytes = b""  # the offsets of system messages
    huge: bytes = b""  # the offsets of those whose terms are left out

    def postings_of(self, hashes: Sequence[int]) -> list[bytes]:
        known, found = memoryview(self.hashes).cast("I"), []
        for wanted in hashes:
            at = bisect_left(known, wanted)
            if at < len(known) and known[at] == wanted:
                start = 2 * sum(self.counts[:at])
                found.append(self.postings[start : start + 2 * self.counts[at]])
            else:
                found.append(b"")
        return found


unpack = msgspec.msgpack.Decoder(Block).decode


def hashed(term: str, salt: bytes) -> int:
    return int.from_bytes(blake2s(term.encode(), key=salt, digest_size=4).digest())


class _Growing:
    def __init__(self, block: Block) -> None:
        starts = accumulate((2 * count for count in block.counts), initial=0)
        self._postings = {
            hash: bytearray(block.postings[start : start + 2 * count])
            for hash, start, count in zip(array("I", block.hashes), starts, block.counts, strict=False)
        }
        self._lengths, self._prompts = array("I", block.lengths), bytearray(block.prompts)
        self._huge = bytearray(block.huge)
        self._posting_bytes = len(block.postings)

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def is_full(self) -> bool:
        return len(self) == MOST_MESSAGES or 5 * len(self._postings) + self._posting_bytes >= _FULL_BYTES

    def add(self, counts: Mapping[int, int], length: int, is_prompt: bool, is_huge: bool) -> None:
        offset, postings = len(self), self._postings
        for hash, count in counts.items():
            postings.setdefault(hash, bytearray()).extend((offset, min(count, terms.MOST_COUNTED)))
        self._posting_bytes += 2 * len(counts)
        self._lengths.append(length)
        if is_prompt:
            self._prompts.append(offset)
        if is_huge:
            self._huge.append(offset)

    def packed(self) -> bytes:
        hashes = sorted(self._postings)
        postings = [self._postings[hash] for hash in hashes]
        counts = bytes(len(each) // 2 for each in postings)
        about_messages = self._lengths.tobytes(), bytes(self._prompts), bytes(self._huge)
        return msgspec.msgpack.encode(Block(array("I", hashes).tobytes(), counts, b"".join(postings), *about_messages))


class Addition(Struct, frozen=True):
    """The next messages of a run."""

    format: Format
    salt: bytes
    last_block: bytes  # empty if the run has none
    first_sequence: int
    messages: list[tuple[str, bool]]  # the JSON of each, and whether it is a system message


def built(additions: Sequence[Addition]) -> list[list[tuple[int, int, bytes]]]:
    """For each addition, the blocks that are new or have grown, with their first and last sequences."""
    return [_built(addition) for addition in additions]


def _built(addition: Addition) -> list[tuple[int, int, bytes]]:
    block = _Growing(unpack(addition.last_block) if addition.last_block else Block())
    if block.is_full:
        block = _Growing(Block())
    done, hashes = [], dict[str, int]()
    last = addition.first_sequence + len(addition.messages) - 1
    for sequence, (json, is_prompt) in enumerate(addition.messages, addition.first_sequence):
        message = document(addition.format, json)
        counts, length = message.counted()
        hashes.update({term: hashed(term, addition.salt) for term in counts if term not in hashes})
        block.add({hashes[term]: count for term, count in counts.items()}, length, is_prompt, message.is_huge)
        if block.is_full or sequence == last:
            done.append((sequence - len(block) + 1, sequence, block.packed()))
            block, hashes = _Growing(Block()), {}
    return done
