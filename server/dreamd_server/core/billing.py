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
    """Why the provider's cache broke. Numbered as in the proto."""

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


def bill(call: Call, format: Format, account: Account, usage: ReportedUsage | None) -> Bill:
    scale, has_expired = call.scale_percent / 100, _has_expired(call, format, account)
    warm_read = _warm_read(call)
    if usage:
        sent = Side(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    else:
        total = round(call.fixed_tokens + scale * call.context_tokens)
        read = 0 if has_expired else min(warm_read, total)
        sent = Side(total, read, total - read if format is Format.ANTHROPIC else 0)

    total = sent.input_tokens + round(scale * (call.history_tokens - call.context_tokens))
    beyond_window = max(total - max(call.window_tokens, sent.input_tokens), 0)
    caches, read = account.has_cached or not usage, sent.cache_read_tokens
    if call.lost_tokens < _LEAST_CACHED_TOKENS or call.is_callers_change:
        is_warm = read >= warm_read // 2
    else:  # behind a change of dreamd's, what was read says nothing of the cache that the baseline would have had
        is_warm = caches and not has_expired
        read = max(read, warm_read) if is_warm else read
    if is_warm:
        read += round(scale * (call.history_stood_tokens - call.stood_tokens)) - beyond_window
    cause = _cause(call, is_warm, has_expired) if caches else Cause.NONE
    return Bill(sent, _like(sent, total - beyond_window, read), usage.output_tokens if usage else 0, cause, bool(usage))


def replayed_bill(call: Call, format: Format, account: Account, usage: ReportedUsage) -> Bill:
    """Bills a call whose usage comes from a run without dreamd, as in an agent's log. That usage is the baseline."""
    scale = call.scale_percent / 100
    sent = baseline = Side(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    real_read, unread = baseline.cache_read_tokens, baseline.input_tokens - baseline.cache_read_tokens
    if not call.is_whole_list:
        total = min(round(call.fixed_tokens + scale * call.context_tokens), baseline.input_tokens)
        # What the real call could not read, this one could not either, unless only the fixed part is left.
        sent = _like(baseline, total, min(_warm_read(call), real_read, max(total - unread, call.fixed_tokens)))
    is_warm = unread <= baseline.input_tokens // 2 + scale * (call.history_tokens - call.history_stood_tokens) / 2
    cause = _cause(call, is_warm, _has_expired(call, format, account)) if account.has_cached else Cause.NONE
    return Bill(sent, baseline, usage.output_tokens, cause, is_measured=False)


def _has_expired(call: Call, format: Format, account: Account) -> bool:
    return call.idle_seconds > cache_seconds(format, account.is_long_lived)


def _warm_read(call: Call) -> int:
    """What the call reads from a cache that still holds the previous one."""
    if not call.history_stood_tokens:
        return 0
    return max(round(call.fixed_tokens + call.scale_percent / 100 * call.stood_tokens), 0)


def _like(known: Side, total: int, read: int) -> Side:
    """An estimated bill that writes the same share of its unread tokens to the cache as the known bill did."""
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
