"""What can be sent when the store has no context to give, or the provider refuses it."""

from collections.abc import Sequence

from msgspec.structs import replace

from dreamd_server.core.gauge import Gauge, Size
from dreamd_server.core.incoming import Count
from dreamd_server.core.layout.serving import Kind, Served
from dreamd_server.core.room import Limits, Model
from dreamd_server.formats.refusals import TooLarge
from dreamd_server.proxy.recent import Originals, Sent
from dreamd_server.sessions.proxied.alone import fitted_alone
from dreamd_server.sessions.proxied.assembling import Part, without_thinking
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.tokens import Tokenizer


def going_on(listing: Listing, earlier: Sent, count: Count) -> Sent:
    """The last context plus what is new, or the original if nothing was ever changed."""
    length = len(listing)
    if earlier.parts is None:
        return replace(earlier, length=length, history_tokens=0, context_tokens=0)
    new = listing.tokens_from(earlier.length, count)
    sizes = {"history_tokens": earlier.history_tokens + new, "context_tokens": earlier.context_tokens + new}
    return replace(earlier, length=length, parts=[*earlier.parts, *range(earlier.length, length)], **sizes)


def original(listing: Listing, instead_of: Sent, originals: Originals) -> Sent:
    whole: list[Part] = list(range(len(listing)))
    parts = without_thinking(listing, whole, originals.without_thinking)
    tokens = instead_of.history_tokens
    return replace(instead_of, parts=None if parts == whole else parts, context_tokens=tokens, originals=originals)


def fitted(listing: Listing, refused: Sent, refusal: TooLarge, tokenizer: Tokenizer) -> Sent:
    """The whole list is fitted, so that each mark has its message's number. The last memory stays ahead of it."""
    history = listing.tokens_from(0, tokenizer.count)
    model = Model(listing.format, Gauge(), Limits()).refused(refusal, Size(refused.context_tokens or history))
    kept = _memory_in(refused.parts or ())
    kept_tokens = sum(part.tokens for part in kept)
    if not (rest := fitted_alone(listing, model.room(history).tokens - kept_tokens, tokenizer)):
        return refused
    parts, tokens = rest
    sizes = {"history_tokens": history, "context_tokens": kept_tokens + tokens}
    return replace(refused, parts=[*kept, *parts], originals=None, **sizes)


def _memory_in(parts: Sequence[Part]) -> list[Served]:
    """With what is carried. A second memory, from an earlier fit without the store, only says what was left out."""
    found: dict[Kind, Served] = {}
    for part in parts:
        if isinstance(part, Served) and part.kind in (Kind.CARRIED, Kind.MEMORY):
            found.setdefault(part.kind, part)
    return list(found.values())
