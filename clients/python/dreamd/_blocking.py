"""Carries out steps on a blocking channel."""

import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from ._base import MOST_AT_ONCE, BaseClient, BaseSession
from ._errors import error_of
from ._session import SessionSteps
from ._steps import Call, Emit, Items, Steps
from ._store import StoreSteps

P = ParamSpec("P")
T = TypeVar("T")


def _returning(steps_of: Callable[Concatenate[Any, P], Steps[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(steps_of)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps, client = steps_of(self._steps, *args, **kwargs), self._client
        try:
            call = next(steps)
            while True:
                try:
                    response = client._call(call)
                except grpc.RpcError as failure:
                    error = error_of(failure, client.address)
                else:
                    call = steps.send(response)
                    continue
                call = steps.throw(error)
        except StopIteration as stop:
            result: T = stop.value
            return result

    return method


def _iterating(
    steps_of: Callable[Concatenate[Any, P], Items[T]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    @wraps(steps_of)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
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
                    yield from step.items
                elif isinstance(step, Call):
                    response = client._call(step)
                else:
                    client._pause(step.pause)
                    stream = client._start(step, None)
                    try:
                        for part in stream:
                            yield from step.items_of(part)
                    finally:
                        stream.cancel()
            except grpc.RpcError as failure:
                error = error_of(failure, client.address)

    return method


class Session(BaseSession):
    """One conversation. Threads may share it."""

    append = _returning(SessionSteps.append)
    pin = _returning(SessionSteps.pin)
    unpin = _returning(SessionSteps.unpin)
    note = _returning(SessionSteps.note)
    sync = _returning(SessionSteps.sync)
    _sync_keys = _returning(SessionSteps.sync_keys)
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

    def fork(self, new_id: str, *, last_sequence: int | None = None) -> Self:
        """A new session with this one's settings, and its log up to `last_sequence`. They share nothing afterwards."""
        return type(self)(self._client, new_id, self._fork(new_id, last_sequence))


class Client(BaseClient[Session]):
    """A connection to a sidecar. Make one for the process; threads may share it."""

    _session_type = Session

    sessions = _iterating(StoreSteps.sessions)
    search = _returning(StoreSteps.search)
    redact = _returning(StoreSteps.redact)
    delete = _returning(StoreSteps.delete)
    _delete_named = _returning(StoreSteps.delete_named)
    import_lines = _returning(StoreSteps.import_lines)
    rpc = _returning(StoreSteps.rpc)

    def _call(self, step: Call) -> Any:
        self._pause(step.pause)
        if not (step.timeout and step.takes_a_turn):
            return self._start(step, step.timeout)
        time_left = partial(self._time_left, time.monotonic(), step.timeout)
        turns = self._turns.get(None) or self._turns.setdefault(None, threading.Semaphore(MOST_AT_ONCE))
        while not turns.acquire(timeout=time_left()):
            pass
        try:
            deadline = time.monotonic() + time_left()
            response = self._appends.takes(step) and self._appends.append(self._connected()[0], step, deadline)
            response = response or self._start(step, deadline - time.monotonic())
            self._answered_at = time.monotonic()
            return response
        finally:
            turns.release()

    def _pause(self, seconds: float) -> None:
        """Older grpcio reconnects promptly only while a call is waiting, so a health check does the waiting."""
        if not seconds:
            return
        until = time.monotonic() + seconds
        for channel, _ in list(self._channels.values()):
            with suppress(grpc.RpcError, ValueError):  # the latter if the channel was closed
                channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=seconds, wait_for_ready=True)
        time.sleep(max(0, until - time.monotonic()))

    def close(self) -> None:
        """Ends all calls and streams."""
        self._is_closed = True
        for channel, _ in list(self._channels.values()):
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
