"""The writes that a client has yet to store. They outlive a session object that was made for one request."""

import asyncio
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass, field

from ..._async import AsyncClient, AsyncSession
from ..._context import Context
from ..._errors import DreamdError, InvalidInput, NotFound, OverBudget, WrongState
from ..._values import TaskState
from ...v1.memory_pb2 import ReportedUsage
from .._outage import OUTAGES, cut_off, log, probe
from ._history import Item, worth_keeping


@dataclass(eq=False, slots=True)
class Write:
    session: AsyncSession  # its digest names the session that the items belong to, whoever sends them
    items: list[Item]
    task_state: TaskState | None = None
    follows: Context | None = None
    usage: ReportedUsage | None = None  # of the model call that made the items
    request_id: str = field(default_factory=lambda: os.urandom(16).hex())


class Backlog:
    def __init__(self) -> None:
        self.writes: dict[str, list[Write]] = {}  # by session id; no list is empty

    def add(self, write: Write) -> None:
        self.writes.setdefault(write.session.id, []).append(write)

    def items(self, session_id: str) -> list[Item]:
        return [item for write in self.writes.get(session_id, ()) for item in write.items]

    def settle(self, write: Write) -> None:
        """Another object of this session may have sent it too, which its request id makes harmless."""
        if left := [other for other in self.writes.pop(write.session.id, ()) if other is not write]:
            self.writes[write.session.id] = left

    async def send(self, write: Write) -> Context | None:
        """Returns None if the items are stored but no context fits."""
        context = None
        try:
            with suppress(OverBudget):  # it is an error only if the model is called again
                context = await write.session.append(
                    *write.items, task_state=write.task_state, request_id=write.request_id, reported_usage=write.usage
                )
        except (InvalidInput, WrongState):  # it would be refused again, and hold up all behind it
            self.settle(write)
            raise
        except NotFound as error:
            if write in self.writes.get(write.session.id, ()):
                error.unsent = self._begin_anew(write)
            raise
        self.settle(write)
        cut_off.discard(write.session._client)
        return context

    def _begin_anew(self, first: Write) -> list[Item]:
        """Returns all that was meant for a vanished session. Work that tools have done waits for the new one."""
        items = self.items(first.session.id)
        for write in self.writes.pop(first.session.id):
            write.session._steps.forget()
        if kept := worth_keeping(items, first.follows.messages if first.follows else []):
            self.add(Write(first.session, kept))
        return items

    async def close(self) -> None:
        """Warns and does not raise, since another error may be why the client is closing."""
        try:
            with suppress(*OUTAGES):
                while self.writes:
                    await self._send_or_warn(next(iter(self.writes.values()))[0])
        finally:
            self.give_up()

    async def _send_or_warn(self, write: Write) -> None:
        session = write.session
        try:
            if session._client in cut_off:
                await asyncio.to_thread(probe, session._client)
            await self.send(write)
        except OUTAGES:
            raise
        except NotFound as error:
            lost = len({*map(id, error.unsent)} - {*map(id, self.items(session.id))})
            log.warning("Session %r has vanished, with its history. Unsent items lost: %d", session.id, lost)
        except DreamdError as error:
            self.settle(write)
            _report_loss(session.id, write.items, type(error).__name__)

    def give_up(self) -> None:
        for session_id in list(self.writes):
            _report_loss(session_id, self.items(session_id), "the client has ended")
        self.writes.clear()


def _report_loss(session_id: str, items: list[Item], cause: str) -> None:
    if items:
        log.warning("Could not store all of session %r (%s). Unsent items lost: %d", session_id, cause, len(items))


_backlogs: weakref.WeakKeyDictionary[AsyncClient, Backlog] = weakref.WeakKeyDictionary()


def backlog_of(client: AsyncClient) -> Backlog:
    if client not in _backlogs:
        backlog = _backlogs[client] = Backlog()
        client._before_closing = backlog.close
        weakref.finalize(client, backlog.give_up)  # at exit, for a client that is never closed
    return _backlogs[client]
