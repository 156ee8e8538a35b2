"""What a provider's reply tells a conversation."""

from enum import Enum, auto

from msgspec.structs import replace

from dreamd_server.core import learning
from dreamd_server.core.calls import history_size
from dreamd_server.core.gauge import Rates
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Format
from dreamd_server.formats.sameness import reply_mark
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.formats.wire.values import Reply
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.ledger import Ledger
from dreamd_server.sessions.proxied.calls import Sendable


class Fallback(Enum):
    """The caller's own list was sent in place of a context: just after a refusal, or at a later call."""

    FIRST = auto()
    AGAIN = auto()


def read(reply: Reply, format: Format) -> tuple[list[tuple[bytes, bool]], bool]:
    """The mark of each of the reply's messages, and whether the reply is an answer that ends the task."""
    try:
        readings = [DIALECTS[format].read(message) for message in reply.messages]
    except InvalidInput:
        return [], False
    marks = list(map(reply_mark, reply.messages, readings))
    return marks, reply.is_whole and not any(reading.calls for reading in readings)


def billed(
    held: Held, sent: Sendable, usage: ReportedUsage, fallback: Fallback | None, replayed: Rates | None
) -> Ledger:
    assert sent.opened
    call, ledger = sent.opened.call, Ledger(held)
    if fallback or sent.parts is None:
        stood = 0 if fallback is Fallback.FIRST else call.history_stood_tokens
        lost = call.lost_tokens if not fallback else call.history_stood_tokens - stood
        call = replace(
            call, context_tokens=call.history_tokens, stood_tokens=stood, lost_tokens=lost, is_whole_list=True
        )
    if usage.input_tokens and replayed:
        call = replace(call, fixed_tokens=round(replayed.fixed), scale_percent=round(100 * replayed.scale))
        tokens, media_tokens = history_size(held.session.log)
        learning.from_usage(held.session, usage, replace(sent.cursor, tokens=tokens, media_tokens=media_tokens))
    elif usage.input_tokens and not fallback:
        learning.from_usage(held.session, usage, sent.cursor)
    held.record.state.account.model = usage.model
    ledger.bill(replace(sent.opened, call=call), usage if usage.input_tokens else None, is_replayed=bool(replayed))
    return ledger
