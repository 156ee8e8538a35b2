"""Fits a list into a model's window while the store is out of reach."""

from contextlib import closing

from dreamd_server.core.policy import RANGES, Policy
from dreamd_server.limits import MIB
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.proxied.assembling import Part, without_thinking
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.sessions.requests import Write
from dreamd_server.sessions.service import Sessions
from dreamd_server.store.sqlite.database import open_in_memory
from dreamd_server.tokens import Tokenizer

_MOST_MB = 1_024


def fitted_alone(listing: Listing, tokens: int, tokenizer: Tokenizer) -> tuple[list[Part], int] | None:
    """The fitted list and its tokens, or None if nothing fits. The usual steps run on a throwaway store."""
    least, most = RANGES["max_context_tokens"]
    policy = Policy(max_context_tokens=max(tokens, least), model_window_tokens=most)
    posted = [listing.posted(position) for position in range(len(listing))]
    with closing(open_in_memory(_MOST_MB)) as database:
        sessions = Sessions(SessionCache(database, tokenizer.count, MIB, on_work=lambda: None), tokenizer, policy)
        context = sessions.write(
            Write(session_id="-", messages=posted, format=listing.format, return_context=True)
        ).context
    if not context:
        return None
    parts: list[Part] = [
        served.sequence - 1 if served.sequence and served.json == posted[served.sequence - 1].json else served
        for served in (*context.system, *context.messages)
    ]
    return without_thinking(listing, parts, range(len(listing))), context.usage.context_tokens
