"""What a session learns from its provider: from the usage that it reports, and from its refusals."""

from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from dreamd_server.core.cursors import Cursor
from dreamd_server.core.incoming import Incoming
from dreamd_server.core.room import Limits, Model
from dreamd_server.core.session import Session
from dreamd_server.formats import Role
from dreamd_server.formats.refusals import Excess, TooLarge
from dreamd_server.formats.usage import ReportedUsage


def from_usage(
    session: Session, usage: ReportedUsage, cursor: Cursor | None, with_reply: Sequence[Incoming] = ()
) -> None:
    """Of that context, or else of the one at the previous append.

    If the usage came with a reply among these messages, it covers those ahead of the reply too.
    """
    if usage.is_one_pass:
        ahead = takewhile(lambda message: message.facts.role is not Role.ASSISTANT, with_reply)
        tokens = _tokens_of(session, cursor) + sum(message.facts.tokens for message in ahead)
        _keep(session, session.state.shown_model.told(tokens, usage.input_tokens))


def from_refusal(session: Session, refusal: TooLarge, cursor: Cursor | None) -> None:
    """Of that context. The context may then not fit at all."""
    state, refused = session.state, cursor.digest if cursor else session.context.digest
    if refusal.excess is not Excess.TOKENS and session.context.digest == refused:
        state.limits = _with_fewer_media(session, refusal)
        session.fit_again()
    is_text_too_large = refusal.excess is Excess.BYTES and session.context.digest == refused
    if refusal.excess is Excess.TOKENS or is_text_too_large:
        _keep(session, state.shown_model.refused(refusal, _tokens_of(session, cursor)))
        session.fit_again()


def _keep(session: Session, model: Model) -> None:
    session.state.gauge, session.state.limits = model.gauge, model.limits


def _tokens_of(session: Session, cursor: Cursor | None) -> int:
    return (cursor and cursor.tokens) or session.state.appended_tokens or session.context.tokens


def _with_fewer_media(session: Session, refusal: TooLarge) -> Limits:
    """A third less, unless the provider names a limit that the context was over."""
    context, limits = session.context, session.state.limits
    if refusal.excess is Excess.BYTES:
        is_mostly_media = context.media_bytes > sum(len(served.json) for served in context.messages) // 3
        return replace(limits, media_bytes=context.media_bytes * 2 // 3) if is_mostly_media else limits
    fewer = refusal.limit if 0 < refusal.limit < context.images else context.images * 2 // 3
    return replace(limits, images=fewer) if fewer else limits
