"""What a replay found: each call's bill on both sides, and their sums."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from msgspec.structs import astuple

from dreamd_server.api.call_conversions import savings as as_message
from dreamd_server.core.billing import Side
from dreamd_server.savings import Price, Totals
from dreamd_server.store.calls import DAY_SECONDS, Sums

Prices = Mapping[str, Price]
_PRICE_STEPS = (128_000, 200_000, 272_000)  # beyond these sizes of a request, some models cost more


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

    @property
    def tariff(self) -> tuple[int, str, bool, int, int]:
        """Equal for calls that have one price."""
        sent, baseline = (bisect_left(_PRICE_STEPS, side.input_tokens) for side in (self.sent, self.baseline))
        return int(self.at // DAY_SECONDS), self.model, self.is_long_lived, sent, baseline


def _summed(calls: list[ModelCall]) -> Sums:
    """Calls of one tariff. Looking up a price takes a third as long as playing a call."""

    def total(sides: Iterable[Side]) -> Side:
        return Side(*map(sum, zip(*map(astuple, sides), strict=True)))

    day, model, is_long_lived, *_ = calls[0].tariff
    output, breaks = sum(call.output_tokens for call in calls), Counter(call.cache_break for call in calls)
    sent, baseline = total(call.sent for call in calls), total(call.baseline for call in calls)
    causes = breaks["dreamd"], breaks["caller"], breaks["time"]
    return Sums(0, day, model, is_long_lived, False, len(calls), output, sent, baseline, causes)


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
        for _, alike in groupby(sorted(calls, key=attrgetter("tariff")), attrgetter("tariff")):
            sums = _summed(list(alike))
            totals.add(as_message(sums), prices)
            plain = sums._replace(sent=Side(sums.sent.input_tokens), baseline=Side(sums.baseline.input_tokens))
            uncached.add(as_message(plain), prices)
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
    tokenizer: str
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
