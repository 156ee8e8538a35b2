"""Turns dreamd's count of a context into the provider's count of the whole request.

That has a fixed part (tools, a system prompt that dreamd does not see), a scale for the provider's tokenizer, and
another for media, whose tokens dreamd can only estimate. The scales come from the steps between reports, and the fixed
part is what they leave of the latest one.
"""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.formats import Format

ASSUMED_FIXED_TOKENS = 16_000
_ASSUMED_SCALES = {Format.ANTHROPIC: 1.5}
_ASSUMPTION_WEIGHT = 2_000  # it counts as a step of so many tokens
_HALF_LIFE_TOKENS = 100_000  # of a step's weight
_LEAST_SCALE, _MOST_SCALE = 0.5, 3.0  # beyond these, something other than the messages has changed
_MARGIN, _UNMEASURED_MARGIN = 0.03, 0.3
_DOUBTFUL_SHARE = 0.25  # of the forecast


class Size(NamedTuple):
    """The size of a context, by dreamd's count."""

    tokens: int
    media_tokens: int = 0  # a part of them

    @property
    def text_tokens(self) -> int:
        return self.tokens - self.media_tokens


class Rates(NamedTuple):
    fixed: float
    scale: float
    media_scale: float

    def of(self, size: Size) -> float:
        """Without the fixed part."""
        return self.scale * size.text_tokens + self.media_scale * size.media_tokens


class Steps(Struct, frozen=True, array_like=True):
    """Sums of the changes between reports, in which old ones fade."""

    counted: float = 0
    reported: float = 0

    def plus(self, counted: int, reported: float) -> "Steps":
        kept = 0.5 ** (abs(counted) / _HALF_LIFE_TOKENS)
        return Steps(self.counted * kept + abs(counted), self.reported * kept + abs(reported))

    def scale(self, assumed: float) -> float:
        return (self.reported + assumed * _ASSUMPTION_WEIGHT) / (self.counted + _ASSUMPTION_WEIGHT)


class Gauge(Struct, frozen=True, array_like=True):
    size: Size = Size(0)  # of the latest context that the provider reported on
    reported: int = 0  # 0 until it has
    text: Steps = Steps()
    media: Steps = Steps()
    unmeasured: int = 0  # what the log has gained since
    doubted: int = 0  # by how much the last report was too high to believe

    def told(self, size: Size, reported: int, format: Format) -> "Gauge":
        """A figure far below the text's own is passed over: some servers report only what was not cached."""
        if not size.tokens or reported < max(size.text_tokens * _LEAST_SCALE, 1):
            return self
        text, media, step = self.text, self.media, reported - self.reported
        text_step, media_step = size.text_tokens - self.size.text_tokens, size.media_tokens - self.size.media_tokens
        if self.reported and media_step:
            for_media = step - self.text_scale(format) * text_step
            if abs(media_step) > abs(text_step) // 4 and for_media / media_step <= _MOST_SCALE:
                media = media.plus(media_step, max(for_media / media_step, 0) * media_step)
        elif self.reported and text_step and _LEAST_SCALE <= step / text_step <= _MOST_SCALE:
            text = text.plus(text_step, step)
        return Gauge(size, reported, text, media)

    def told_unless_doubtful(self, size: Size, reported: int, format: Format) -> "Gauge":
        """A sudden rise counts once it is reported twice. New tools give that, and a running total never does."""
        rates = self.rates(format)
        forecast = rates.fixed + rates.of(size)
        excess, tolerated = round(reported - forecast), _DOUBTFUL_SHARE * forecast
        could_be_text = excess <= (_MOST_SCALE - rates.scale) * abs(size.tokens - self.size.tokens)
        if self.reported and excess > tolerated and not could_be_text and abs(excess - self.doubted) > tolerated:
            return replace(self, doubted=excess)
        return self.told(size, reported, format)

    def grown(self, tokens: int) -> "Gauge":
        return replace(self, unmeasured=self.unmeasured + tokens) if self.reported and tokens else self

    def text_scale(self, format: Format) -> float:
        """The provider's tokens for each of dreamd's in text, judged only by the growth between reports."""
        return self.text.scale(_ASSUMED_SCALES.get(format, 1.0))

    def rates(self, format: Format, assumed_fixed: int = ASSUMED_FIXED_TOKENS) -> Rates:
        """Where the scales would leave less than nothing of the latest report, the estimates of media yield first."""
        scale, media_scale, size = self.text_scale(format), self.media.scale(1.0), self.size
        if not self.reported:
            return Rates(assumed_fixed, scale, media_scale)
        scale = min(scale, self.reported / max(size.text_tokens, 1))
        beside_text = self.reported - scale * size.text_tokens
        media_scale = min(media_scale, beside_text / size.media_tokens) if size.media_tokens else media_scale
        return Rates(beside_text - media_scale * size.media_tokens, scale, media_scale)

    def most_within(self, provider_tokens: int, format: Format, assumed_fixed: int) -> int:
        """The largest context that stays within so many, whether it is text or media.

        Its margin grows while no usage is reported.
        """
        fixed, *scales = self.rates(format, assumed_fixed)
        if not self.reported:
            return int((provider_tokens - fixed) / max(scales))
        scale = max(scales) if self.size.media_tokens else scales[0]
        most = (provider_tokens / (1 + _MARGIN) - fixed) / scale
        # What was appended is unmeasured, and so is all by which a context outgrows the reported one.
        beyond_the_reported = (most + _UNMEASURED_MARGIN * self.size.tokens) / (1 + _UNMEASURED_MARGIN)
        least = most / (1 + _UNMEASURED_MARGIN)
        return int(max(min(most - _UNMEASURED_MARGIN * self.unmeasured, beyond_the_reported), least))
