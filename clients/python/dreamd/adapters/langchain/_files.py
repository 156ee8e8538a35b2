"""Files in a provider's own blocks, which the sidecar would not know for files. Raw bytes stay in the graph."""

from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256
from typing import Any

from langchain_core.messages import AnyMessage

from ..._messages import Json

FILE = "attached_file"
_MOST_BYTES_TO_MEASURE = 16 * 1024 * 1024  # more than a context holds by default, and well within a message's limit
_LOST = {"type": "text", "text": "[An attachment that is no longer available.]"}
_FAMILIES = ("image", "audio", "video")


def bytes_in(block: object) -> bytes | None:
    if isinstance(block, dict):
        return next(filter(None, map(bytes_in, block.values())), None)
    return block if isinstance(block, bytes) else None


def file_part(block: Json, plain: Json, to_measure: Collection[int]) -> Json | None:
    """None unless it is such a file. `plain` is the block as JSON, and `to_measure` comes from `worth_measuring`."""
    part: Json = {"type": FILE, "block": plain}
    if not (data := bytes_in(block)):
        is_file = block.get("type") == "media" or (block.get("type") == "text-plain" and not block.get("text"))
        return part if is_file else None
    part |= _media_type(block) | {"digest": _digest(data), "bytes": len(data)}
    return part | {"to_measure": b64encode(data).decode()} if id(data) in to_measure else part


def worth_measuring(history: list[AnyMessage]) -> set[int]:
    """The ids of the newest raw files, as far as one request has room for them. The rest count by their size."""
    ids, room = set(), _MOST_BYTES_TO_MEASURE
    for _, data in _raw_files(reversed(history)):
        if len(data) <= room:
            ids.add(id(data))
            room -= len(data)
        else:
            ids.discard(id(data))  # each block that holds it would send it
    return ids


def has_raw_files(message: AnyMessage) -> bool:
    return any(_raw_files([message]))


def block_of(part: Json, history: list[AnyMessage]) -> Any:
    """The graph's own block for a part that wraps one."""
    if "digest" not in part:
        return part["block"]
    alike = ((block, data) for block, data in _raw_files(reversed(history)) if len(data) == part["bytes"])
    return next((block for block, data in alike if _digest(data) == part["digest"]), _LOST)


def _raw_files(messages: Iterable[AnyMessage]) -> Iterator[tuple[object, bytes]]:
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return ((block, data) for block in blocks if (data := bytes_in(block)))


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:20]


def _media_type(block: Json) -> Json:
    """For a block without a `mime_type`, as Bedrock's are."""
    match block:
        case {"document": {"format": "txt" | "md" | "csv" | "html"}}:
            return {"media_type": "text"}
    return next(({"media_type": family} for family in _FAMILIES if family in (block.get("type"), *block)), {})
