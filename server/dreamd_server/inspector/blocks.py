"""A message as blocks of text, in pieces that a page can hold. Media are named, and sent only as part of the JSON."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dreamd import NotFound
from dreamd._messages import typed_as_chat
from dreamd.v1 import memory_pb2 as pb
from dreamd_server import formats
from dreamd_server.formats import Format, Reading
from dreamd_server.inspector.sidecar import Json

JSON_BLOCK = -1
_PREVIEW_CHARS = 200
_FIRST_PIECE_CHARS = 3_000
_PIECE_CHARS = 100_000
_CHARS_BEFORE_A_MATCH = 200
_MOST_BLOCKS = 50


class Block(NamedTuple):
    title: str
    text: str


def row(message: pb.Message, format: int) -> Json:
    """One line of a list of messages."""
    reading = _reading(message, format)
    title, text = next(
        (block for block in _blocks(reading) if block.text.strip()), next(_blocks(reading), Block("", ""))
    )
    name = next((f"{call.name} " for call in reading.calls if not reading.text.strip()), "")
    return {
        "sequence": message.sequence,
        "role": reading.role.name.lower(),
        "tokens": message.tokens,
        "is_shortened": message.kind == pb.KIND_SHORTENED,
        "is_filler": message.kind == pb.KIND_FILLER,
        "preview": " ".join((name + text[: 2 * _PREVIEW_CHARS] or title).split())[:_PREVIEW_CHARS],
    }


def body(message: pb.Message, format: int, query: str) -> Json:
    """A piece of each block: its start, or else where it has the query."""
    blocks = list(_blocks(_reading(message, format)))
    wanted = re.compile(re.escape(query), re.IGNORECASE)

    def first_piece(block: Block) -> Json:
        match = wanted.search(block.text)
        start = max(match.start() - _CHARS_BEFORE_A_MATCH, 0) if match and len(block.text) > _FIRST_PIECE_CHARS else 0
        return _piece(block, start, _FIRST_PIECE_CHARS)

    return {
        "blocks": [first_piece(block) for block in blocks[:_MOST_BLOCKS]],
        "more_blocks": len(blocks[_MOST_BLOCKS:]),
    }


def piece(message: pb.Message, format: int, number: int, start: int) -> Json:
    if number == JSON_BLOCK:
        return _piece(Block("JSON", _json(message)), start, _PIECE_CHARS)
    blocks = list(_blocks(_reading(message, format)))
    if number not in range(len(blocks)):
        raise NotFound(f"the message has no block {number}")
    return _piece(blocks[number], start, _PIECE_CHARS)


def text_of(message: pb.Message, format: int) -> str:
    return _reading(message, format).text


def _piece(block: Block, start: int, size: int) -> Json:
    text, title = block.text[start : start + size], block.title[:_PREVIEW_CHARS]
    return {"title": title, "text": text, "start": start, "end": start + len(text), "length": len(block.text)}


def _json(message: pb.Message) -> str:
    return message.json or formats.dump(typed_as_chat(message))


def _reading(message: pb.Message, format: int) -> Reading:
    return formats.read(Format(format), _json(message))


def _blocks(reading: Reading) -> Iterator[Block]:
    yield from (Block("Error" if result.is_error else "Result", result.text) for result in reading.results)
    yield from (Block(reading.name, text) for text in reading.texts if text.strip())
    yield from (Block(f"Calls {call.name}", call.arguments) for call in reading.calls)
    if reading.attached:
        yield Block("Attached", reading.attached)
    if reading.thinking or reading.hidden_reasoning_chars or reading.has_unseen_reasoning:
        yield Block("Thinking" if reading.thinking else "Thinking that only the provider can read", reading.thinking)
    if media := len(reading.all_media):
        yield Block(f"{media} images or files" if media > 1 else "An image or a file", "\n".join(reading.file_names))
