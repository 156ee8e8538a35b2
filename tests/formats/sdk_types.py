"""Checks a message against the request types in the providers' own SDKs."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter

from dreamd_server.formats import Format


@cache
def _adapter(format):
    if format is Format.ANTHROPIC:
        from anthropic.types import MessageParam as Message
    elif format is Format.OPENAI_CHAT:
        from openai.types.chat import ChatCompletionMessageParam as Message
    else:
        from openai.types.responses import ResponseInputItemParam as Message
    return TypeAdapter(Message)


def _drained(value):
    """Pydantic checks an iterable's items only as they are taken."""
    if isinstance(value, dict):
        return {key: _drained(item) for key, item in value.items()}
    return [_drained(item) for item in value] if isinstance(value, list | Iterator) else value


def check(format, message):
    """It drops keys that the type lacks, so a message that comes back equal has none."""
    assert _drained(_adapter(format).validate_python(message)) == message
