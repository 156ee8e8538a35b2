"""Reads a recorded conversation: a JSON array, JSON Lines, or an object with `messages`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dreamd_server import formats
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Json, Role
from dreamd_server.formats.shapes import telltale

_SPACE = re.compile(r"\s*")
_SEPARATORS = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode

_Located = tuple[int, Any]  # a value, after the offset at which it starts


@dataclass(frozen=True)
class Recorded:
    message: Json
    role: Role
    line: int


@dataclass(frozen=True)
class Transcript:
    name: str
    format: Format
    messages: list[Recorded]


class _Flaw(Exception):
    def __init__(self, offset: int, cause: str) -> None:
        self.offset, self.cause = offset, cause


def load(path: Path) -> Transcript:
    """Raises InvalidInput, naming the file and the line. Each message is checked alone; their order is not."""
    try:
        return parse(path.read_bytes(), str(path))
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}") from None


def parse(data: bytes, name: str) -> Transcript:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{name}, line {line}: is not UTF-8 text; save it as UTF-8") from None
    try:
        return _transcript(text, name)
    except _Flaw as flaw:
        line = text.count("\n", 0, flaw.offset) + 1
        raise InvalidInput(f"{name}, line {line}: {flaw.cause}") from None


def _transcript(text: str, name: str) -> Transcript:
    system, messages = _unwrapped(text, list(_values(text, 0, _SPACE)))
    if not messages:
        raise _Flaw(0, "holds no messages")
    objects = [message for _, message in messages if isinstance(message, dict)]
    if objects and objects[0].get("type") == "dreamd.session":
        raise _Flaw(messages[0][0], "is an export, which dreamd reads from a file, and only as it was written")
    if objects and not system and _are_only_records(objects):
        cause = "is no transcript, and no log of Claude Code, Codex, pi or OpenCode as they write it"
        raise _Flaw(messages[0][0], f"{cause}: nothing in it has a `role`. A log cannot be read from a pipe")
    format = Format.ANTHROPIC if system and not any(map(telltale, objects)) else formats.detect(objects)

    recorded = [_recorded(format, "`system`", each, text.count("\n", 0, each[0]) + 1) for each in system]
    line, counted_to = 1, 0
    for number, located in enumerate(messages, 1):
        line, counted_to = line + text.count("\n", counted_to, located[0]), located[0]
        recorded.append(_recorded(format, f"message {number}", located, line))
    return Transcript(name, format, recorded)


def _are_only_records(objects: list[Json]) -> bool:
    """Anything with a `type` would pass for a Responses item of a kind that dreamd does not know yet."""
    return not any("role" in each or "call_id" in each for each in objects)


def _recorded(format: Format, label: str, located: _Located, line: int) -> Recorded:
    offset, message = located
    try:
        return Recorded(message, formats.read(format, formats.dump(message)).role, line)
    except formats.ForeignShape as error:
        raise _Flaw(offset, f"{label} {error}, but an earlier one is {format.name}") from None
    except InvalidInput as error:
        raise _Flaw(offset, f"{label} {error}") from None
    except RecursionError:
        raise _Flaw(offset, f"{label} is nested too deep") from None


def _unwrapped(text: str, values: list[_Located]) -> tuple[list[_Located], list[_Located]]:
    """The message for a top-level `system`, if there is one, and the other messages."""
    if not values:
        return [], []
    offset, first = values[0]
    is_wrapper = isinstance(first, dict) and "messages" in first and "role" not in first
    if not (is_wrapper or isinstance(first, list)):
        return [], values
    if len(values) > 1:
        raise _Flaw(values[1][0], "more follows the end of the conversation; give each conversation its own file")
    if not is_wrapper:
        return [], _children(text, offset)

    children = _children(text, offset)
    members = {key: value for (_, key), value in zip(children[::2], children[1::2], strict=True)}
    offset, messages = members["messages"]
    if not isinstance(messages, list):
        raise _Flaw(offset, "`messages` is not a list")
    system = [(members["system"][0], {"role": "system", "content": first["system"]})] if first.get("system") else []
    return system, _children(text, offset)


def _children(text: str, offset: int) -> list[_Located]:
    """The elements, or the keys and values in turn, of a container that is known to be valid JSON."""
    return list(_values(text, offset + 1, _SEPARATORS, until="]}"))


def _values(text: str, offset: int, gap: re.Pattern[str], until: str = "") -> Iterator[_Located]:
    while (skipped := gap.match(text, offset)) and (start := skipped.end()) < len(text) and text[start] not in until:
        try:
            value, offset = _decode_at(text, start)
        except json.JSONDecodeError as error:
            raise _Flaw(error.pos, f"is not valid JSON at column {error.colno}: {_cause(error)}") from None
        except RecursionError:
            raise _Flaw(start, "is nested too deep") from None
        except ValueError:
            raise _Flaw(start, "holds a number with too many digits") from None
        yield start, value


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 3]
    if before.endswith(",") and after.startswith(("]", "}")):
        return f"remove the comma before `{after[0]}`"
    if after.startswith(("//", "/*", "#", "```")):
        return "remove the comment or Markdown"
    return error.msg.removesuffix(" at").removesuffix(" starting") if after else "the file ends too soon"
