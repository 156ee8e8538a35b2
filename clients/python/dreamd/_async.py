"""Carries out steps on an asyncio channel."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from ._base import MOST_AT_ONCE, BaseClient, BaseSession
from ._errors import error_of
from ._session import SessionSteps
from ._steps import Call, Emit, Items, Steps
from ._store import StoreSteps
from ._streamed import drain

P = ParamSpec("P")
T = TypeVar("T")


def _returning(
    steps_of: Callable[Concatenate[Any, P], Steps[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(steps_of)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps, client = steps_of(self._steps, *args, **kwargs), self._client
        error: BaseException
        try:
            call = next(steps)
            while True:
                try:
                    response = await client._call(call)
                except grpc.RpcError as failure:
                    error = error_of(failure, client.address)
                except asyncio.CancelledError as cancellation:
                    error = cancellation
                else:
                    call = steps.send(response)
                    continue
                call = steps.throw(error)
        except StopIteration as stop:
            result: T = stop.value
            return result

    return method


def _draining(
    append: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Steps cannot await, so a stream helper among the messages is read to its end before them."""

    @wraps(append)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        for message in args:
            if type(message) is not dict:
                await drain(message)
        return await append(self, *args, **kwargs)

    return method


def _iterating(
    steps_of: Callable[Concatenate[Any, P], Items[T]],
) -> Callable[Concatenate[Any, P], AsyncGenerator[T, None]]:
    @wraps(steps_of)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T, None]:
        steps, client = steps_of(self._steps, *args, **kwargs), self._client
        response = error = None
        while True:
            try:
                step = steps.throw(error) if error else steps.send(response)
            except StopIteration:
                return
            response = error = None
            try:
                if isinstance(step, Emit):
                    for item in step.items:
                        yield item
                elif isinstance(step, Call):
                    response = await client._call(step)
                else:
                    stream = client._start(step, None, await client._ready(step.pause))
                    try:
                        async for part in stream:
                            for item in step.items_of(part):
                                yield item
                    finally:
                        stream.cancel()
            except grpc.RpcError as failure:
                error = error_of(failure, client.address)

    return method


class AsyncSession(BaseSession):
    """One conversation. Tasks may share it."""

    append = _draining(_returning(SessionSteps.append))
    pin = _returning(SessionSteps.pin)
    unpin = _returning(SessionSteps.unpin)
    note = _returning(SessionSteps.note)
    sync = _returning(SessionSteps.sync)
    context = _returning(SessionSteps.context)
    shorten = _returning(SessionSteps.shorten)
    _shorter = _returning(SessionSteps.shorter)
    rewind = _returning(SessionSteps.rewind)
    update = _returning(SessionSteps.update)
    _fork = _returning(SessionSteps.fork)
    redact = _returning(SessionSteps.redact)
    delete = _returning(SessionSteps.delete)
    compact = _returning(SessionSteps.compact)
    info = _returning(SessionSteps.info)
    search = _returning(SessionSteps.search)
    recall = _returning(SessionSteps.recall)
    log = _iterating(SessionSteps.log)
    branches = _iterating(SessionSteps.branches)
    checkpoints = _iterating(SessionSteps.checkpoints)
    calls = _iterating(SessionSteps.calls)
    context_at = _returning(SessionSteps.context_at)
    watch = _iterating(SessionSteps.watch)
    export_lines = _iterating(SessionSteps.export_lines)

    async def fork(self, new_id: str, *, last_sequence: int | None = None) -> Self:
        """A new session with this one's settings, and its log up to `last_sequence`. They share nothing afterwards."""
        return type(self)(self._client, new_id, await self._fork(new_id, last_sequence))


class AsyncClient(BaseClient[AsyncSession]):
    """A connection to a sidecar, for asyncio. It may be made before the event loop, and may outlive it."""

    _session_type = AsyncSession
    _before_closing: Callable[[], Awaitable[None]] | None = None

    sessions = _iterating(StoreSteps.sessions)
    search = _returning(StoreSteps.search)
    redact = _returning(StoreSteps.redact)
    delete = _returning(StoreSteps.delete)
    import_lines = _returning(StoreSteps.import_lines)
    rpc = _returning(StoreSteps.rpc)

    async def _call(self, step: Call) -> Any:
        loop = await self._ready(step.pause)
        if not (step.timeout and step.takes_a_turn):
            return await self._start(step, step.timeout, loop)
        time_left = partial(self._time_left, time.monotonic(), step.timeout)
        turns, has_turn = self._turns[loop], False
        while not has_turn:
            with suppress(TimeoutError):
                async with asyncio.timeout(time_left() if turns.locked() else None):
                    has_turn = await turns.acquire()
        try:
            deadline, appends = time.monotonic() + time_left(), self._appends
            response = appends.takes(step) and await appends.append_async(self._connected()[0], step, deadline)
            response = response or await self._start(step, deadline - time.monotonic(), loop)
            self._answered_at = time.monotonic()
            return response
        finally:
            turns.release()

    async def _ready(self, pause: float) -> asyncio.AbstractEventLoop:
        if pause:
            await asyncio.sleep(pause)
        if (loop := asyncio.get_running_loop()) not in self._turns:
            self._turns[loop] = asyncio.Semaphore(MOST_AT_ONCE)
            await self._close_channels(lambda other: other.is_closed())
        return loop

    async def _close_channels(self, of_loop: Callable[[Any], bool]) -> None:
        for loop in filter(of_loop, list(self._turns)):
            self._turns.pop(loop, None)
            if opened := self._channels.pop(loop, None):
                await opened[0].close()

    async def close(self) -> None:
        """Sends what an adapter has held back, and then ends all calls and streams."""
        try:
            if self._before_closing:
                await self._before_closing()
        finally:
            self._is_closed = True
            self._appends.close()
            self._channels.pop(None, None)  # it closes itself behind its last stream; waiting could block the loop
            await self._close_channels(lambda loop: loop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
