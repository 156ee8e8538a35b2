"""What a replay found: each call's bill on both sides, and their sums."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from dreamd_server.api.call_conversions import savings as as_message
from dreamd_server.core.billing import Cause, Side
from dreamd_server.savings import Price, Totals
from dreamd_server.store.calls import DAY_SECONDS, Sums

Prices = Mapping[str, Price]


@dataclass(frozen=True, slots=True)
class ModelCall:
    # By dreamd's count of the messages.
    last_sequence: int
    history_tokens: int
    context_tokens: int
    cached_history_tokens: int  # the start that the call before had too
    cached_context_tokens: int
    # Whole requests, by the provider's count.
    baseline: Side
    sent: Side
    output_tokens: int = 0
    model: str = ""
    at: float = 0
    is_long_lived: bool = False
    cache_break: str = "none"

    def sums(self, with_cache: bool = True) -> Sums:
        sides = self.sent, self.baseline
        sent, baseline = sides if with_cache else (replace(s, cache_read_tokens=0, cache_write_tokens=0) for s in sides)
        dreamd, caller, time = (int(self.cache_break == cause.name.lower()) for cause in Cause if cause)
        about = (int(self.at // DAY_SECONDS), self.model, self.is_long_lived, False)
        return Sums(0, *about, 1, self.output_tokens, sent, baseline, (dreamd, caller, time))


@dataclass(frozen=True)
class Comparison:
    full_history: float
    dreamd: float
    ratio: float | None

    @classmethod
    def of(cls, full_history: float, dreamd: float) -> "Comparison":
        return cls(round(full_history, 6), round(dreamd, 6), round(full_history / dreamd, 3) if dreamd else None)

    @classmethod
    def sum(cls, parts: Sequence["Comparison"]) -> "Comparison":
        return cls.of(sum(part.full_history for part in parts), sum(part.dreamd for part in parts))


@dataclass(frozen=True)
class Savings:
    model_calls: int
    priced_calls: int  # the bills cover only these
    tokens_saved: int
    largest_prompt: Comparison
    tokens_sent: Comparison
    tokens_read_from_cache: Comparison
    bill: Comparison
    bill_with_caching: Comparison
    cache_breaks: dict[str, int]

    @classmethod
    def of(cls, calls: Sequence[ModelCall], prices: Prices) -> "Savings":
        totals, uncached = Totals(), Totals()
        for call in calls:
            totals.add(as_message(call.sums()), prices)
            uncached.add(as_message(call.sums(with_cache=False)), prices)
        return cls(
            totals.calls,
            totals.priced_calls,
            totals.saved_tokens,
            _largest((call.baseline.input_tokens, call.sent.input_tokens) for call in calls),
            Comparison.of(totals.baseline.input_tokens, totals.sent.input_tokens),
            Comparison.of(totals.baseline.cache_read_tokens, totals.sent.cache_read_tokens),
            Comparison.of(uncached.baseline.cost, uncached.sent.cost),
            Comparison.of(totals.baseline.cost, totals.sent.cost),
            totals.breaks,
        )

    @classmethod
    def sum(cls, parts: Sequence["Savings"]) -> "Savings":
        return cls(
            sum(part.model_calls for part in parts),
            sum(part.priced_calls for part in parts),
            sum(part.tokens_saved for part in parts),
            _largest((part.largest_prompt.full_history, part.largest_prompt.dreamd) for part in parts),
            Comparison.sum([part.tokens_sent for part in parts]),
            Comparison.sum([part.tokens_read_from_cache for part in parts]),
            Comparison.sum([part.bill for part in parts]),
            Comparison.sum([part.bill_with_caching for part in parts]),
            {cause: sum(part.cache_breaks[cause] for part in parts) for cause in Totals().breaks},
        )


def _largest(pairs: Iterable[tuple[float, float]]) -> Comparison:
    return Comparison.of(*map(max, zip((0, 0), *pairs, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Playback:
    """One conversation."""

    file: str
    conversation: str
    tool: str  # empty for a transcript or an export
    format: str
    is_estimated: bool  # no real usage stands behind either side
    session_id: str | None  # if it was kept
    messages: int
    usage: object = None  # the session's, at the end of a transcript
    checkpoints: int
    summarized_tokens: int  # what a model summariser was given to read
    summarizer_error: str
    calls_over_budget: int = 0  # these are not among `calls`
    calls_not_understood: int = 0  # the proxy would have passed these on unchanged
    calls: list[ModelCall]
    savings: Savings
