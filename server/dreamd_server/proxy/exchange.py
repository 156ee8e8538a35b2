"""Runs one call's choices on threads, and gives up on a store that takes too long."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from dreamd_server import metrics
from dreamd_server.errors import Refusal
from dreamd_server.formats.refusals import too_large
from dreamd_server.formats.wire.values import Reply
from dreamd_server.proxy.calls import Attempt, Outcome
from dreamd_server.proxy.choosing import Choice
from dreamd_server.proxy.faults import note_fallback

T = TypeVar("T")

_TURN_SECONDS = 0.005  # about what a call takes. After that the next one starts, so a slow one holds up no other
_STORE_SECONDS = 2.0
_SECONDS_WHILE_IT_HANGS = 0.3
_BYTES_A_SECOND = 300_000  # of messages to count and store, on a slow and busy machine
_MOST_OVERDUE = 16  # then the store is left alone until some of them end


class Workers:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        # Calls take turns, because many threads at once spend a sixth of their time on passing the GIL around.
        self.turn = asyncio.Lock()
        self.overdue: set[Future[object]] = set()  # work that a call has stopped waiting for


class ProxiedExchange:
    def __init__(self, choice: Choice, workers: Workers) -> None:
        self._choice, self._workers = choice, workers

    async def first(self) -> Attempt:
        choice = self._choice
        if candidate := await self._with_store(choice.ask_the_store):
            return self._guarded(lambda: choice.first(candidate)) or Attempt(Outcome.FAILED_OPEN)
        return await self._without_store(choice.first_without_store) or Attempt(Outcome.FAILED_OPEN)

    async def after_refusal(self, status: int, error: bytes) -> Attempt | None:
        choice = self._choice
        refusal = too_large(error.decode(errors="replace"), status)
        if refusal:
            metrics.note_provider_refusal(refusal.excess, choice.tenant, choice.session_id)
        while remedy := self._guarded(partial(choice.next_remedy, refusal, error)):
            candidate = await self._with_store(partial(choice.ask_again, remedy, refusal))
            if attempt := await self._without_store(partial(choice.again, remedy, refusal, candidate)):
                return attempt
        if refusal:
            await self._with_store(choice.ask_to_undo)
        return None

    def accepted(self, reply: Reply | None) -> None:
        if self._guarded(self._choice.accepted) and len(self._workers.overdue) < _MOST_OVERDUE:
            self._workers.executor.submit(
                self._guarded, lambda: self._choice.note(reply or Reply([], None, is_whole=False))
            )

    async def _with_store(self, action: Callable[[], T]) -> T | None:
        """Runs the action; None after a fault or a timeout. Abandoned work goes on, so the store catches up."""
        overdue = self._workers.overdue
        if len(overdue) >= _MOST_OVERDUE:
            note_fallback("slow_store", self._choice.tenant)
            return None
        in_this_trace = copy_context().run
        work: Future[object] | None = None
        try:
            async with self._workers.turn:
                work = self._workers.executor.submit(lambda: in_this_trace(self._guarded, action))
                waiting = asyncio.wrap_future(work)
                await asyncio.wait([waiting], timeout=_TURN_SECONDS)
            if not work.done():
                await asyncio.wait([waiting], timeout=_SECONDS_WHILE_IT_HANGS if overdue else _STORE_SECONDS)
            if not work.done():
                await asyncio.wait([waiting], timeout=self._choice.bytes_to_store / _BYTES_A_SECOND)
        finally:  # also if the caller has hung up
            if work and not work.done() and not work.cancel():
                overdue.add(work)
                work.add_done_callback(overdue.discard)
        if work.done() and not work.cancelled():
            return work.result()  # type: ignore[return-value]
        note_fallback("slow_store", self._choice.tenant)
        return None

    async def _without_store(self, action: Callable[[], T]) -> T | None:
        """Runs the action on another pool of threads, since a store that hangs may have taken all of ours."""
        return await asyncio.to_thread(self._guarded, action)

    def _guarded(self, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except BaseException as error:  # a panic in a Rust library is no Exception
            note_fallback("store" if isinstance(error, Refusal) else "bug", self._choice.tenant, error)
            return None
