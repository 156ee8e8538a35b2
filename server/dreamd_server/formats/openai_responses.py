"""OpenAI Responses items. There are dozens of types, so most are read by their pattern."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256

from dreamd_server.errors import InvalidInput
from dreamd_server.formats import blank_image
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json, dump
from dreamd_server.formats.media import blank_screen
from dreamd_server.formats.parts import (
    Content,
    as_text,
    blocks_of,
    gather,
    objects,
    read_parts,
    role_of,
    string,
    type_of,
)
from dreamd_server.formats.reading import Call, Format, Placing, Reading, Result, Role

_STATE = {"compaction", "additional_tools", "configuration_update"}
_FROM_THE_RUNTIME = {"current_time_reminder", "reasoning_deadline", "compaction_trigger"}
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation")


def _read_message(item: Json) -> Reading:
    role = role_of(item)
    if item.get("content") is None:
        raise InvalidInput("needs a string or a list for `content`")
    content = read_parts(blocks_of(item))
    return Reading(
        role=role,
        texts=content.texts,
        attached="\n".join(content.attached),
        media=content.media,
        is_commentary=item.get("phase") == "commentary",
    )


def _read_reasoning(item: Json) -> Reading:
    texts = [as_text(part.get("text")) for part in objects(item, "summary") + objects(item, "content")]
    hidden = as_text(item.get("encrypted_content"))
    return Reading(
        role=Role.ASSISTANT,
        thinking="\n".join(texts),
        hidden_reasoning_chars=len(hidden),
        has_unseen_reasoning=not (hidden or item.get("content")),
        is_reasoning=True,
    )


def _read_generated_image(item: Json) -> Reading:
    prompt, stub = as_text(item.get("revised_prompt")), blank_image.text_in(item.get("result"))
    return Reading(role=Role.ASSISTANT, attached="\n".join(filter(None, (prompt, stub))), media=[] if stub else [item])


def _read_call(item: Json, kind: str) -> Reading:
    arguments = next((as_text(item[key]) for key in _ARGUMENT_KEYS if item.get(key)), "")
    call = Call(string(item, "call_id"), as_text(item.get("name")) or kind, arguments, kind)
    running = [call.id] if item.get("async") is True else []
    return Reading(role=Role.ASSISTANT, calls=[call], leaves_running=running)


def _loads_tools(item: Json) -> bool:
    return item.get("type") == "tool_search_output" and bool(item.get("tools"))


def _read_output(item: Json, kind: str) -> Reading:
    call_id = string(item, "id" if kind == "local_shell_call_output" and "call_id" not in item else "call_id")
    output = item.get("tools" if kind == "tool_search_output" else "output")
    content = Content([output]) if isinstance(output, str) else gather(output, Content())
    result = Result(call_id, content.all_text, content.media, item.get("status") == "failed", _loads_tools(item))
    return Reading(role=Role.TOOL, results=[result])


def _settings(update: Json, path: str = "") -> Iterator[str]:
    """Those that it sets, such as `.reasoning.effort`."""
    for key, value in update.items():
        if isinstance(value, dict) and not path:
            yield from _settings(value, f".{key}")
        elif path or (key not in ("type", "id") and value is not None):
            yield f"{path}.{key}"


def _read_state(item: Json, kind: str, reading: Reading) -> None:
    """Changes to the tools build on one another, so none supersedes an earlier one."""
    reading.role, reading.state_name, reading.keeps_its_place = Role.SYSTEM, kind, kind != "compaction"
    if kind == "compaction":
        reading.attached, reading.replaces_state = "", True
    elif kind == "configuration_update" and not item.get("tools"):
        reading.state_name += "." + sha256(dump(sorted(_settings(item))).encode()).hexdigest()[:16]
        reading.replaces_state = True


def _read_other(item: Json, kind: str) -> Reading:
    """Hosted tools and their approvals are all part of the model's reply."""
    unread = ("type", "id", "role", "encrypted_content")
    content = gather([value for key, value in item.items() if key not in unread], Content())
    reading = Reading(
        role=Role.ASSISTANT, attached=content.all_text, media=content.media, loads_tools=_loads_tools(item)
    )
    reading.sealed_chars = content.sealed_chars + len(as_text(item.get("encrypted_content")))
    reading.refers_to, reading.is_reference = as_text(item.get("approval_request_id")), kind == "item_reference"
    reading.is_approval = kind == "mcp_approval_response"
    if kind in _STATE:
        _read_state(item, kind, reading)
    elif kind == "mcp_approval_request":
        reading.leaves_running = [as_text(item.get("id"))]
    elif kind in _FROM_THE_RUNTIME or kind == "function_call_output":
        reading.role = Role.SYSTEM
    elif kind == "mcp_call":
        id, output = as_text(item.get("id")), item.get("error") or item.get("output")
        reading.hosted_calls = [Call(id, as_text(item.get("name")), as_text(item.get("arguments")))]
        if output is not None:
            reading.hosted_results = [Result(id, as_text(output), is_error=bool(item.get("error")))]
    elif kind == "program":
        reading.opens_spans = [string(item, "call_id")]
    elif kind == "program_output":
        reading.closes_spans = [string(item, "call_id")]
    else:
        reading.is_unknown = not (kind.endswith(("_call", "_output")) or kind.startswith("mcp_"))
    return reading


def _output_fields(kind: str, text: str) -> Json:
    """The fields that make an output item of this type say the text, as far as its shape allows."""
    match kind:
        case "computer_call_output":
            return {"output": blank_screen(text)}
        case "shell_call_output":
            return {"output": [{"stdout": text, "stderr": "", "outcome": {"type": "exit", "exit_code": 1}}]}
        case "tool_search_output":
            return {"tools": []}
    return {"output": text}


def _filler(call_id: str, call_kind: str, text: str) -> Json:
    kind = "tool_search_output" if call_kind == "tool_search_call" else f"{call_kind}_output"
    required: dict[str, Json] = {
        "apply_patch_call_output": {"status": "failed"},
        "local_shell_call_output": {"id": call_id},
        "clock_call_output": {"id": call_id},
        "tool_search_output": {"execution": "client"},
        "video_read_call_output": {"execution": "client", "status": "completed"},
    }
    return {"type": kind, "call_id": call_id} | required.get(kind, {}) | _output_fields(kind, text)


class OpenAIResponses(Dialect):
    format = Format.OPENAI_RESPONSES
    reply_is_several_items = True
    text_part_type = "input_text"

    def _read(self, message: Json) -> Reading:
        kind = type_of(message) or ("item_reference" if message.keys() - {"type"} == {"id"} else "message")
        if kind == "message":
            return _read_message(message)
        if kind == "reasoning":
            return _read_reasoning(message)
        if kind == "image_generation_call":
            return _read_generated_image(message)
        is_paired = message.get("call_id") is not None and message.get("execution") != "server"
        if kind in ("function_call", "custom_tool_call") or (is_paired and kind.endswith("_call")):
            return _read_call(message, kind)
        always_paired = kind in ("custom_tool_call_output", "local_shell_call_output") or (
            kind == "function_call_output" and not message.get("name")  # with a name it may stand alone
        )
        if always_paired or (is_paired and kind.endswith("_output") and kind != "program_output"):
            return _read_output(message, kind)
        return _read_other(message, kind)

    def fillers(self, calls: Sequence[tuple[str, str]], text: str) -> list[Json]:
        return [_filler(id, kind, text) for id, kind in calls]

    def tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    def without_reference(self, message: Json) -> Json | None:
        if message.get("type") == "mcp_approval_response":
            return None
        return {key: value for key, value in message.items() if key != "approval_request_id"}

    def placing(self, message: Json) -> Placing:
        return Placing.APART if message.get("type") == "configuration_update" else Placing.AS_TEXT

    def with_outputs(self, message: Json, outputs: Mapping[int, str]) -> Json:
        shortened = message | _output_fields(message["type"], outputs[0])
        match message:
            case {"type": "shell_call_output", "output": [*_, {"outcome": outcome}]}:
                shortened["output"][0]["outcome"] = outcome
        return shortened
