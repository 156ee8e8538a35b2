"""What a write does beside a sync's work, when it is a proxied model call."""

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.room import Limits
from dreamd_server.core.serving import Served
from dreamd_server.core.session import Session
from dreamd_server.core.state import Conversation, Usage
from dreamd_server.core.view import View
from dreamd_server.formats.refusals import TooLarge


class ProxiedCall(Struct, frozen=True, kw_only=True):
    caller: bytes = b""  # a hash of its session header
    at: float = 0
    cache_seconds: float = 0  # how long the provider keeps a prompt
    limits: Limits = Limits()  # those that the provider has shown
    listed_window: int = 0  # from a table, which may be wrong: it only has checkpoints adopted sooner
    names_recall: bool = False
    refusal: TooLarge | None = None  # of the context that this very list was given


class Sendable(Struct, frozen=True):
    """A context as the caller's own messages, by position, and as what dreamd has written or changed."""

    parts: list[int | Served] | None  # None if the caller's list can go as it is
    session_id: str
    cursor: Cursor
    usage: Usage
    limits: Limits
    checkpoint: int
    changed_from: int  # replies from this position on may be bound to a context of dreamd's
    original_tokens: int  # what the provider would count for the caller's whole list


def begin(session: Session, call: ProxiedCall, new_messages: int, starts_a_branch: bool) -> None:
    """With the log at the last message that the request shares."""
    state = session.state
    conversation = state.conversation = state.conversation or Conversation(call.caller)
    state.limits = call.limits
    session.give_handles(call.names_recall)
    if new_messages and starts_a_branch:
        state.due_cuts = state.last_cut.number if conversation.is_extended else state.committed
    elif new_messages:
        session.changes.frees_jobs = state.due_cuts is not None
        state.due_cuts, conversation.is_extended = None, True


def finish(session: Session, call: ProxiedCall, cursor: Cursor | None) -> None:
    """With the request's messages appended."""
    conversation = session.state.conversation
    assert conversation
    is_cold = 0 < conversation.called_at < call.at - call.cache_seconds
    conversation.called_at = call.at
    session.adopt_if_it_pays(is_cold, replace(call.limits, window=call.limits.window or call.listed_window))
    if call.refusal:
        session.shorten(call.refusal, cursor)
    if not _is_whole(session.state.view):
        end = session.log.last_sequence
        conversation.changed_from = min(conversation.changed_from or end, end)


def sendable(session: Session, session_id: str) -> Sendable:
    state, context, end = session.state, session.context, session.log.last_sequence
    assert state.conversation
    changed_from = state.conversation.changed_from or end
    parts = None if _is_whole(state.view) and end <= changed_from else _parts(context)
    return Sendable(
        None if parts and len(parts) == end and parts == list(range(end)) else parts,
        session_id,
        context.cursor(state.epoch),
        state.usage,
        state.limits,
        state.view.checkpoint.number,
        changed_from,
        session.request_tokens(state.usage.history_tokens),
    )


def _is_whole(view: View) -> bool:
    return replace(view, pins=(), pins_through=0) == View()


def _parts(context: Context) -> list[int | Served]:
    log = context.log
    return [
        served.sequence - 1 if served.sequence and served.json == log[served.sequence].json else served
        for served in (*context.system, *context.messages)
    ]
