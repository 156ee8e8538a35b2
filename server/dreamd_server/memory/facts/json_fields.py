"""JSON of any shape as a flat list of keys and values."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice

from dreamd_server.memory.facts.fact import Field

_LARGEST_CHARS = 1_000_000  # beyond this it is read as plain text
_MOST_FIELDS = 5_000
_KEY = re.compile(r"[\w.-]{1,40}")
_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def fields_of(text: str) -> list[Field] | None:
    """The scalars of a JSON object or array, or of JSON Lines, outermost first. None for any other text."""
    if len(text) > _LARGEST_CHARS or not text[:100].lstrip().startswith(("{", "[")):
        return None
    with suppress(ValueError, RecursionError):
        return _flat(_decoder.decode(text))
    with suppress(ValueError, RecursionError):
        return _flat(_decoder.decode(f"[{','.join(text.strip().splitlines())}]"))
    return None


def fields_at(text: str, start: int) -> list[Field] | None:
    """Of the JSON value that starts there, whatever follows it."""
    with suppress(ValueError, RecursionError):
        return _flat(_decoder.raw_decode(text, start)[0])
    return None


def first_value(fields: list[Field], *keys: str) -> str:
    """Of the outermost object's keys, the first of these that has one."""
    return next((field.value for key in keys for field in fields if field.key == key and not field.record), "")


def longest_value(fields: list[Field]) -> str:
    return max((field.value for field in fields), key=len, default="")


def _flat(root: object) -> list[Field]:
    return list(islice(_scalars(root), _MOST_FIELDS))


def _scalars(root: object) -> Iterator[Field]:
    waiting = deque([("", "", root, 0)])
    records = count(0 if isinstance(root, dict) else 1)
    while waiting:
        parent, key, value, record = waiting.popleft()
        if isinstance(value, str):
            yield Field(parent, key, value, record)
        elif isinstance(value, dict):
            record = next(records)
            waiting.extend((key, name if _KEY.fullmatch(name) else "", item, record) for name, item in value.items())
        elif isinstance(value, list):
            waiting.extend((parent, key, item, record) for item in value)
        elif value is not None:
            yield Field(parent, key, "true" if value else "false", record)
