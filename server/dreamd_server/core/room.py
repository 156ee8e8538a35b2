"""How much a context may hold: the policy's budget, within what the model takes."""

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.gauge import ASSUMED_FIXED_TOKENS, Gauge, Rates, Size
from dreamd_server.core.policy import Policy
from dreamd_server.formats import Format
from dreamd_server.formats.refusals import TooLarge

UNLIMITED = 10**12
REPLY_TOKENS = 16_000
_LEAST_DEFAULT_WINDOWS = {Format.ANTHROPIC: 200_000}
_LEAST_DEFAULT_WINDOW = 128_000
_LEAST_TO_BLAME = 3_000  # no model refuses so few tokens of messages for their own sake
_LEAST_SHARE = 16  # of the window, so that no report, however wrong, leaves a session without a context


def least_default_window(format: Format) -> int:
    return _LEAST_DEFAULT_WINDOWS.get(format, _LEAST_DEFAULT_WINDOW)


def policy_window(policy: Policy, format: Format) -> int:
    default = max(policy.max_context_tokens + ASSUMED_FIXED_TOKENS + REPLY_TOKENS, least_default_window(format))
    return policy.model_window_tokens or default


def usual_reply_tokens(window: int) -> int:
    return min(REPLY_TOKENS, window // 4)


class Limits(Struct, frozen=True, array_like=True):
    """What a provider has shown that it takes, in its own tokens. 0 stands for unknown."""

    window: int = 0
    reply: int = 0
    images: int = 0
    media_bytes: int = 0


class Room(Struct, frozen=True):
    tokens: int  # by dreamd's count
    images: int = UNLIMITED
    media_bytes: int = UNLIMITED


class Model(Struct, frozen=True):
    """All that a session knows of the model that reads its contexts."""

    format: Format
    gauge: Gauge
    limits: Limits

    def within(self, policy: Policy) -> "Model":
        """The model with the policy's limits, where the provider has shown no smaller ones."""
        known = self.limits
        limits = Limits(
            min(policy_window(policy, self.format), known.window or UNLIMITED),
            known.reply,
            min(policy.max_context_images, known.images or UNLIMITED),
            min(policy.max_context_bytes, known.media_bytes or UNLIMITED),
        )
        return Model(self.format, self.gauge, limits)

    def room(self, budget: int = UNLIMITED) -> Room:
        limits = self.limits
        if limits.window:
            reply = limits.reply or usual_reply_tokens(limits.window)
            fitting = self.gauge.most_within(limits.window - reply, self.format, self._assumed_fixed)
            budget = min(budget, max(fitting, limits.window // _LEAST_SHARE))
        return Room(budget, limits.images or UNLIMITED, limits.media_bytes or UNLIMITED)

    @property
    def rates(self) -> Rates:
        return self.gauge.rates(self.format, self._assumed_fixed)

    def request_tokens(self, size: Size) -> int:
        """What the provider is expected to count."""
        rates = self.rates
        return round(rates.fixed + rates.of(size))

    def told(self, size: Size, reported: int) -> "Model":
        """The model after its provider has accepted a request of that size, and counted `reported` tokens."""
        limits = replace(self.limits, window=0) if reported > self.limits.window else self.limits
        return Model(self.format, self.gauge.told_unless_doubtful(size, reported, self.format), limits)

    def refused(self, refusal: TooLarge, size: Size) -> "Model":
        """The model after a refusal, with clearly less room than that context took, unless it was too small to blame.

        A window that the provider names is kept as it is. One that must be guessed is a quarter less.
        """
        limits = replace(self.limits, reply=refusal.reply_tokens or self.limits.reply)
        if refusal.limit:
            reported = refusal.input_tokens or max(refusal.limit - limits.reply, self.request_tokens(size)) + 1
            gauge = self.gauge.told(size, reported, self.format)
            return Model(self.format, gauge, replace(limits, window=refusal.limit))
        if size.tokens < _LEAST_TO_BLAME:
            return self
        model = replace(self, limits=limits)
        window = min(model.request_tokens(size), limits.window or UNLIMITED)
        while model._with_window(window).room().tokens > size.tokens * 3 // 4:
            window = window * 19 // 20
        return model._with_window(window)

    def _with_window(self, window: int) -> "Model":
        return replace(self, limits=replace(self.limits, window=window))

    @property
    def _assumed_fixed(self) -> int:
        """A small model's callers send few tools."""
        return min(ASSUMED_FIXED_TOKENS, (self.limits.window or UNLIMITED) // 4)
