"""Finds one model call's usage among the totals of its run, which is all that the runner shows a session."""

from typing import Any

from agents import RunConfig, RunContextWrapper, Usage
from agents.models import get_default_model
from agents.run_config import CallModelData

from ..._context import Context
from ...v1.memory_pb2 import ReportedUsage
from ._history import Item


class ModelCall:
    """A call whose input is a context, followed by so many items that were not stored yet."""

    def __init__(
        self, data: CallModelData[Any], context: Context, unsaved: int, run: RunContextWrapper[Any] | None
    ) -> None:
        self.data, self._context, self._unsaved = data, context, unsaved
        self._totals = run.usage if run else Usage()
        self._earlier_requests, self._earlier_entries = self._totals.requests, len(self._totals.request_usage_entries)

    @property
    def is_answered(self) -> bool:
        return self._totals.requests > self._earlier_requests

    def was_sent(self, context: Context) -> bool:
        """Whether that context is this call's input. Storing the unsaved items may have changed what is before them."""
        own = self._context
        if not self._unsaved:
            return context.cursor == own.cursor
        return context.last_sequence == own.last_sequence + self._unsaved and (
            context.tokens[: -self._unsaved] == own.tokens
        )

    def usage(self, reply: list[Item], config: RunConfig | None) -> ReportedUsage | None:
        """Failed attempts come first, with empty entries. Agents that ran as this call's tools come after it."""
        entries = self._totals.request_usage_entries[self._earlier_entries :]
        if len(entries) != self._totals.requests - self._earlier_requests:  # a call without usage leaves no entry
            return None
        entry = next((entry for entry in entries if entry.input_tokens), None)
        if not entry or any(map(_is_hosted_call, reply)):
            return None
        return ReportedUsage(
            input_tokens=entry.input_tokens,
            output_tokens=entry.output_tokens,
            cache_read_tokens=entry.input_tokens_details.cached_tokens,
            cache_write_tokens=entry.input_tokens_details.cache_write_tokens,
            model=self._model_name(config),
        )

    def _model_name(self, config: RunConfig | None) -> str:
        """Without the run's config, an agent that names no model may have been given any."""
        model = (config and config.model) or self.data.agent.model or (config and get_default_model())
        name = getattr(model, "model", model)
        return name if isinstance(name, str) else ""


def _is_hosted_call(item: Item) -> bool:
    """With a tool that the provider runs itself, the usage sums several passes over the context."""
    return str(item.get("type")).endswith("_call") and not item.get("call_id")
