"""One chat completion through the OpenAI SDK, within a deadline and without retries: the compactor does those."""

import json
import os
import time
from typing import Any

import msgspec
import openai
from msgspec import Struct

from dreamd_server import metrics
from dreamd_server.errors import CannotStart
from dreamd_server.memory.protocol import Outage, Rejected
from dreamd_server.memory.summarizers import model_settings
from dreamd_server.memory.summarizers.failures import RefusedField, failure
from dreamd_server.settings import Settings

_CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_LARGEST_REPLY_BYTES = 4 << 20
_CLEAN_FINISHES = (None, "", "stop", "eos", "eos_token", "end_turn")


class _Message(Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: Any = None
    tool_calls: Any = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._extra = model_settings.extra_fields(settings)
        # Servers differ on the name of the output cap. One that is refused is not sent again.
        self._refused_caps = set(_CAP_FIELDS) if self._extra.keys() & _CAP_FIELDS else set()
        url = os.environ.get("OPENAI_BASE_URL")
        if url is not None and not url.startswith(("http://", "https://")):
            raise CannotStart("OPENAI_BASE_URL must start with http:// or https://")
        self._client = openai.OpenAI(
            api_key=model_settings.key(settings), max_retries=0, timeout=settings.model_timeout_seconds
        )

    def complete(self, instructions: str, request: str, cap: int) -> tuple[str, int]:
        """The text of a reply that finished cleanly, and the prompt tokens that the server reports, or 0."""
        field = next((field for field in _CAP_FIELDS if field not in self._refused_caps), None)
        try:
            body = self._post(instructions, request, self._extra | ({field: cap} if field else {}))
        except RefusedField as refused:
            if refused.field != field:
                raise
            self._refused_caps.add(refused.field)
            return self.complete(instructions, request, cap)
        completion = _parsed(body)
        usage = completion.usage or _Usage()
        read, written = max(0, usage.prompt_tokens or 0), max(0, usage.completion_tokens or 0)
        metrics.SUMMARIZER_TOKENS.labels(direction="input").inc(read)
        metrics.SUMMARIZER_TOKENS.labels(direction="output").inc(written)
        return _text(completion.choices[0]), read

    def _post(self, instructions: str, request: str, fields: dict[str, Any]) -> bytes:
        """Every error is raised without its cause, whose text may quote the prompt or the key."""
        seconds = self._settings.model_timeout_seconds
        deadline, body = time.monotonic() + seconds, bytearray()
        late = Outage("timeout", f"the model did not answer within {seconds:g} s (--model-timeout-seconds)")
        try:
            client = self._client.with_options(api_key=model_settings.key(self._settings))
            # Read piece by piece: the SDK's timeout is for each read, and some gateways send spaces to keep alive.
            with client.chat.completions.with_streaming_response.create(
                model=self._settings.model,
                messages=[{"role": "system", "content": instructions}, {"role": "user", "content": request}],
                extra_body=fields,
            ) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if time.monotonic() > deadline or len(body) > _LARGEST_REPLY_BYTES:
                        break
                else:
                    return bytes(body)
        except CannotStart as error:
            raise Outage("auth", str(error)) from None
        except openai.APIStatusError as error:
            raise failure(error.status_code, str(error.body), error.response.headers, fields) from None
        except Exception as error:  # while a body is read, the SDK lets its HTTP library's own errors through
            if "Timeout" in type(error).__name__:
                raise late from None
            cause = type(error.__cause__ or error).__name__
            raise Outage("connection", f"the connection to the model's server failed ({cause})") from None
        raise late if len(body) <= _LARGEST_REPLY_BYTES else Rejected("invalid_draft", "the reply is far too long")


def _parsed(body: bytes) -> _Completion:
    try:
        # The standard library, because a model can end on half a surrogate pair.
        completion = msgspec.convert(json.loads(body), _Completion)
    except (ValueError, RecursionError):
        completion = _Completion([])
    if not completion.choices:
        raise Outage("bad_response", "the model's server did not answer with a chat completion; check OPENAI_BASE_URL")
    return completion


def _text(choice: _Choice) -> str:
    message = choice.message
    if message.refusal or choice.finish_reason == "content_filter":
        raise Rejected("input_refused", "the model refused to write notes on this segment")
    if message.tool_calls:
        raise Rejected("invalid_draft", "the reply is a tool call")
    if choice.finish_reason not in _CLEAN_FINISHES:
        raise Rejected("invalid_draft", "the reply was cut off")
    content = message.content or ""
    text = content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content)
    if not text.strip():
        raise Rejected("invalid_draft", "the reply has no text")
    return text
