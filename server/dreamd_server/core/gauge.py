"""Turns dreamd's count of a context into the provider's count of the whole request.

That is a line: a fixed part (tools, a system prompt that dreamd does not see), and a scale for the provider's
tokenizer. It goes through the latest report, so a change of tools shows at once. Its slope comes from the steps
between reports.
"""

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.formats import Format

ASSUMED_FIXED_TOKENS = 16_000
_ASSUMED_SCALES = {Format.ANTHROPIC: 1.5}
_ASSUMPTION_WEIGHT = 2_000  # it counts as a step of so many tokens
_HALF_LIFE_TOKENS = 100_000  # of a step's weight
_LEAST_SCALE, _MOST_SCALE = 0.5, 3.0  # beyond these, something other than the messages has changed
_MARGIN, _UNMEASURED_MARGIN = 0.03, 0.3


class Gauge(Struct, frozen=True, array_like=True):
    counted: int = 0  # the latest context that the provider reported on
    reported: int = 0  # 0 until it has
    steps_counted: float = 0
    steps_reported: float = 0
    unmeasured: int = 0  # what the log has gained since

    def told(self, counted: int, reported: int) -> "Gauge":
        """A figure far below the context's own is passed over: some servers report only what was not cached."""
        if not counted or reported < counted * _LEAST_SCALE:
            return self
        step, reported_step = counted - self.counted, reported - self.reported
        if not (self.reported and step and _LEAST_SCALE <= reported_step / step <= _MOST_SCALE):
            step = reported_step = 0
        kept = 0.5 ** (abs(step) / _HALF_LIFE_TOKENS)
        return Gauge(
            counted, reported, self.steps_counted * kept + abs(step), self.steps_reported * kept + abs(reported_step)
        )

    def grown(self, tokens: int) -> "Gauge":
        return replace(self, unmeasured=self.unmeasured + tokens) if self.reported and tokens else self

    def line(self, format: Format, assumed_fixed: int = ASSUMED_FIXED_TOKENS) -> tuple[float, float]:
        """The fixed part and the scale."""
        assumed = _ASSUMED_SCALES.get(format, 1.0)
        if not self.reported:
            return assumed_fixed, assumed
        scale = (self.steps_reported + assumed * _ASSUMPTION_WEIGHT) / (self.steps_counted + _ASSUMPTION_WEIGHT)
        scale = min(scale, self.reported / self.counted)
        return self.reported - scale * self.counted, scale

    def most_within(self, provider_tokens: int, format: Format, assumed_fixed: int) -> int:
        """The largest context that stays within so many, with a margin that grows while no usage is reported."""
        fixed, scale = self.line(format, assumed_fixed)
        if not self.reported:
            return int((provider_tokens - fixed) / scale)
        most = (provider_tokens / (1 + _MARGIN) - fixed) / scale
        return int(max(most - _UNMEASURED_MARGIN * self.unmeasured, most / (1 + _UNMEASURED_MARGIN)))
