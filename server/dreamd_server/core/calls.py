"""A call: one context that a write handed out, with what it takes to bill it and to build it again.

These structures are stored by field position. Add fields only at the end, with a default.
"""

from msgspec import Struct

from dreamd_server.core.context import Context
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.gauge import Size
from dreamd_server.core.log import Log
from dreamd_server.formats import Format

_BRIEF_CACHE_SECONDS, _LONG_CACHE_SECONDS = 300, 3_600


class Call(Struct, frozen=True, array_like=True):
    """Tokens are by dreamd's count, but for `fixed_tokens` and `window_tokens`."""

    number: int
    at: float
    last_sequence: int
    digest: bytes
    context_tokens: int
    history_tokens: int  # what the caller would have sent: the log, less the pins that have been replaced
    stood_tokens: int  # the prefix that the context shares with the previous model call's
    history_stood_tokens: int  # the prefix that the history shares with the previous model call's
    lost_tokens: int  # the rest of the previous call's context, after the shared prefix
    is_callers_change: bool  # the caller has edited the history or changed the system prompt since
    idle_seconds: int  # since the previous model call
    fixed_tokens: int
    scale_percent: int  # for what the context lacks of the history, be that text or media
    window_tokens: int
    memory_tokens: int
    is_whole_list: bool = False  # the proxy sent the caller's own list instead


class Cached(Struct, frozen=True, array_like=True):
    """What the provider is taken to hold in its cache: the context of the latest model call."""

    at: float
    cursor: Cursor
    history_tokens: int
    prompt: int  # tells one version of the system prompt from another
    dropped_tokens: int = 0  # by a rewind or an edit since

    def moved_to(self, context: Context) -> "Cached":
        """After a rewind or a change of branch, it is taken to hold the context that was served there."""
        history = history_tokens(context.log)
        dropped = self.dropped_tokens + max(self.history_tokens - history, 0)
        return Cached(self.at, context.cursor(0), history, self.prompt, dropped)


class OpenCall(Struct, frozen=True, array_like=True):
    """A call that has no bill yet."""

    call: Call
    cursor: Cursor
    prompt: int
    is_models_turn: bool

    @property
    def cached(self) -> Cached:
        return Cached(self.call.at, self.cursor, self.call.history_tokens, self.prompt)


class Account(Struct, array_like=True):
    """What a session keeps from one call to the next."""

    calls: int = 0
    latest: OpenCall | None = None  # the model has not answered it, and may never have got it
    answered: OpenCall | None = None  # billed by an estimate, while its usage is expected
    cached: Cached | None = None
    scene: bytes = b""  # of the latest call, packed
    model: str = ""
    is_long_lived: bool = False  # the provider's cache, as of its latest write
    has_cached: bool = False  # the provider has ever reported a cache read or write


def cache_seconds(format: Format, is_long_lived: bool) -> int:
    """OpenAI keeps a prompt for anything from five minutes to a day."""
    return _BRIEF_CACHE_SECONDS if format is Format.ANTHROPIC and not is_long_lived else _LONG_CACHE_SECONDS


def history_tokens(log: Log) -> int:
    return log.end.unpinned_tokens + sum(log[sequence].facts.tokens for sequence in log.state.pins.values())


def history_size(log: Log) -> Size:
    return Size(history_tokens(log), log.end.media_tokens)


def stood_tokens(context: Context, cursor: Cursor, cached: Cursor) -> int:
    """How much of the cached context this one starts with: all, only its pins, or nothing.

    A provider does not cache up to just any point.
    """
    if context.reused(cached) == cached.messages > 0:
        return cached.tokens
    return context.pinned_tokens - context.carried_tokens if cursor.pins_digest == cached.pins_digest else 0
