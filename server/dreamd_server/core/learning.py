"""What a session learns from its provider: from the usage that it reports, and from its refusals."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Size
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.room import Limits, Model, policy_window
from dreamd_server.core.session import Session
from dreamd_server.formats import Role
from dreamd_server.formats.refusals import Excess, TooLarge
from dreamd_server.formats.usage import ReportedUsage

_LEAST_BYTES_TO_BLAME = 300_000  # the strictest gateways take a megabyte


def from_usage(
    session: Session, usage: ReportedUsage, cursor: Cursor | None, with_reply: Sequence[Incoming] = ()
) -> None:
    """Calibrates the gauge by the usage of the cursor's context, or else of the context at the previous append.

    If the usage came with a reply among these messages, it covers those ahead of the reply too.
    """
    state, (tokens, media_tokens) = session.state, _size_of(session, cursor)
    if usage.model and usage.model != state.account.model != "" and not state.conversation:
        state.limits = Limits()  # they were another model's
    for message in takewhile(lambda message: message.facts.role is not Role.ASSISTANT, with_reply):
        tokens += message.facts.tokens
        media_tokens += sum(medium.tokens for medium in message.facts.media)
    # The provider took the request, so a figure beyond the policy's window is wrong, or that window is.
    is_possible = state.conversation or usage.input_tokens <= policy_window(state.policy, state.format)
    if usage.is_one_pass and is_possible:
        _keep(session, state.shown_model.told(Size(tokens, media_tokens), usage.input_tokens))


def from_refusal(session: Session, refusal: TooLarge, cursor: Cursor | None) -> None:
    """Lowers the limits after the provider refused the cursor's context.

    The new context may not fit at all, or may be the same as before.
    """
    state, refused = session.state, cursor or session.context.cursor(epoch=0)
    if refusal.excess is not Excess.TOKENS and not is_shorter(session.context, refused, refusal):
        state.limits = _with_fewer_media(session, refusal)
        session.fit_again()
    is_text_too_large = refusal.excess is Excess.BYTES and not is_shorter(session.context, refused, refusal)
    is_repeat = (refusal.limit, refusal.input_tokens) == (state.limits.window, state.gauge.reported) != (0, 0)
    if (refusal.excess is Excess.TOKENS and not is_repeat) or is_text_too_large:
        _keep(session, state.shown_model.refused(refusal, _size_of(session, cursor)))
        session.fit_again()


def is_shorter(context: Context, refused: Cursor, refusal: TooLarge) -> bool:
    """Another context need not be: a checkpoint, a write or a new policy may have come since the refused one."""
    if context.digest == refused.digest:
        return False
    has_fewer_media = refusal.excess is not Excess.TOKENS and context.size.media_tokens < refused.media_tokens
    return has_fewer_media or context.tokens < refused.tokens or not refused.tokens  # an older dreamd's has no size


def _keep(session: Session, model: Model) -> None:
    session.state.gauge, session.state.limits = model.gauge, model.limits


def _size_of(session: Session, cursor: Cursor | None) -> Size:
    sizes = (cursor.size if cursor else Size(0), session.state.appended_size)
    return next((size for size in sizes if size.tokens), session.context.size)


def _with_fewer_media(session: Session, refusal: TooLarge) -> Limits:
    """A third less, unless the provider names a limit that the context was over."""
    context, limits = session.context, session.state.limits
    if refusal.excess is Excess.BYTES:
        size = sum(len(served.json) for served in context.messages)
        is_mostly_media = context.media_bytes > max(size // 3, _LEAST_BYTES_TO_BLAME)
        return replace(limits, media_bytes=context.media_bytes * 2 // 3) if is_mostly_media else limits
    fewer = refusal.limit if 0 < refusal.limit < context.images else context.images * 2 // 3
    return replace(limits, images=fewer) if fewer else limits
