"""The lines of a log, as JSON objects and as the types that a reader expects."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec

from dreamd_server.formats import Json
from dreamd_server.formats.usage import MOST_TOKENS

Tokens = Annotated[int, msgspec.Meta(ge=0, lt=MOST_TOKENS)]
_LATEST = 1e11
_Shape = TypeVar("_Shape")


class Flaw(Exception):
    def __init__(self, where: str, cause: str) -> None:
        super().__init__(f"{where}: {cause}")


class Row(msgspec.Struct):
    where: str
    fields: Json

    @property
    def kind(self) -> str:
        return kind if isinstance(kind := self.fields.get("type"), str) else ""

    def shaped(self, shape: type[_Shape], value: object = ...) -> _Shape:
        """The whole row, or a value in it."""
        try:
            return msgspec.convert(self.fields if value is ... else value, shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Flaw(self.where, f"is not as that tool writes it: {str(error)[:200]}") from None


def decoded(data: bytes | str, where: str) -> Row:
    try:
        fields = _value(data)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise Flaw(where, f"is not valid JSON at {place}") from None
    except UnicodeError:
        raise Flaw(where, "is not UTF-8 text") from None
    except (ValueError, RecursionError):
        raise Flaw(where, "is nested too deep, or holds a number with too many digits") from None
    if not isinstance(fields, dict):
        raise Flaw(where, "is not a JSON object")
    return Row(where, fields)


def _value(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:  # it refuses half a surrogate pair, which agents write when they cut a text short
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig"))


def rows(lines: Iterable[bytes], remarks: list[str]) -> Iterator[Row]:
    """A last line that the tool had not finished writing is left out, with a remark."""
    cut: Flaw | None = None
    for number, raw in enumerate(lines, 1):
        if not (line := raw.removeprefix(BOM_UTF8).strip(b" \t\r\n\0")):  # a crash can leave a run of zeros
            continue
        if cut:
            raise cut
        try:
            yield decoded(line, where := f"line {number}")
        except Flaw as flaw:
            is_whole = raw.endswith(b"\n") and line.rstrip(b",").endswith(b"}")
            if is_whole or not line.startswith(b"{"):
                raise
            cut = flaw
    if cut:
        remarks.append(f"{where}: is cut off, and was left out")


def seconds(time: str | float | None) -> float:
    """Seconds since 1970, from ISO 8601 or from milliseconds. 0 if the value is no time."""
    try:
        if isinstance(time, str):
            moment = datetime.fromisoformat(time)
            time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
        return time / 1000 if time and 0 < time < _LATEST * 1000 else 0
    except (ValueError, OverflowError):
        return 0
