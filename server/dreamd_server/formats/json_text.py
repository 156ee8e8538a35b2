"""Messages to and from JSON text.

The standard library does it, because it alone takes both half a surrogate pair and integers of any size.
"""

import json
import math
from typing import Any, NoReturn

from dreamd_server import limits
from dreamd_server.errors import InvalidInput, OverLimit

Json = dict[str, Any]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _finite(digits: str) -> float:
    """Infinity could not be written back."""
    if math.isinf(number := float(digits)):
        raise ValueError("a number is out of range")
    return number


_decode = json.JSONDecoder(parse_float=_finite, parse_constant=_refuse_constant).decode
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_WORTH_COUNTING_CHARS = 65_536  # a longer text is mostly strings, and its few containers are quicker to walk
_TOO_DEEP = f"is nested deeper than the limit of {limits.JSON_DEPTH}"


def parse(text: str) -> Json:
    if len(text) > 2 * limits.JSON_VALUES:
        _check_values(text)
    try:
        value = _decode(text)
    except RecursionError:
        raise OverLimit(_TOO_DEEP) from None
    except ValueError as error:
        raise InvalidInput(f"is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidInput("is not a JSON object")
    if len(text) > _WORTH_COUNTING_CHARS or text.count("[") + text.count("{") > limits.JSON_DEPTH:
        _check_depth(value)
    return value


def _check_values(text: str) -> None:
    """A tiny value takes thirty times its size once parsed, so they are counted first: by commas and brackets."""
    if sum(map(text.count, ",[{")) > limits.JSON_VALUES:
        pieces = text.replace("\\\\", "").replace('\\"', "").split('"', 4 * limits.JSON_VALUES)
        if sum(map("".join(pieces[::2]).count, ",[{")) > limits.JSON_VALUES:  # outside strings
            raise OverLimit(f"has more JSON values than the limit of {limits.JSON_VALUES:,}")


def _check_depth(value: Json) -> None:
    level: list[Any] = [value]
    for _ in range(limits.JSON_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise OverLimit(_TOO_DEEP)


def dump(value: object) -> str:
    text = _encode(value)
    # Python's escape for a lone surrogate is also JSON's.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
