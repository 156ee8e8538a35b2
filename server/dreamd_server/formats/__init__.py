"""Reads and writes each provider's messages. Nothing else knows their shapes."""

from dreamd_server.formats.anthropic import Anthropic
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json, dump, parse
from dreamd_server.formats.openai_chat import OpenAIChat
from dreamd_server.formats.openai_responses import OpenAIResponses
from dreamd_server.formats.parts import ForeignShape
from dreamd_server.formats.plain_text import plain_text
from dreamd_server.formats.reading import Call, Format, Placing, Reading, Result, Role
from dreamd_server.formats.request_shape import request_messages
from dreamd_server.formats.shapes import detect

__all__ = [
    "DIALECTS",
    "Call",
    "Dialect",
    "ForeignShape",
    "Format",
    "Json",
    "Placing",
    "Reading",
    "Result",
    "Role",
    "detect",
    "dump",
    "parse",
    "plain_text",
    "read",
    "request_messages",
]

DIALECTS: dict[Format, Dialect] = {
    dialect.format: dialect for dialect in (OpenAIChat(), OpenAIResponses(), Anthropic())
}


def read(format: Format, json: str) -> Reading:
    return DIALECTS[format].read(parse(json))
