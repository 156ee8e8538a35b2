"""dreamd for the OpenAI Agents SDK."""

from collections.abc import Mapping
from typing import Any, Unpack

from agents import FunctionTool, RunContextWrapper, SessionSettings, TResponseInputItem
from agents.run_config import CallModelData, ModelInputData

from ..._async import AsyncClient
from ..._context import Context
from ..._errors import InvalidInput, NotFound, OverBudget
from ..._recall import recall_tool
from ..._values import Policy
from .._budget import budget_beside
from ._history import History, merged

__all__ = ["DreamdSession"]

Wrapper = RunContextWrapper[Any] | None  # the runner passes one only if all four methods of a session take it


class DreamdSession:
    """A `Session` for one conversation. Give the run its `filter` too, or nothing holds the budget during a run."""

    session_settings: SessionSettings | None = None

    def __init__(
        self, client: AsyncClient, session_id: str, *, labels: Mapping[str, str] | None = None, **policy: Unpack[Policy]
    ) -> None:
        if not isinstance(client, AsyncClient):
            raise InvalidInput("DreamdSession needs a dreamd.AsyncClient, also for Runner.run_sync")
        self.session_id = session_id
        self._budget = policy.pop("max_context_tokens", None)  # the filter sets it, less the instructions
        self._session = client.session(session_id, format="openai_responses", labels=labels, **policy)
        self._history: History | None = None
        self._fresh: Context | None = None  # from the last write, which spares the filter a call
        tool = recall_tool("openai_responses")
        self.recall_tool = FunctionTool(
            name=tool["name"],
            description=tool["description"],
            params_json_schema=tool["parameters"],
            on_invoke_tool=lambda _, arguments: self._session.recall(arguments),
            strict_json_schema=False,
        )

    async def get_items(self, limit: int | None = None, *, wrapper: Wrapper = None) -> list[TResponseInputItem]:
        """The context. With a limit, the end of the log: the runner compares that with what it wrote."""
        if limit is not None:
            return await self._log_tail(limit)
        if wrapper is None:
            return (await self._session.context()).messages
        # A run begins. The one before is over, though it may have stopped on a tool and never answered.
        try:
            context = await self._session.append(task_state="finished")
        except OverBudget:
            if self._budget is None:
                raise
            context = await self._within(self._budget)  # it may have been raised since
        self._history, self._fresh = History.handed_out(context), context
        return list(context.messages)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        history, self._history, self._fresh = self._history, None, None
        try:
            self._fresh = await self._session.append(*items)
        except OverBudget:
            return  # they are stored; it is an error only if the model is called again
        if history and history.last_sequence + len(items) == self._fresh.last_sequence:
            self._history = history.followed_by(items)

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Rewinds by one item. Raises Conflict rather than drop what another writer has just added."""
        self._history = self._fresh = None
        try:
            context = await self._session.context()
            last, cursor = context.last_sequence, context.cursor
        except OverBudget:
            last, cursor = (await self._session.info()).last_sequence, ""
        if not last:
            return None
        (item,) = await self._log(last, last)
        await self._session.rewind(last - 1, cursor=cursor)
        return item

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        self._history = self._fresh = None
        await self._session.delete()

    async def filter(self, data: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig.call_model_input_filter`: puts the context in the place of the items that are stored.

        A list that is not this session's history stays as it is. An agent that runs as a tool inherits the filter
        but not the session, and what a handoff's filter has hidden must not come back.
        """
        items, instructions = data.model_data.input, data.model_data.instructions
        context, self._fresh = self._fresh or await self._session.context(), None
        history = self._history
        if not history or history.last_sequence != context.last_sequence:
            history = History.guessed(context)
        stored = history.length_in(items)
        if stored is None:
            return data.model_data
        self._history = History(items[:stored], context.last_sequence)

        budget = context.usage.max_context_tokens
        if self._budget is not None:
            budget = budget_beside(instructions, self._budget, "the system prompt")
            if context.last_sequence and budget != context.usage.max_context_tokens:
                context = await self._within(budget)
        unsaved = items[stored:]
        if (room := budget_beside(unsaved, budget, "the new input")) < context.usage.context_tokens:
            context = await self._session.context(max_tokens=room)
        return ModelInputData(merged(context, items[:stored], unsaved), instructions)

    async def _within(self, budget: int) -> Context:
        await self._session.update(max_context_tokens=budget)
        return await self._session.context()

    async def _log(self, first: int, last: int) -> list[TResponseInputItem]:
        items: list[Any] = [entry.message async for entry in self._session.log(first, last)]
        return items

    async def _log_tail(self, limit: int) -> list[TResponseInputItem]:
        try:
            last = (await self._session.info()).last_sequence
        except NotFound:
            return []
        return await self._log(max(1, last - limit + 1), last) if last and limit > 0 else []
