"""Learns from a log's real usage how the provider counted: the fixed part, and its tokens for one of dreamd's."""

from dreamd_server.core.billing import Side
from dreamd_server.core.gauge import Gauge, Size
from dreamd_server.formats import Format

_NOISE = 0.1  # of the scale


class Calibration:
    def __init__(self, format: Format) -> None:
        self._format, self._gauge = format, Gauge()
        self._first = 0, 0  # the first call on this list: counted, and reported
        self._firsts: dict[int, tuple[int, int]] = {}

    def told(self, first_message: int, counted: int, reported: int) -> None:
        self._gauge = self._gauge.told(Size(counted), reported, self._format)
        self._first = self._firsts.setdefault(first_message, (counted, reported))

    def fixed_tokens(self, reported: int) -> int:
        """The tools and the system prompt: what the list's first call was billed for, beyond its messages."""
        first_counted, first_reported = self._first
        return min(max(round(first_reported - self._scale * first_counted), 0), reported)

    def at_full_size(self, sent: Side, context_tokens: int, real: Side) -> Side:
        """Tools blank old outputs, and their logs keep the text. A bill takes that for a provider that counts less.

        So dreamd's side, which has the newest outputs whole, would look smaller than it is.
        """
        fixed = self.fixed_tokens(real.input_tokens)
        total = min(round(fixed + self._scale * context_tokens), real.input_tokens)
        messages, unread = sent.input_tokens - fixed, sent.input_tokens - sent.cache_read_tokens
        if not 0 < messages < (total - fixed) * (1 - _NOISE):
            return sent
        read = sent.cache_read_tokens + round(max(sent.cache_read_tokens - fixed, 0) * ((total - fixed) / messages - 1))
        return Side(total, read, round(sent.cache_write_tokens * (total - read) / unread) if unread else 0)

    @property
    def _scale(self) -> float:
        return self._gauge.text_scale(self._format)
