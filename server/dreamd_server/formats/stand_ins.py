"""Messages with nothing but a remark, in the shape of one that is lost: its calls and results stay paired."""

from collections.abc import Sequence

from msgspec import Struct

from dreamd_server.formats import DIALECTS
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.reading import Format, Role

_TOOL = "unknown"


class Shape(Struct, frozen=True):
    role: Role
    has_text: bool
    calls: Sequence[tuple[str, str]]  # id and kind
    answers: Sequence[tuple[str, str]]  # the same, of the calls that it has results for
    opens_spans: Sequence[str]
    closes_spans: Sequence[str]


def stand_in(format: Format, shape: Shape, text: str) -> Json:
    dialect = DIALECTS[format]
    if shape.answers:
        message = dialect.fillers(shape.answers, text)[0]
        if shape.has_text and dialect.results_come_in_one_message:
            message["content"].append({"type": "text", "text": text})
        return message
    if shape.role is not Role.ASSISTANT:
        return dialect.text_message(Role.SYSTEM if shape.role is Role.SYSTEM else Role.USER, text)
    replies = {Format.OPENAI_CHAT: _chat_reply, Format.OPENAI_RESPONSES: _item, Format.ANTHROPIC: _anthropic_reply}
    return replies[format](shape, text)


def _chat_reply(shape: Shape, text: str) -> Json:
    message: Json = {"role": "assistant", "content": text}
    for id, kind in shape.calls:
        if kind == "function":  # the old kind, which is known by its name
            message["function_call"] = {"name": id, "arguments": "{}"}
        else:
            call = {"id": id, "type": "function", "function": {"name": _TOOL, "arguments": "{}"}}
            message.setdefault("tool_calls", []).append(call)
    return message


def _item(shape: Shape, text: str) -> Json:
    for id, kind in shape.calls:
        said = {"arguments": f'{{"remark":"{text}"}}'} if kind == "function_call" else {"input": text}
        return {"type": kind, "call_id": id, "name": _TOOL} | said
    for id in shape.opens_spans:
        return {"type": "program", "call_id": id, "code": text}
    for id in shape.closes_spans:
        return {"type": "program_output", "call_id": id, "result": text}
    return {"role": "assistant", "content": text} | ({} if shape.has_text else {"phase": "commentary"})


def _anthropic_reply(shape: Shape, text: str) -> Json:
    """Work of the provider's own matters only if it goes on in another message."""
    failed = {"type": "code_execution_tool_result_error", "error_code": "unavailable"}
    blocks: list[Json] = [
        {"type": "code_execution_tool_result", "tool_use_id": id, "content": failed}
        for id in shape.closes_spans
        if id not in shape.opens_spans
    ]
    blocks.append({"type": "text", "text": text})
    blocks += [
        {"type": "server_tool_use", "id": id, "name": "code_execution", "input": {}}
        for id in shape.opens_spans
        if id not in shape.closes_spans
    ]
    blocks += [
        {"type": "tool_use", "id": id, "name": _TOOL, "input": {}} | ({"toolset_name": toolset} if toolset else {})
        for id, toolset in shape.calls
    ]
    return {"role": "assistant", "content": blocks}
