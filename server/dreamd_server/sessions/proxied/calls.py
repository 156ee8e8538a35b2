"""What a write does beside a sync's work, when it is a proxied model call."""

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core import adoption, learning, notes
from dreamd_server.core.calls import OpenCall, cache_seconds, history_size
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.layout.serving import Served
from dreamd_server.core.room import Limits
from dreamd_server.core.session import Session
from dreamd_server.core.state import Conversation, State, Usage
from dreamd_server.core.view import View
from dreamd_server.formats.refusals import TooLarge


class ProxiedCall(Struct, frozen=True, kw_only=True):
    caller: bytes = b""  # a hash of its session header
    at: float = 0
    is_long_lived: bool = False  # the request asks the provider to cache for an hour
    model: bytes = b""  # tells apart what may have different limits
    reply_tokens: int = 0  # the most that the request allows its reply
    listed_window: int = 0  # a guess, which only has checkpoints adopted sooner
    names_recall: bool = False
    refusal: TooLarge | None = None  # of the context that this very list was given
    drops_thinking: bool = False  # the provider has refused that context's thinking
    limits_before: Limits | None = None  # restores these, since the provider refused the shorter contexts too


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
    is_redacted: bool = False  # then the caller's own list must not be sent


def begin(session: Session, call: ProxiedCall, new_messages: int, forks: bool) -> None:
    """Notes the call's model and limits, and which checkpoints are due. The log must end at the last shared message."""
    state, shared = session.state, session.log.last_sequence
    conversation = state.conversation = state.conversation or Conversation(call.caller)
    session.give_handles(call.names_recall)
    if call.model != conversation.model:
        conversation.model, conversation.counts_the_reply = call.model, False
        session.loosen(Limits())
    elif call.limits_before:
        session.loosen(call.limits_before)
    state.limits = _with_reply(state.limits, call, conversation.counts_the_reply)
    if not new_messages:
        return

    # Some agents change or drop their last message each time, so that every request forks. What it shares is due.
    is_first = not conversation.first_length
    conversation.first_length = conversation.first_length or shared + new_messages
    conversation.is_extended |= shared >= conversation.first_length
    if is_first or forks:
        state.due_cuts = state.last_cut.number if conversation.is_extended else state.committed
    else:
        state.due_cuts = None
    session.changes.frees_jobs = True


def finish(session: Session, call: ProxiedCall, cursor: Cursor | None) -> None:
    """Adopts a checkpoint if that pays, and learns from any refusal. The request's messages must be in the log."""
    state, conversation = session.state, session.state.conversation
    assert conversation
    is_long_lived = call.is_long_lived or state.account.is_long_lived
    is_cold = 0 < conversation.called_at < call.at - cache_seconds(state.format, is_long_lived)
    conversation.called_at = call.at
    if state.remembered > state.view.checkpoint.number:
        _adopt_if_it_pays(session, call, is_cold)
    if call.drops_thinking:
        session.use(replace(state.view, stale_through=session.log.last_sequence))
    if call.refusal:
        conversation.counts_the_reply |= call.refusal.reply_tokens > 0
        learning.from_refusal(session, call.refusal, cursor)
    if not _is_whole(session.state):
        end = session.log.last_sequence
        conversation.changed_from = min(conversation.changed_from or end, end)


def sendable(session: Session, session_id: str, opened: OpenCall | None = None) -> Sendable:
    state, context, end = session.state, session.context, session.log.last_sequence
    assert state.conversation
    changed_from = state.conversation.changed_from or end
    parts = None if _is_whole(state) and end <= changed_from else _parts(context)
    return Sendable(
        None if parts and len(parts) == end and parts == list(range(end)) else parts,
        session_id,
        context.cursor(state.epoch),
        state.usage,
        state.limits,
        state.view.checkpoint.number,
        changed_from,
        state.shown_model.request_tokens(history_size(session.log)),
        opened,
        state.redactions > 0,
    )


def _with_reply(limits: Limits, call: ProxiedCall, counts_the_reply: bool) -> Limits:
    """The limits, with room set aside for the reply.

    Some agents ask for most of the window. A provider that does not count that request just ends the reply early, so
    there a quarter of the window is the most that is set aside.
    """
    asked = call.reply_tokens or (limits.reply if counts_the_reply else 0)
    return replace(limits, reply=asked if counts_the_reply else min(asked, limits.window // 4))


def _adopt_if_it_pays(session: Session, call: ProxiedCall, cache_is_cold: bool) -> None:
    """A conversation adopts only here.

    An adoption gains only until the next, which is expected after as many calls as the checkpoint in use has served.
    """
    state, log, policy = session.state, session.log, session.state.policy
    if cache_is_cold:
        session.use(adoption.when_cold(state.view, log, policy, state.remembered))
    else:
        messages = log.last_sequence - state.view.checkpoint.last_sequence
        calls = messages / (3 if log.dialect.reply_is_several_items else 2)
        session.use(adoption.when_it_pays(state.view, log, policy, state.remembered, calls))
    expected = state.limits if state.limits.window else _with_reply(Limits(call.listed_window), call, False)
    budget = replace(state.shown_model, limits=expected).room(policy.max_context_tokens).tokens
    if session.context.tokens > budget:
        excess = session.context.tokens - budget * 2 // 3
        session.use(adoption.over_budget(excess, state.view, log, policy, state.remembered))


def _is_whole(state: State) -> bool:
    """Whether the context is the caller's own list."""
    is_edited = state.redactions or notes.standing(state.notes)
    return replace(state.view, pins=(), pins_through=0) == View() and not is_edited


def _parts(context: Context) -> list[int | Served]:
    def is_the_callers(served: Served) -> bool:
        is_logged = served.sequence and served.json == context.log[served.sequence].json
        return bool(is_logged) and not served.replaces_callers_copy

    return [
        served.sequence - 1 if is_the_callers(served) else served for served in (*context.system, *context.messages)
    ]
