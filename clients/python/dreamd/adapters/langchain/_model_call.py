"""One model call: its request, a shorter one if that is refused as too long, and its usage."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

from ..._reports import usage_message
from ...v1.memory_pb2 import ReportedUsage
from ._conversation import Conversation
from ._prompt import Line, Prompt


class _OutputWatcher(BaseCallbackHandler):
    """Notices whether a model has streamed anything, which a second call would repeat."""

    run_inline = True
    has_output = False

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if token or getattr(message, "tool_call_chunks", None) or _has_reasoning(message):
            self.has_output = True

    def on_stream_event(self, event: Any, **_: Any) -> None:
        if str(event.get("event")).startswith("content-block"):
            self.has_output = True


def _has_reasoning(message: object) -> bool:
    return bool(getattr(message, "additional_kwargs", {}).get("reasoning_content"))


_watcher: ContextVar[_OutputWatcher | None] = ContextVar("dreamd_output_watcher", default=None)
register_configure_hook(_watcher, inheritable=True)


class ModelCall:
    def __init__(self, request: ModelRequest[Any], conversation: Conversation) -> None:
        keyed = conversation.keyed(request.messages)
        self._original, self._conversation, self._history = request, conversation, keyed.history
        self._watcher = _OutputWatcher()
        self._prepare(conversation.sync(keyed))

    def _prepare(self, lines: list[Line]) -> None:
        self._lines = lines
        self._prompt = Prompt(self._original, self._conversation.session.id, len(self._history), lines)
        self.request = self._original.override(messages=self._prompt.messages)

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = _watcher.set(self._watcher)
        try:
            yield
        finally:
            _watcher.reset(token)

    def shorten(self, error: Exception) -> bool:
        """Hands the error back. True if `request` is now shorter, and may be sent in the place of the refused one."""
        if isinstance(error, GraphBubbleUp):  # an interrupt, not a failure
            return False
        lines = self._conversation.shorter(self._lines, self._history, error)
        if lines is None or self._watcher.has_output:
            return False
        self._prepare(lines)
        return True

    def answered(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        if response.result and isinstance(reply := response.result[0], AIMessage):
            self._conversation.note_usage(self._lines, _usage_of(reply))
        return self._prompt.stamped(response)


def _usage_of(reply: AIMessage) -> ReportedUsage | None:
    """None if the provider ran tools of its own: its figure then sums several passes over the context."""
    if not (usage := reply.usage_metadata):
        return None
    if isinstance(reply.content, list) and any(block["type"] == "server_tool_call" for block in reply.content_blocks):
        return None
    details: Mapping[str, Any] = usage.get("input_token_details") or {}

    def total_of(suffix: str) -> int:
        """OpenAI's service tiers put their name in front, as in `flex_cache_read`."""
        return sum(count or 0 for name, count in details.items() if name.endswith(suffix))

    # Where Anthropic's writes are given by lifetime, `cache_creation` may be their sum or 0.
    brief, long_lived = total_of("ephemeral_5m_input_tokens"), total_of("ephemeral_1h_input_tokens")
    read, written = total_of("cache_read"), max(total_of("cache_creation"), brief + long_lived)
    # In Anthropic's shape, which alone can tell the lifetime.
    return usage_message(
        {
            "model": reply.response_metadata.get("model_name") or reply.response_metadata.get("model"),
            "input_tokens": usage["input_tokens"] - read - written,
            "output_tokens": usage["output_tokens"],
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": long_lived},
        }
    )
