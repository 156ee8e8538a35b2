"""What a caller is told of a session after a write or a read."""

from dreamd_server import metrics
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.logs import log
from dreamd_server.sessions import specs
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.ledger import Ledger
from dreamd_server.sessions.proxied import calls
from dreamd_server.sessions.requests import Answer, Difference, Write


def answer(held: Held, write: Write, ledger: Ledger | None = None) -> Answer:
    """Describes the session as it now stands. With a ledger, the context that is handed out is recorded as a call."""
    state, context = held.record.state, held.session.within(write.max_tokens)
    answer = Answer(last_sequence=state.log.last_sequence, usage=state.usage)
    answer.policy_differs = any(getattr(state.policy, name) != value for name, value in write.policy.items())
    if write.spec or write.spec_digest:
        answer.spec_digest = specs.digest(held.record)
    if write.proxied and ledger:  # no overflow here: the proxy sends the context, and lets the provider refuse it
        opened = ledger.record(context, write.at, write.proxied.listed_window)
        answer.sendable = calls.sendable(held.session, held.record.id, opened)
    elif not context.fits:
        answer.overflow = (_overflow(context), state.fits_through)
    elif write.return_context:
        answer.context = _difference(held, context, write.cursor)
        if ledger and write.is_a_call and state.log.last_sequence:
            ledger.record(context, write.at)
    return answer


def observe(answer: Answer, tenant: str, session_id: str) -> None:
    if answer.overflow:
        metrics.OVER_BUDGET.inc()
        log.warning("no context fits the budget", tenant=tenant, session_id=session_id, error=answer.overflow[0])
    if served := answer.context or answer.sendable:
        metrics.CONTEXT_TOKENS.observe(served.usage.context_tokens)


def _overflow(context: Context) -> str:
    room = context.room.tokens
    limit = "the budget is" if room == context.policy.max_context_tokens else "model_window_tokens leaves room for"
    return (
        f"the smallest valid context has {context.tokens} tokens, {context.pinned_tokens} of them pinned, "
        f"and {limit} {room}"
    )


def _difference(held: Held, context: Context, seen: Cursor | None) -> Difference:
    state, usage = held.record.state, held.session.usage(context)
    reused = context.reused(seen) if seen and seen.epoch == state.epoch else 0
    name = str(context.cursor(state.epoch))
    return Difference(
        context.messages[reused:], context.system[:], reused, name, state.log.last_sequence, usage, state.is_typed
    )
