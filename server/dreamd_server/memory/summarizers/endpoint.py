"""One chat completion: the fields that its request has, and the text or the failure that its reply holds."""

import json
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Struct

from dreamd_server import metrics
from dreamd_server.memory.protocol import Outage, Rejected
from dreamd_server.memory.summarizers import model_settings
from dreamd_server.memory.summarizers.exchange import LARGEST_BODY_BYTES, Exchange, Reply
from dreamd_server.memory.summarizers.failures import RefusedField, TooLong, failure
from dreamd_server.settings import Settings

_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_CLEAN_FINISHES = ("", "stop", "eos", "eos_token", "end_turn")
_FILTERED_FINISHES = ("content_filter", "refusal", "safety", "recitation", "prohibited_content", "blocklist", "spii")


class _Message(Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: Any = None
    tool_calls: Any = None


class _Choice(Struct):
    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self._extra = model_settings.extra_fields(settings)
        # Servers differ on the name of the output cap. One that is refused is not sent again.
        self._refused_caps = set(_CAP_FIELDS) if self._extra.keys() & _CAP_FIELDS else set()
        self._exchange = Exchange(settings)

    def complete(self, instructions: str, request: str, cap: int) -> tuple[str, int]:
        """The text of a reply that finished cleanly, and the prompt tokens that the server reports, or 0."""
        field = next((field for field in _CAP_FIELDS if field not in self._refused_caps), None)
        fields = self._extra | ({field: cap} if field else {})
        try:
            completion = _completion(self._exchange.post(instructions, request, fields), fields)
        except RefusedField as refused:
            if refused.field != field:
                raise
            self._refused_caps.add(refused.field)
            return self.complete(instructions, request, cap)
        usage = completion.usage or _Usage()
        read, written = max(0, usage.prompt_tokens or 0), max(0, usage.completion_tokens or 0)
        metrics.SUMMARIZER_TOKENS.labels(direction="input").inc(read)
        metrics.SUMMARIZER_TOKENS.labels(direction="output").inc(written)
        return _text(completion.choices[0]), read


def _completion(reply: Reply, fields: Collection[str]) -> _Completion:
    body = _json_or_text(reply.body)
    if reply.status >= 300:
        raise failure(reply.status, body, reply.headers, fields)
    if error := _error_in(body):
        raise failure(reply.status, error, reply.headers, fields)
    if len(reply.body) > LARGEST_BODY_BYTES:
        raise Rejected("invalid_draft", "the reply is far too long")
    try:
        completion = msgspec.convert(body, _Completion)
    except ValueError:
        completion = _Completion([])
    if not completion.choices:
        raise Outage("bad_response", "the model's server did not answer with a chat completion; check OPENAI_BASE_URL")
    return completion


def _json_or_text(body: bytes) -> object:
    try:
        return json.loads(body)  # the standard library, because a model can end on half a surrogate pair
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def _error_in(body: object) -> object:
    """The error in a reply whose status says that all is well, or None."""
    match body:
        case {"error": error} | [{"error": error}, *_] if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
    return None


def _text(choice: _Choice) -> str:
    message = choice.message or _Message()
    finish = (choice.finish_reason or "").partition(":")[0].lower()  # Gemini: "content_filter: RECITATION"
    if message.refusal or finish in _FILTERED_FINISHES:
        raise Rejected("input_refused", "the model refused to write notes on this segment")
    if finish == "error":
        raise Outage("server_error", "the model's server failed while it wrote the reply")
    if finish == "model_context_window_exceeded":
        raise TooLong("the prompt left the model no room for its reply")
    if message.tool_calls:
        raise Rejected("invalid_draft", "the reply is a tool call")
    if finish not in _CLEAN_FINISHES:
        raise Rejected("invalid_draft", "the reply was cut off")
    content = message.content or ""
    text = content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content)
    if not text.strip():
        raise Rejected("invalid_draft", "the reply has no text")
    return text
