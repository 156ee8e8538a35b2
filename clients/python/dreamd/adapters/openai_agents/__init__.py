"""dreamd for the OpenAI Agents SDK."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import Any, Unpack, cast

from agents import FunctionTool, RunConfig, RunContextWrapper, SessionSettings, TResponseInputItem
from agents.run_config import CallModelData, ModelInputData

from ..._async import AsyncClient
from ..._context import Context
from ..._errors import InvalidInput, NotFound, OverBudget
from ..._values import LogEntry, Policy, TaskState, recall_tool
from ...v1.memory_pb2 import ReportedUsage
from .._budget import budget_beside, estimate
from .._outage import NO_RECALL, OUTAGES, cut_off, log, probe, report
from ._backlog import Write, backlog_of
from ._history import History, Item, merged, records_an_unpin, result_sequences, with_outputs_of
from ._model_call import ModelCall
from ._retry import retrying

__all__ = ["DreamdSession"]

Wrapper = RunContextWrapper[Any] | None  # the runner passes one only if all four methods of a session take it

_NEEDS_THE_FILTER = (
    "max_context_tokens cannot be held without the session's filter. Give the run `session.run_config()`, "
    "or take `session.filter` before the run and call it from a filter of your own"
)
_NOT_THE_HISTORY = (
    "A model's input is not the history of session %r, as after a handoff's filter or in an agent that runs as a tool. "
    "It may pass the budget, since dreamd can shorten only the tool outputs that it has stored"
)


class DreamdSession:
    """A `Session` for one conversation. Give the run its `run_config()` too, which holds the limits during a run."""

    session_settings: SessionSettings | None = None

    def __init__(
        self,
        client: AsyncClient,
        session_id: str,
        *,
        labels: Mapping[str, str] | None = None,
        recall_labels: Mapping[str, str] | None = None,
        **policy: Unpack[Policy],
    ) -> None:
        if not isinstance(client, AsyncClient):
            raise InvalidInput("DreamdSession needs a dreamd.AsyncClient, also for Runner.run_sync")
        self.session_id, self._client, self._backlog = session_id, client, backlog_of(client)
        self._budget = policy.pop("max_context_tokens", None)  # the filter sets it, less the instructions
        self._session = client.session(session_id, format="openai_responses", labels=labels, **policy)
        self._reader = client.session(session_id)  # leaves it to the next write to report a vanished session
        self._history: History | None = None
        self._latest: Context | None = None  # what a run goes on with in an outage
        self._is_fresh = False  # it came from the last write, which spares the filter a call
        self._outputs: dict[str, int] = {}  # the sequences of the run's results, by call id
        self._is_filter_taken = type(self).filter is not DreamdSession.filter  # a subclass's is taken unseen
        self._has_warned = False
        self._unfiltered: tuple[Wrapper, int] = None, 0  # a run that has yet to call it, and its model calls so far
        self._run: Wrapper = None  # the latest that the runner has passed, since it passes none to the filter
        self._call: ModelCall | None = None  # the last that was made from the context, until its reply is stored
        self._config: RunConfig | None = None  # it may name the model
        self._recall_labels = dict(recall_labels or {})
        tool = recall_tool("openai_responses", across_sessions=bool(recall_labels))
        self.recall_tool = FunctionTool(
            name=tool["name"],
            description=tool["description"],
            params_json_schema=tool["parameters"],
            on_invoke_tool=self._recall,
            strict_json_schema=False,
        )

    async def get_items(self, limit: int | None = None, *, wrapper: Wrapper = None) -> list[TResponseInputItem]:
        """The context. With a limit, the end of the log: the runner compares that with what it wrote."""
        if wrapper and self._budget is not None and not self._is_filter_taken:
            raise InvalidInput(_NEEDS_THE_FILTER)
        begins_a_run = wrapper is not None and limit is None
        self._run = wrapper or self._run
        try:
            # The run before is over, though it may have stopped on a tool and never answered.
            await (self._write([], "finished", can_wait=bool(self._latest)) if begins_a_run else self.flush())
            if limit is not None:
                return await self._log_tail(limit)
            context, unsent = await self._context(begins_a_run), []
        except OUTAGES as error:
            context = self._go_on(error)
            unsent = self._backlog.items(self.session_id)
        if wrapper and begins_a_run:
            self._history, self._unfiltered = History.handed_out(context), (wrapper, wrapper.usage.requests)
            self._outputs, self._call = result_sequences(context.messages, context.sequences), None
        items = [*context.messages, *unsent]
        return items if limit is None else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        self._run = wrapper or self._run
        try:
            await self._write(list(items), usage=self._take_usage(items))
        except OUTAGES as error:
            report(self._client, error)
        run, requests = self._unfiltered
        if self._budget is not None and wrapper and wrapper is run and wrapper.usage.requests > requests:
            raise InvalidInput(_NEEDS_THE_FILTER)

    async def flush(self) -> None:
        """Stores what an outage has held back, and raises if it is not over. Every other method does this first."""
        if self._client in cut_off:
            await asyncio.to_thread(probe, self._client)
        while writes := self._backlog.writes.get(self.session_id):
            write, history, self._is_fresh = writes[0], self._history, False
            try:
                context = await self._backlog.send(write)
            except NotFound:
                self._history = self._latest = None
                self._session._steps.forget()  # the write may have been another object's
                raise
            self._history, self._latest, self._is_fresh = None, context, context is not None
            if context:
                first = context.last_sequence - len(write.items) + 1
                self._history = history and history.followed_by(write.items, first)
                self._outputs |= result_sequences(write.items, count(first))

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Rewinds by one item. Raises Conflict rather than take what another writer has just added."""
        await self.flush()
        self._history, self._latest, self._is_fresh = None, None, False
        try:
            context = await self._session.context()
            last, cursor = context.last_sequence, context.cursor
        except OverBudget:
            last, cursor = (await self._session.info()).last_sequence, ""
        unpinned = []
        for sequence in range(last, 0, -1):
            (entry,) = await self._log(sequence, sequence)
            if records_an_unpin(entry):
                unpinned.append(entry.pin)
                continue
            await self._session.rewind(sequence - 1, cursor=cursor)
            for name in unpinned:  # the rewind has brought them back
                await self._session.unpin(name)
            return cast(TResponseInputItem, entry.message)
        return None

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        await self._session.delete()
        self._history, self._latest, self._is_fresh = None, None, False
        self._backlog.writes.pop(self.session_id, None)

    def run_config(self, config: RunConfig | None = None) -> RunConfig:
        """A copy of `config` with the session's filter, and one retry of a model call that is refused as too long.

        A filter in `config` runs after the session's. Retry settings, there or on an agent, still decide other errors.
        """
        self._config = retrying(config or RunConfig(), self.filter, self._shorten)
        return self._config

    @property
    def filter(self) -> Callable[[CallModelData[Any]], Awaitable[ModelInputData]]:
        """For `RunConfig.call_model_input_filter`: puts the context in the place of the items that are stored."""
        self._is_filter_taken = True
        return self._filter

    async def _filter(self, data: CallModelData[Any]) -> ModelInputData:
        items, instructions = data.model_data.input, data.model_data.instructions
        self._unfiltered, is_served = (None, 0), True
        try:
            await self.flush()
            context = await self._context(is_for_a_run=True)
            self._is_fresh = False
            budget = context.usage.max_context_tokens
            stored = self._stored_in(items, context)
            # An agent that runs as a tool inherits the filter, and its instructions are not this session's.
            is_own = stored is not None or any(item.get("call_id") in self._outputs for item in items)
            if self._budget is not None and is_own:
                budget = budget_beside(instructions, self._budget, "the system prompt")
                if context.last_sequence and budget != context.usage.max_context_tokens:
                    context = await self._within(budget)
            room = budget_beside([] if stored is None else items[stored:], budget, "the new input")
            if room < context.usage.context_tokens:
                context = await self._session.context(max_tokens=room)
        except OUTAGES as error:
            context, is_served = self._go_on(error), False
            budget, stored = context.usage.max_context_tokens, self._stored_in(items, context)
        if stored is not None:
            self._call = ModelCall(data, context, len(items) - stored, self._run) if is_served else None
            return ModelInputData(merged(context, items[:stored], items[stored:]), instructions)
        # What a handoff's filter has hidden must not come back, so the list gets no memory.
        if estimate(items) > budget:
            items = with_outputs_of(context, items, self._outputs)
            if not self._has_warned:
                log.warning(_NOT_THE_HISTORY, self.session_id)
            self._has_warned = True
        return ModelInputData(items, instructions)

    async def _shorten(self, data: CallModelData[Any], error: Exception) -> bool:
        """Hands back the error of the call that was filtered from `data`. True if the context is now shorter."""
        if not (self._call and self._call.data is data) or self.session_id in self._backlog.writes:
            return False
        try:
            context = await self._session._shorter(error)
        except NotFound:
            self._history = self._latest = None
            raise
        except OUTAGES as outage:
            report(self._client, outage)
            return False
        if context:
            self._latest, self._is_fresh = context, True
        return context is not None

    def _take_usage(self, items: list[Item]) -> ReportedUsage | None:
        """A streamed run stores its question between the filter and the model call, so a write may come too early."""
        call = self._call
        if not (call and call.is_answered):
            return None
        self._call = None
        is_next = self.session_id not in self._backlog.writes
        return call.usage(items, self._config) if is_next and self._latest and call.was_sent(self._latest) else None

    def _stored_in(self, items: list[Item], context: Context) -> int | None:
        history = self._history
        if not history or history.last_sequence != context.last_sequence:
            history = History.guessed(context)
        if (stored := history.length_in(items)) is not None:
            self._history = History(items[:stored], context.last_sequence)
        return stored

    async def _write(
        self,
        items: list[Item],
        task_state: TaskState | None = None,
        can_wait: bool = True,
        usage: ReportedUsage | None = None,
    ) -> None:
        write = Write(self._session, items, task_state, self._latest, usage)
        self._backlog.add(write)
        try:
            await self.flush()
        except Exception as error:
            if not (can_wait and isinstance(error, OUTAGES)):
                self._backlog.settle(write)  # its caller hears that it was not stored
            raise

    async def _context(self, is_for_a_run: bool) -> Context:
        if is_for_a_run and self._is_fresh and self._latest:
            return self._latest
        try:
            context = self._latest = await self._session.context()
        except OverBudget:
            if self._budget is None or not is_for_a_run:
                raise
            context = await self._within(self._budget)  # it may have been raised since
        return context

    def _go_on(self, error: Exception) -> Context:
        if not self._latest:
            raise error
        report(self._client, error)
        return self._latest

    async def _recall(self, _: object, arguments: str) -> str:
        """Never raises NotFound, which would cost the run the results of the tools that were called beside it."""
        if self.session_id in self._backlog.writes:
            return NO_RECALL
        try:
            await self.flush()
            return await self._reader.recall(arguments, labels=self._recall_labels)
        except NotFound:
            return NO_RECALL
        except OUTAGES as error:
            report(self._client, error)
            return NO_RECALL

    async def _within(self, budget: int) -> Context:
        await self._session.update(max_context_tokens=budget)
        context = self._latest = await self._session.context()
        return context

    async def _log(self, first: int, last: int) -> list[LogEntry]:
        return [entry async for entry in self._session.log(first, last)]

    async def _log_tail(self, limit: int) -> list[TResponseInputItem]:
        """Without pins that have been removed, and the records of that."""
        try:
            info = await self._reader.info()
        except NotFound:
            return []
        items: list[Any] = []
        last = info.last_sequence
        while last > 0 and (lacking := limit - len(items)) > 0:
            entries = await self._log(max(1, last - lacking + 1), last)
            items[:0] = [e.message for e in entries if not e.pin or (e.pin in info.pins and not records_an_unpin(e))]
            last -= lacking
        return items
