"""The `recall` tool, with which a model gets back anything that its memory or a shortened output points to."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ._errors import InvalidInput, NotFound
from ._messages import Json, decode, sendable
from ._steps import Caller, Steps
from ._values import FORMATS, Format
from .v1 import memory_pb2 as pb

NAME = "recall"
PAGE_CHARS = 8000
_EXCERPT_CHARS = 500
_LEAD_IN_CHARS = 200
_QUERY_CHARS = 1000
_HITS = 8
_MOST_NEIGHBOURS = 3
_LARGEST_NUMBER = 2**53

_DESCRIPTION = (
    "Gets back earlier messages of this conversation, including those that were summarised or shortened. "
    "Give `query` to search them all, or `sequence` to read message #N word for word. "
    "Give both to read a long message from where the query occurs in it."
)
_HOW = 'Call recall with {"query": "words, a path or an id"} to search, or {"sequence": N} to read message #N.'
_OPAQUE_KEYS = frozenset({"signature", "thought_signature", "encrypted_content", "encrypted_index", "base64"})
_OPAQUE_TYPES = ("base64", "redacted_thinking", "image_generation_call")
_PAYLOADS = ("data", "result")
_UNLABELLED_KEYS = frozenset({"content", "text", "output"})
DATA_URL = re.compile(r"data:[\w/+.=;-]{0,200};base64,")


def recall_tool(format: Format = "openai_chat") -> Any:
    """The tool's definition, for `tools=`. Answer its calls with `session.recall(arguments)`."""
    FORMATS.number(format)
    schema = {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words, a question, a path or an id. Plain text."},
            "sequence": {"type": "integer", "description": "The N of the message #N to read."},
            "offset": {"type": "integer", "description": "The character of a long message to read on from."},
            "neighbours": {
                "type": "integer",
                "description": f"How many messages to preview on each side: 0 to {_MOST_NEIGHBOURS}, 1 by default.",
            },
        },
        "additionalProperties": False,
    }
    named = {"name": NAME, "description": _DESCRIPTION}
    if format == "anthropic":
        return named | {"input_schema": schema}
    if format == "openai_responses":
        return {"type": "function", **named, "parameters": schema, "strict": False}
    return {"type": "function", "function": named | {"parameters": schema}}


def answer(caller: Caller, session_id: str, arguments: object) -> Steps[str]:
    """The model's mistakes get a text that helps it on. An outage is the application's to handle, so it raises."""
    try:
        fields = _fields(arguments)
        query = sendable(str(fields.get("query") or "").strip()[:_QUERY_CHARS])
        if sequence := _number(fields, "sequence"):
            offset, neighbours = _number(fields, "offset") or 0, _number(fields, "neighbours")
            reach = min(_MOST_NEIGHBOURS, (0 if offset else 1) if neighbours is None else neighbours)
            return sendable((yield from _read(caller, session_id, sequence, reach, offset, query)))
        if query:
            return (yield from _search(caller, session_id, query))
        return _HOW
    except InvalidInput as error:
        return f"Error: {error}. {_HOW}"
    except NotFound:
        return "This conversation has no earlier messages."


def _fields(arguments: object) -> Mapping[str, object]:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            raise InvalidInput("the arguments are not valid JSON") from None
    if not isinstance(arguments, Mapping):
        raise InvalidInput("the arguments are not a JSON object")
    return arguments


def _number(fields: Mapping[str, object], name: str) -> int | None:
    value = fields.get(name)
    if value is None or value == "":
        return None
    if isinstance(value, str) and (digits := re.fullmatch(r"#?([0-9]{1,15})", value.strip())):
        return int(digits[1])
    if (
        type(value) in (int, float)
        and isinstance(value, int | float)
        and 0 <= value < _LARGEST_NUMBER
        and not value % 1
    ):
        return int(value)
    raise InvalidInput(f"`{name}` must be one whole number, not below 0")


def _search(caller: Caller, session_id: str, query: str) -> Steps[str]:
    request = pb.SearchHistoryRequest(session_id=session_id, query=query, limit=2 * _HITS)
    found = (yield from caller.call("SearchHistory", request)).hits
    # The call that asks for this search is in the log too, and matches it perfectly.
    hits = [hit for hit in found if not (hit.role == "assistant" and f"{NAME} {{" in hit.snippet)][:_HITS]
    if not hits:
        return "No message matches. Try other words, or a part of a path or an id."
    lines = [f"#{hit.sequence} {hit.role}: {' '.join(hit.snippet.split())[:_EXCERPT_CHARS]}" for hit in hits]
    return "\n".join(["Best matches first. Give `sequence` to read one in full.", *lines])


def _read(caller: Caller, session_id: str, sequence: int, reach: int, offset: int, query: str) -> Steps[str]:
    request = pb.ListMessagesRequest(
        session_id=session_id, first_sequence=max(1, sequence - reach), last_sequence=sequence + reach
    )
    texts: dict[int, str] = {}
    while True:
        page = yield from caller.call("ListMessages", request)
        texts |= {message.sequence: "\n".join(_lines(decode(message))) for message in page.messages}
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    if sequence not in texts:
        return f"There is no message #{sequence}. {_HOW}"
    return "\n\n".join(
        _page(number, text, offset, query) if number == sequence else _preview(number, text)
        for number, text in texts.items()
    )


def _page(sequence: int, text: str, offset: int, query: str) -> str:
    if offset and offset >= len(text):
        return f"#{sequence} has only {len(text)} characters."
    note = ""
    if query and len(text) > PAGE_CHARS:
        if match := re.compile(re.escape(query), re.IGNORECASE).search(text, offset):
            offset = max(offset, match.start() - _LEAD_IN_CHARS)
        else:
            note = "; the query does not occur from here on"
    end = min(len(text), offset + PAGE_CHARS)
    if end - offset == len(text):
        return f"#{sequence}\n{text}"
    more = f'\n[Read on with {{"sequence": {sequence}, "offset": {end}}}]' if end < len(text) else ""
    return f"#{sequence} (characters {offset} to {end} of {len(text)}{note})\n{text[offset:end]}{more}"


def _preview(sequence: int, text: str) -> str:
    if len(text) <= _EXCERPT_CHARS:
        return f"#{sequence}\n{text}"
    return f"#{sequence} (the first {_EXCERPT_CHARS} of {len(text)} characters)\n{text[:_EXCERPT_CHARS]}"


def _lines(value: Any, key: str = "") -> Iterator[str]:
    """A message of any format as `key: value` lines, with its text unescaped and without media or signatures."""
    if isinstance(value, dict):
        block: Json = value
        is_opaque = block.get("type") in _OPAQUE_TYPES or key == "input_audio"
        for name, child in block.items():
            if name == "input" and not isinstance(child, str):
                yield f"input: {json.dumps(child, ensure_ascii=False)}"
            elif not (name in _OPAQUE_KEYS or (is_opaque and name in _PAYLOADS) or (name, child) == ("type", "text")):
                yield from _lines(child, name)
    elif isinstance(value, list):
        for child in value:
            yield from _lines(child, key)
    elif isinstance(value, str) and key in _UNLABELLED_KEYS:
        yield value
    elif isinstance(value, str) and DATA_URL.match(value):
        yield f"{key}: (media)"
    elif value is not None:
        yield f"{key}: {value}"
