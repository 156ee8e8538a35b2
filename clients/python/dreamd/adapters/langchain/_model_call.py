"""One model call: its request, a shorter one if that is refused as too long, and its usage."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp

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
    def __init__(self, request: ModelRequest[Any], conversation: Conversation, history: list[AnyMessage]) -> None:
        self._original, self._conversation, self._history = request, conversation, history
        self._watcher = _OutputWatcher()
        self._prepare(conversation.sync(history))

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
    details = usage.get("input_token_details") or {}
    return ReportedUsage(
        input_tokens=usage["input_tokens"],
        output_tokens=usage["output_tokens"],
        cache_read_tokens=details.get("cache_read"),
        cache_write_tokens=details.get("cache_creation"),
    )
