"""What a server itself says in an error, apart from the input that it may echo."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

# A message's first words, up to a colon, bracket or quotation mark, after which it may be quoting the prompt.
OPENING = r"(?:[\w .,()=/-]|(?<=\w)'(?=s )){0,160}"
_MOST_NESTING = 10
_MOST_MESSAGE_CHARS = 500
# What gateways put before a provider's own message.
_GATEWAY_PREFIX = re.compile(
    r"(?:litellm\.)?(?P<exception>\w{1,40}(?:Error|Exception))(?: \w{1,40}Error)?(?::| -) ?"
    r"|(?:Error code: )?\d{3}(?::| -) |/chat/completions: |json: |\{'error': (?:\{'message': )?['\"]"
)
# Pydantic's list of problems, printed into a message. The first one's place comes before any input.
_PRINTED_PROBLEM = re.compile(
    r"(?:\d+ validation errors?:\s*)?\[?\{'type': '(?P<type>\w+)', 'loc': \((?:'body', )?'(?P<field>\w+)'"
)


class ErrorBody(Struct):
    message: str = ""  # the innermost one, without gateways' prefixes; its later words may be an echo
    status: int = 0  # where the body gives an HTTP status of its own
    codes: set[str] = set()  # codes, types and reasons, in lower case
    fields: set[str] = set()  # the request fields that it blames
    retry_delay: str = ""  # in seconds


def read_error(body: object) -> ErrorBody:
    """From parsed JSON of any shape, or from text."""
    found = ErrorBody()
    _read(body, found, _MOST_NESTING)
    return found


def _read(value: object, found: ErrorBody, depth: int) -> None:
    if not depth:
        return
    if isinstance(value, str):
        _read_text(value.lstrip(), found, depth)
    elif isinstance(value, list):  # Gemini wraps its error in one, and pydantic lists its problems
        for item in value[:20]:
            _read(item, found, depth - 1)
    elif isinstance(value, dict):
        _read_labels(value, found)
        for key in ("message", "detail", "details", "error", "innererror", "metadata", "raw"):
            _read(value.get(key), found, depth - 1)


def _read_labels(error: dict[str, Any], found: ErrorBody) -> None:
    for key in ("code", "type", "error_type", "status", "reason"):
        if isinstance(label := error.get(key), str | int):
            found.codes.add(str(label).lower())
            if not found.status and re.fullmatch(r"[45][0-9][0-9]", str(label)):
                found.status = int(label)
    if "flagged_input" in error:  # OpenRouter's moderation has no code of its own
        found.codes.add("content_filter")
    match error.get("loc") or [error.get("param")]:
        case ["body", str(field), *_] | [str(field), *_]:
            found.fields.add(field.partition(".")[0])
    if isinstance(delay := error.get("retryDelay"), str):
        found.retry_delay = delay.removesuffix("s")


def _read_text(text: str, found: ErrorBody, depth: int) -> None:
    start = 0
    while start < _MOST_MESSAGE_CHARS and (prefix := _GATEWAY_PREFIX.match(text, start)):
        if prefix["exception"]:
            found.codes.add(prefix["exception"].lower())
        start = prefix.end()
    if text.startswith(("{", "["), start):  # a gateway passes on the provider's whole body
        with suppress(ValueError, RecursionError):
            _read(json.JSONDecoder().raw_decode(text, start)[0], found, depth - 1)
            return
    if problem := _PRINTED_PROBLEM.match(text, start):
        found.codes.add(problem["type"])
        found.fields.add(problem["field"])
    found.message = text[start : start + _MOST_MESSAGE_CHARS] or found.message
