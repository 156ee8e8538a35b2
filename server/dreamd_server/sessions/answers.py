"""What a caller is told of a session after a write or a read."""

from dreamd_server import metrics
from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.session import Usage
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.requests import Difference, Write, Written


def overflow(context: Context) -> str:
    return (
        f"the smallest valid context has {context.tokens} tokens, {context.pinned_tokens} of them pinned, "
        f"and the budget is {context.policy.max_context_tokens}"
    )


def written(held: Held, write: Write, last_sequence: int) -> Written:
    state, context = held.record.state, held.session.context
    differs = any(getattr(state.policy, name) != value for name, value in write.policy.items())
    answer = Written(last_sequence, state.usage, differs)
    if not context.fits:
        answer.overflow = (overflow(context), state.fits_through)
    elif write.return_context:
        answer.context = difference(held, context, state.usage, write.cursor)
    return answer


def difference(held: Held, context: Context, usage: Usage, seen: Cursor | None) -> Difference:
    state = held.record.state
    reused = context.reused(seen) if seen and seen.epoch == state.epoch else 0
    name = str(context.cursor(state.epoch))
    return Difference(
        context.messages[reused:], context.system[:], reused, name, state.log.last_sequence, usage, state.is_typed
    )


def observe(served: Difference | None) -> None:
    if served and served.cursor:  # an unknown session's has none
        metrics.later(metrics.CONTEXT_TOKENS.observe, served.usage.context_tokens)
        metrics.later(metrics.SAVED_TOKENS.inc, max(served.usage.history_tokens - served.usage.context_tokens, 0))
