"""Passes on what a provider said about a model call: its usage, or its error. The sidecar interprets both."""

import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ._errors import InvalidInput
from ._messages import dump, sendable
from .v1 import memory_pb2 as pb

_MOST_TOKENS = 2**63 - 1  # what the wire holds
_MOST_BODY_BYTES = 6_000
_CLIPS = ((2_000, 20), (400, 1))  # the most characters of a string and items of a list: at first, and if need be
_MOST_FIELDS = 30
_MOST_NESTING = 6


def usage_message(usage: object) -> pb.ReportedUsage | None:
    """From a response, its usage as an object or a dict, or the number of input tokens. Either may have a `model`."""
    if usage is None or isinstance(usage, pb.ReportedUsage):
        return usage
    if type(usage) is int and 0 <= usage <= _MOST_TOKENS:
        return pb.ReportedUsage(input_tokens=usage)
    if isinstance(usage, Mapping) or hasattr(usage, "model_dump"):
        figures, model = _member(usage, "usage", usage), _member(usage, "model", "")
        if figures is None:
            return None
        name = sendable(model) if isinstance(model, str) else ""
        return pb.ReportedUsage(json=dump(figures, "reported_usage")[0], model=name)
    given = usage if isinstance(usage, int | float) else f"a {type(usage).__name__}"
    raise InvalidInput(f"reported_usage is {given}, but must be a response's usage or a count of input tokens")


def _member(holder: object, name: str, default: object) -> object:
    return holder.get(name, default) if isinstance(holder, Mapping) else getattr(holder, name, default)


def error_text(error: object) -> str:
    """The HTTP status, if there is one, and the body. An error may echo the whole prompt, so it is clipped."""
    response = getattr(error, "response", error)
    statuses = (getattr(holder, name, None) for holder in (error, response) for name in ("status_code", "status"))
    status = next((f"{status}: " for status in statuses if isinstance(status, int)), "")
    body = _body_of(error, response)
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    text = sendable(body[:_MOST_BODY_BYTES]) if isinstance(body, str) else _json_within_the_limit(body)
    return status + text.encode()[:_MOST_BODY_BYTES].decode(errors="ignore")


def _body_of(error: Any, response: Any) -> object:
    if body := getattr(error, "body", None):
        return body
    with suppress(AttributeError, RuntimeError):  # the latter from a streamed response that was not read
        if isinstance(text := response.text, str) and text:
            return text
    if isinstance(error, str | bytes | Mapping | list):
        return error
    return error.model_dump() if hasattr(error, "model_dump") else str(error)


def _json_within_the_limit(body: object) -> str:
    """Each part is clipped by itself, so that the whole stays JSON and an echo does not push the message out."""
    for chars, items in _CLIPS:
        text = sendable(json.dumps(_clipped(body, chars, items, _MOST_NESTING), ensure_ascii=False))
        if len(text.encode()) <= _MOST_BODY_BYTES:
            break
    return text


def _clipped(value: object, chars: int, items: int, depth: int) -> object:
    if isinstance(value, Mapping):
        members = islice(value.items(), _MOST_FIELDS if depth else 0)
        return {str(name): _clipped(member, chars, items, depth - 1) for name, member in members}
    if isinstance(value, list):
        return [_clipped(item, chars, items, depth - 1) for item in value[: items if depth else 0]]
    return value if value is None or isinstance(value, int) else str(value)[:chars]
