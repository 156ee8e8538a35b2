"""Calls that an agent writes into its reply's text, where the harness has no tool calling."""

import re
from typing import NamedTuple

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Use
from dreamd_server.memory.facts.fact import Field
from dreamd_server.memory.facts.json_fields import fields_of, first_value

_CLOSING_TAG = re.compile(r"</(\w{1,40})>\s{0,80}\Z")
_ARGUMENT = re.compile(r"<(parameter=)?(\w{1,40})>")
_FUNCTION = re.compile(r"<function=(\w{1,40})>")
_THINKING = re.compile(r"</?thinking>")
_LISTED_CALLS = "Calling tools:\n"
_ACTION = re.compile(r"^Action: ([\w.-]{1,64})\nAction Input: (.*)\Z", re.M | re.S)
_LONGEST_DECLARATION = 4_000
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


def _declared(reply: str) -> TextCall | None:
    """ReAct's `Action:` lines, or JSON in `<tool_call>`. Nothing but a tool's output can follow these."""
    ending = reply[-_LONGEST_DECLARATION:]
    ahead = reply[: len(reply) - len(ending)]
    if action := _ACTION.search(ending):
        return TextCall(ahead + ending[: action.start()], action[1], fields_of(action[2]) or [_field("", action[2])])
    prose, tag, json = ending.rpartition("<tool_call>")
    fields = fields_of(json.strip().removesuffix("</tool_call>")) if tag else None
    if not (fields and first_value(fields, "name")):
        return None
    arguments = [field._replace(record=field.record - 1) for field in fields if field.record]
    return TextCall(ahead + prose, first_value(fields, "name"), arguments)


def is_answered_by(reply: str, message: str) -> bool:
    """Whether a user's message is the output of a call in this reply. A command that is only suggested is none."""
    if _declared(reply):
        return True
    opening = harnesses.OPENINGS[Use.OUTPUT].match(message)
    if not opening or opening[0].startswith("["):  # which names its tool, as no person would
        return bool(opening)
    return bool(in_tags(reply)) or _LISTED_CALLS in reply or reply.rstrip().endswith(("```", "</code>", "<end_code>"))


def answered(reply: str) -> TextCall:
    """The call in a reply that got a tool's output back: its last block of code, if it has no better mark."""
    if call := _declared(reply) or in_tags(reply):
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
