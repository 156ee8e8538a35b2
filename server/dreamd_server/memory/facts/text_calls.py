"""Calls that an agent writes into its reply's text, where the harness has no tool calling."""

import re
from typing import NamedTuple

from dreamd_server.memory.facts.fact import Field

_CLOSING_TAG = re.compile(r"</(\w{1,40})>\s{0,80}\Z")
_ARGUMENT = re.compile(r"<(parameter=)?(\w{1,40})>")
_FUNCTION = re.compile(r"<function=(\w{1,40})>")
_THINKING = re.compile(r"</?thinking>")
_LISTED_CALLS = "Calling tools:\n"
_MOST_ARGUMENTS = 20


class TextCall(NamedTuple):
    prose: str  # what the reply says ahead of it
    tool: str
    arguments: list[Field]


def in_tags(reply: str) -> TextCall | None:
    """`<read_file><path>…</path></read_file>` or `<function=read_file>…</function>`, at the reply's end."""
    closing = _CLOSING_TAG.search(reply[-130:])
    if not closing or not ("_" in closing[1] or closing[1] == "function"):
        return None
    start = reply.rfind("<function=" if closing[1] == "function" else f"<{closing[1]}>")
    if start < 0:
        return None
    function = _FUNCTION.match(reply, start)
    arguments = _arguments(reply, reply.find(">", start) + 1)
    prose = _THINKING.sub("", reply[:start]).strip()
    return TextCall(prose, function[1] if function else closing[1], arguments) if arguments else None


def _arguments(reply: str, position: int) -> list[Field]:
    fields: list[Field] = []
    while len(fields) < _MOST_ARGUMENTS and (tag := _ARGUMENT.search(reply, position)):
        end = reply.find("</parameter>" if tag[1] else f"</{tag[2]}>", tag.end())
        if end < 0:
            break
        fields.append(Field("", tag[2], reply[tag.end() : end].strip()))
        position = end
    return fields


def answered(reply: str) -> TextCall:
    """The call in a reply that got a tool's output back: its last block of code, if it has no better mark."""
    if call := in_tags(reply):
        return call
    for opening, closing in (("<code>", "</code>"), ("```", "```")):
        ahead, found, _ = reply.rpartition(closing)
        prose, opened, code = ahead.rpartition(opening)
        if found and opened:
            language, _, lines = code.partition("\n") if opening == "```" else ("python", "", code)
            is_python = language.startswith("py")
            return TextCall(
                prose, "python" if is_python else "shell", [_field("code" if is_python else "command", lines)]
            )
    prose, found, calls = reply.partition(_LISTED_CALLS)
    return TextCall(prose, "tools", [_field("calls", calls)]) if found else TextCall(reply, "", [])


def _field(key: str, value: str) -> Field:
    return Field("", key, value.strip())
