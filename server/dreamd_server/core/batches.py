"""The messages of one append, with what only the whole of it can tell about each."""

from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise, takewhile

from dreamd_server.core.cursors import chained
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import Author, Incoming
from dreamd_server.core.log import Log
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Dialect, Role


class TaskState(IntEnum):
    """Numbered as in the proto."""

    UNSPECIFIED = 0
    RUNNING = 1
    FINISHED = 2


class Batch:
    """Adding a batch to a log uses it up. A shallow copy continues independently from the same message."""

    def __init__(self, messages: Sequence[Incoming], task_state: TaskState, log: Log, basis: bytes) -> None:
        """A reply was generated from the context with the digest `basis`, and whatever precedes it in the batch."""
        self.follows_a_context = True  # nothing but a reply has been added since that context was served
        self._messages, self._task_state, self._basis = messages, task_state, basis
        self._binds = any(message.facts.bound_thinking_tokens for message in messages)
        self._goes_on = _model_goes_on(messages, task_state)
        is_mid_task = task_state is TaskState.RUNNING and not log.is_between_tasks
        self._commands = _answered_by_a_tool(messages) | {_text_command(messages, log.dialect) if is_mid_task else None}
        self._next = 0

    def add_next(self, log: Log, view_before: bytes = b"") -> Entry | None:
        """None once all are added. A pin that the log already has is passed over."""
        for index in range(self._next, len(self._messages)):
            message, self._next = self._messages[index], index + 1
            if message.pin and log.repeats_a_pin(message):
                continue
            basis = self._basis if message.facts.bound_thinking_tokens else b""
            try:
                entry = log.add(message, basis, self._goes_on[index] or index in self._commands, view_before)
            except InvalidInput as error:
                raise error.said_of(message.name) from None
            if index in self._commands:
                log.mark_running()
            if self._binds:
                self._basis = chained(self._basis, entry.sequence, entry.json)
            self.follows_a_context &= entry.facts.role is Role.ASSISTANT
            return entry
        return None

    def finish(self, log: Log) -> None:
        """Applies what the caller said of the task."""
        if self._task_state is TaskState.RUNNING:
            log.mark_running()
        elif self._task_state is TaskState.FINISHED:
            log.mark_finished()


def _model_goes_on(messages: Sequence[Incoming], task_state: TaskState) -> list[bool]:
    """For each message: whether more model output follows in this append, so that an answer finishes nothing."""
    follows, is_last, answers = task_state is TaskState.RUNNING, True, []
    for message in reversed(messages):
        answers.append(follows)
        if _takes_a_turn(message):
            if message.author is Author.HARNESS:  # what comes after it decides, and after the last the model does
                follows |= is_last
            else:
                follows = message.facts.role is Role.ASSISTANT or message.author is Author.TOOL
            is_last = False
    return answers[::-1]


def _answered_by_a_tool(messages: Sequence[Incoming]) -> set[int]:
    """The replies whose next message is tool output in the user's role."""
    return {
        index
        for index, (reply, after) in enumerate(pairwise(messages))
        if after.author is Author.TOOL and reply.facts.is_answer
    }


def _text_command(messages: Sequence[Incoming], dialect: Dialect) -> int | None:
    """The index at which the reply ends, if these are one reply without calls and then only user messages."""
    turns = {index: message.facts for index, message in enumerate(messages) if _takes_a_turn(message)}
    reply = list(takewhile(lambda index: turns[index].role is Role.ASSISTANT, turns))
    if not reply or {facts.role for index, facts in turns.items() if index > reply[-1]} != {Role.USER}:
        return None
    is_one = len(reply) == 1 or (dialect.reply_is_several_items and not any(turns[i].is_answer for i in reply[:-1]))
    return reply[-1] if is_one and not any(turns[index].calls for index in reply) else None


def _takes_a_turn(message: Incoming) -> bool:
    return not (message.pin or message.is_unknown or message.facts.role is Role.SYSTEM)
