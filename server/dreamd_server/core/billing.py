"""What a model call was billed for, beside what the same call would have been billed for without dreamd.

Both are whole requests in the provider's tokens, with their fixed part and their cache reads and writes. One side is
known or estimated, and the other follows from the messages that differ. So where nothing differs, nothing is saved.
"""

from enum import IntEnum

from msgspec import Struct

from dreamd_server.core.calls import Account, Call, cache_seconds
from dreamd_server.formats import Format
from dreamd_server.formats.usage import ReportedUsage

_LEAST_CACHED_TOKENS = 1_024  # providers cache nothing shorter


class Cause(IntEnum):
    """Of a break in the provider's cache. Numbered as in the proto."""

    NONE = 0
    DREAMD = 1
    CALLER = 2
    TIME = 3


class Side(Struct, frozen=True):
    input_tokens: int = 0  # all of them
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


class Bill(Struct, frozen=True):
    sent: Side
    baseline: Side
    output_tokens: int
    cause: Cause
    is_measured: bool


def bill(call: Call, format: Format, account: Account, usage: ReportedUsage | None, of_baseline: bool = False) -> Bill:
    """With `of_baseline`, the usage is from a run without dreamd, as in a tool's own log."""
    scale, has_expired = call.scale_percent / 100, call.idle_seconds > cache_seconds(format, account.is_long_lived)
    extra = round(scale * (call.history_tokens - call.context_tokens))
    extra_read = round(scale * (call.history_stood_tokens - call.stood_tokens))
    # What each side reads from a cache that is warm.
    sent_warm = max(round(call.fixed_tokens + scale * call.stood_tokens), 0) if call.history_stood_tokens else 0
    known_warm = sent_warm + extra_read * of_baseline
    if usage:
        known = Side(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    else:
        total = round(call.fixed_tokens + scale * call.context_tokens)
        read = 0 if has_expired else min(sent_warm, total)
        known = Side(total, read, total - read if format is Format.ANTHROPIC else 0)

    # Behind a change of dreamd's, what was read says nothing of the cache that the baseline would have had.
    is_telling = of_baseline or call.lost_tokens < _LEAST_CACHED_TOKENS or call.is_callers_change
    caches = account.has_cached or not usage
    is_warm = known.cache_read_tokens >= known_warm // 2 if is_telling else caches and not has_expired
    if of_baseline:
        read = known.cache_read_tokens - extra_read if is_warm else min(known.cache_read_tokens, sent_warm)
        sent, baseline = _like(known, known.input_tokens - extra, read), known
    else:
        total = known.input_tokens + extra
        beyond_window = max(total - max(call.window_tokens, known.input_tokens), 0)
        read = known.cache_read_tokens
        if is_warm:
            read = (read if is_telling else max(read, sent_warm)) + extra_read - beyond_window
        sent, baseline = known, _like(known, total - beyond_window, read)
    cause = _cause(call, is_warm, has_expired) if caches else Cause.NONE
    return Bill(sent, baseline, usage.output_tokens if usage else 0, cause, bool(usage) and not of_baseline)


def _like(known: Side, total: int, read: int) -> Side:
    """It writes the same share of what it does not read."""
    total = max(total, 0)
    read, unread = min(max(read, 0), total), known.input_tokens - known.cache_read_tokens
    share = min(known.cache_write_tokens / unread, 1) if unread > 0 else 0
    return Side(total, read, round((total - read) * share))


def _cause(call: Call, is_warm: bool, has_expired: bool) -> Cause:
    if call.stood_tokens + call.lost_tokens < _LEAST_CACHED_TOKENS:
        return Cause.NONE
    if has_expired and not is_warm:
        return Cause.TIME
    if call.lost_tokens >= _LEAST_CACHED_TOKENS:
        return Cause.CALLER if call.is_callers_change or not is_warm else Cause.DREAMD
    # Something that dreamd does not see has changed, such as the tools.
    return Cause.NONE if is_warm else Cause.CALLER
