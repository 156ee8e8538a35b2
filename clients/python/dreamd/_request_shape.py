"""Reduces an object from a provider's SDK to what that provider takes back in a request."""

from typing import Any

# Added by an SDK's parsing and streaming helpers, or by the provider for the caller's eyes only.
_OUTPUT_ONLY = frozenset({"parsed", "parsed_arguments", "parsed_output", "created_by", "__json_buf"})
# The few fields that a request must have even when they are null, by the type of their block or item.
_REQUIRED_NULLS = {
    **dict.fromkeys(["char_location", "content_block_location", "page_location"], ("document_title",)),
    **dict.fromkeys(["search_result_location", "web_search_result_location"], ("title",)),
    "code_interpreter_call": ("code", "outputs"),
    "double_click": ("keys",),
    "image_generation_call": ("result",),
    "image_result": ("caption", "thumbnail_url"),
}


def request_shape(model: Any) -> dict[str, Any]:
    """One level of a pydantic model. Models inside it come here in turn; plain data, such as tool input, does not."""
    declared = type(model).model_fields if hasattr(type(model), "model_fields") else model.__fields__
    fields = {
        (name in declared and declared[name].alias) or name: value
        for name, value in model
        if value is not None and name not in _OUTPUT_ONLY
    }
    for name in _REQUIRED_NULLS.get(str(fields.get("type")), ()):
        fields.setdefault(name, None)
    match fields:
        case {"type": "message", "role": role, "content": content, "model": _}:  # Anthropic's whole reply
            return {"role": role, "content": content}
        case {"role": "assistant"} if "type" not in fields:  # a Chat message
            fields.pop("annotations", None)
            if not fields.get("tool_calls"):
                fields.pop("tool_calls", None)
        case {"id": id, "transcript": _, "expires_at": _}:  # Chat audio
            return {"id": id}
        case {"id": _, "function": _}:  # a Chat call, numbered if it was streamed
            fields.pop("index", None)
        case {"cited_text": _}:  # an Anthropic citation
            fields.pop("file_id", None)
    return fields
