"""Reduces what a provider or its SDK returned to the messages that the provider takes back in a request."""

from typing import Any

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.json_text import Json, dump, parse
from dreamd_server.formats.parts import ForeignShape, nested, objects
from dreamd_server.formats.reading import Format

# Added by an SDK's parsing and streaming helpers, or by the provider for the caller's eyes only.
_OUTPUT_ONLY = {"parsed", "parsed_arguments", "parsed_output", "created_by", "__json_buf"}
_WIRE_NAMES = {"async_": "async"}  # as Python's SDK must spell them
# Only these lead to more of the provider's own objects. Others, such as a tool's input, may hold the user's data.
_NESTING = {
    *("content", "tool_calls", "function", "citations", "annotations", "summary", "source", "caller"),
    *("action", "actions", "operation", "environment", "pending_safety_checks", "results", "output", "outputs"),
}
# The few fields that a request must have even when they are null, by the type of their block or item.
_REQUIRED_NULLS = {
    **dict.fromkeys(["char_location", "content_block_location", "page_location"], ("document_title",)),
    **dict.fromkeys(["search_result_location", "web_search_result_location"], ("title",)),
    "code_interpreter_call": ("code", "outputs"),
    "double_click": ("keys",),
    "image_generation_call": ("result",),
    "image_result": ("caption", "thumbnail_url"),
}

# A Go struct writes every field of every variant, with zeros for those that are unset. No provider leaves these empty.
_NEVER_EMPTY = ("type", "id", "call_id", "tool_use_id", "role", "name", "status", "phase")
# What such a struct keeps even when it is zero, by type. Of other types, it keeps nothing that is.
_MEANINGFUL_ZEROS = {
    kind: fields.split()
    for kinds, fields in {
        "text summary_text reasoning_text type": "text",
        "thinking": "thinking signature",
        "tool_use server_tool_use mcp_tool_use custom_tool_call": "input",
        "tool_result web_search_tool_result mcp_tool_result message": "content",
        "code_execution_result bash_code_execution_result": "content stdout stderr return_code",
        "encrypted_code_execution_result": "content stderr return_code",
        "text_editor_code_execution_view_result": "content",
        "text_editor_code_execution_create_result": "is_file_update",
        "tool_search_tool_search_result": "tool_references",
        "char_location": "cited_text document_index start_char_index end_char_index",
        "page_location": "cited_text document_index start_page_number end_page_number",
        "content_block_location": "cited_text document_index start_block_index end_block_index",
        "search_result_location": "cited_text search_result_index start_block_index end_block_index",
        "output_text": "text annotations",
        "url_citation container_file_citation": "start_index end_index title",
        "file_citation file_path": "index",
        "reasoning": "summary",
        "function_call mcp_call mcp_approval_request tool_search_call": "arguments",
        "function_call_output custom_tool_call_output": "output",
        "mcp_list_tools tool_search_output": "tools",
        "mcp_approval_response": "approve",
        "file_search_call": "queries",
        "computer_call": "pending_safety_checks",
        "click double_click move": "x y",
        "scroll": "x y scroll_x scroll_y",
        "exec": "env",
        "create_file update_file": "diff",
        "logs": "logs",
    }.items()
    for kind in kinds.split()
}


def request_messages(format: Format, json: str) -> list[str]:
    """For a whole response, its message or one item. Raises InvalidInput, worded to follow "message 3"."""
    given = parse(json)
    messages = [_request_shape(message) for message in _unwrapped(format, given)]
    return [json] if messages == [given] else [dump(message) for message in messages]


def _unwrapped(format: Format, given: Json) -> list[Json]:
    match given:
        case {"type": "message", "role": role, "content": content, "model": _}:  # Anthropic's
            return [{"role": role, "content": content or []}]
        case {"role": _}:
            return [given]
        case {"error": dict(error)} if given.get("type") in (None, "error") and not _is_zero(error):
            raise InvalidInput("is a provider's error, not a reply")
        case {"type": _}:
            return [given]
        case {"choices": _}:
            if format is not Format.OPENAI_CHAT:
                raise ForeignShape(Format.OPENAI_CHAT, "`choices`")
            if len(choices := objects(given, "choices")) != 1:
                raise InvalidInput(f"has {len(choices)} choices; give the message of the one that you use")
            return _unwrapped(format, choices[0])
        case {"delta": _}:
            raise InvalidInput("is a chunk of a stream; give the message that the chunks add up to")
        case {"message": _}:  # one choice
            return [nested(given, "message")]
        case {"output": _}:
            if format is not Format.OPENAI_RESPONSES:
                raise ForeignShape(Format.OPENAI_RESPONSES, "`output`")
            return objects(given, "output")
    return [given]


def _request_shape(message: Json) -> Json:
    shaped: Json = _reduced(message, is_struct=False)
    if shaped.get("role") != "assistant" or "type" in shaped:
        return shaped
    shaped.pop("annotations", None)
    shaped = _without_zeros(shaped, "refusal", "tool_calls", "function_call", "audio")
    if isinstance(audio := shaped.get("audio"), dict) and "id" in audio:
        shaped["audio"] = {"id": audio["id"]}
    if calls := objects(shaped, "tool_calls"):
        shaped["tool_calls"] = [_without_zeros(call, "function", "custom") for call in calls]
        for call in shaped["tool_calls"]:
            call.pop("index", None)  # of a call that was streamed
    return shaped


def _reduced(value: Any, is_struct: bool) -> Any:
    if isinstance(value, list):
        return [_reduced(item, is_struct) for item in value]
    if not isinstance(value, dict):
        return value
    if variants := [child for name, child in value.items() if name.startswith("Of") and name[2:3].isupper()]:
        # Go's field for each variant that is no object. If none is set, the object is the value.
        if chosen := [child for child in variants if child or child == []]:
            return _reduced(chosen[0], is_struct=True)
        value = {name: child for name, child in value.items() if not name.startswith("Of")}
        if _is_zero(value) and "" in variants:
            return ""
    kind = value["type"] if isinstance(value.get("type"), str) else ""
    is_chat_call = kind in ("function", "custom")  # some providers do leave its id empty
    is_struct = not is_chat_call and (is_struct or (bool(kind) and "" in map(value.get, _NEVER_EMPTY)))
    meaningful = _MEANINGFUL_ZEROS.get(kind, ())
    fields = {
        _WIRE_NAMES.get(name, name): _reduced(child, is_struct) if name in _NESTING else child
        for name, child in value.items()
        if child is not None
        and name not in _OUTPUT_ONLY
        and not (name == "file_id" and "cited_text" in value)
        and not (is_struct and kind and name not in meaningful and _is_zero(child))
    }
    return fields | {name: None for name in _REQUIRED_NULLS.get(kind, ()) if name not in fields}


def _without_zeros(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if not (name in names and _is_zero(value))}


def _is_zero(value: object) -> bool:
    return all(map(_is_zero, value.values())) if isinstance(value, dict) else not value
