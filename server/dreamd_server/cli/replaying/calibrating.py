"""Learns from a log's real usage how the provider counted: the fixed part, and its tokens for one of dreamd's."""

from dreamd_server.core.gauge import Gauge, Rates, Size
from dreamd_server.formats import Format


class Calibration:
    def __init__(self, format: Format) -> None:
        self._format, self._gauge = format, Gauge()
        self._firsts: dict[int, tuple[int, int]] = {}  # by a list's first message: its first call, counted and reported

    def told(self, first_message: int, counted: int, reported: int) -> Rates:
        """The fixed part is what the list's first call was billed for, beyond its messages.

        Tools blank old outputs, and their logs keep the text. So the scale of the whole list may be far below that of
        its newest messages, which are what dreamd would have sent. The higher one counts.
        """
        self._gauge = self._gauge.told(Size(counted), reported, self._format)
        first_counted, first_reported = self._firsts.setdefault(first_message, (counted, reported))
        scale = self._gauge.text_scale(self._format)
        fixed = min(max(first_reported - scale * first_counted, 0), reported)
        scale = max(scale, (reported - fixed) / max(counted, 1))
        return Rates(fixed, scale, scale)
