"""What a write does beside a sync's work, when it is a proxied model call."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core import adoption, learning
from dreamd_server.core.calls import OpenCall, cache_seconds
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
    is_long_lived: bool = False  # it asks the provider to cache for an hour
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
    opened: OpenCall | None  # None if it was only looked at


def begin(session: Session, call: ProxiedCall, new_messages: int, forks: bool) -> None:
    """With the log at the last message that the request shares."""
    state = session.state
    conversation = state.conversation = state.conversation or Conversation(call.caller)
    state.limits = call.limits
    session.give_handles(call.names_recall)
    if new_messages and (forks or not conversation.called_at):
        state.due_cuts = state.last_cut.number if conversation.is_extended else state.committed
    elif new_messages:
        session.changes.frees_jobs = state.due_cuts is not None
        state.due_cuts, conversation.is_extended = None, True


def finish(session: Session, call: ProxiedCall, cursor: Cursor | None) -> None:
    """With the request's messages appended."""
    state, conversation = session.state, session.state.conversation
    assert conversation
    is_long_lived = call.is_long_lived or state.account.is_long_lived
    is_cold = 0 < conversation.called_at < call.at - cache_seconds(state.format, is_long_lived)
    conversation.called_at = call.at
    if state.remembered > state.view.checkpoint.number:
        _adopt_if_it_pays(session, call, is_cold)
    if call.refusal:
        learning.from_refusal(session, call.refusal, cursor)
    if not _is_whole(session.state.view):
        end = session.log.last_sequence
        conversation.changed_from = min(conversation.changed_from or end, end)


def sendable(session: Session, session_id: str, opened: OpenCall | None = None) -> Sendable:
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
        state.shown_model.request_tokens(state.usage.history_tokens),
        opened,
    )


def _adopt_if_it_pays(session: Session, call: ProxiedCall, cache_is_cold: bool) -> None:
    """A conversation adopts only here. It is expected to make as many calls again as it has made."""
    state, log, policy = session.state, session.log, session.state.policy
    calls = inf if cache_is_cold else log.last_sequence / (3 if log.dialect.reply_is_several_items else 2)
    session.adopt(adoption.when_it_pays(state.view, log, policy, state.remembered, calls))
    expected = replace(call.limits, window=call.limits.window or call.listed_window)
    budget = replace(state.shown_model, limits=expected).room(policy.max_context_tokens).tokens
    if session.context.tokens > budget:
        excess = session.context.tokens - budget * 2 // 3
        session.adopt(adoption.over_budget(excess, state.view, log, policy, state.remembered))


def _is_whole(view: View) -> bool:
    return replace(view, pins=(), pins_through=0) == View()


def _parts(context: Context) -> list[int | Served]:
    log = context.log
    return [
        served.sequence - 1 if served.sequence and served.json == log[served.sequence].json else served
        for served in (*context.system, *context.messages)
    ]
