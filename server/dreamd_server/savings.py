"""Adds bills up, and prices them. Every command and page that shows a saving takes it from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, Provider

from dreamd.v1 import memory_pb2 as pb

ANY_MODEL = "*"
_MILLION = 1e6


class Price(NamedTuple):
    """For a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float


@dataclass
class Side:
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0  # of the priced calls, with their output

    @property
    def cache_hit_rate(self) -> float:
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else 0


@dataclass
class Totals:
    calls: int = 0
    measured_calls: int = 0
    priced_calls: int = 0
    output_tokens: int = 0
    sent: Side = field(default_factory=Side)
    baseline: Side = field(default_factory=Side)
    breaks: dict[str, int] = field(default_factory=lambda: {"dreamd": 0, "caller": 0, "time": 0})

    @property
    def saved_tokens(self) -> int:
        """Negative for a loss, as is `saved_cost`."""
        return self.baseline.input_tokens - self.sent.input_tokens

    @property
    def saved_cost(self) -> float | None:
        """None unless some call has a price."""
        return self.baseline.cost - self.sent.cost if self.priced_calls else None

    def merge(self, other: "Totals") -> None:
        self.calls += other.calls
        self.measured_calls += other.measured_calls
        self.priced_calls += other.priced_calls
        self.output_tokens += other.output_tokens
        for cause, breaks in other.breaks.items():
            self.breaks[cause] += breaks
        for side, more in ((self.sent, other.sent), (self.baseline, other.baseline)):
            side.input_tokens += more.input_tokens
            side.cache_read_tokens += more.cache_read_tokens
            side.cache_write_tokens += more.cache_write_tokens
            side.cost += more.cost

    def add(self, savings: pb.Savings, prices: Mapping[str, Price]) -> None:
        """`prices` are the user's own, by model or for ANY_MODEL. They go before the bundled table's."""
        bill = savings.bill
        self.calls += bill.calls
        self.measured_calls += bill.calls if bill.is_measured else 0
        self.output_tokens += bill.output_tokens
        for cause in self.breaks:
            self.breaks[cause] += getattr(savings, f"breaks_by_{cause}")
        costs = [cost(bill, tokens, savings.day.seconds, prices) for tokens in (bill.sent, bill.baseline)]
        self.priced_calls += 0 if None in costs else bill.calls
        for side, tokens, amount in zip((self.sent, self.baseline), (bill.sent, bill.baseline), costs, strict=True):
            side.input_tokens += tokens.total
            side.cache_read_tokens += tokens.cache_read
            side.cache_write_tokens += tokens.cache_write
            side.cost += amount or 0


def cost(bill: pb.Bill, tokens: pb.InputTokens, at: float, prices: Mapping[str, Price]) -> float | None:
    """Of one side of a bill, with its output. The table's prices are in US dollars, as they stood at that time."""
    if price := prices.get(bill.model) or prices.get(ANY_MODEL):
        uncached = tokens.total - tokens.cache_read - tokens.cache_write
        cached = tokens.cache_read * price.cache_read + tokens.cache_write * price.cache_write
        return (uncached * price.input + cached + bill.output_tokens * price.output) / _MILLION
    if not (bill.calls and (listed := listed_model(bill.model))):
        return None
    # The price of a token may depend on the size of its request, so the mean call is priced.
    written = tokens.cache_write // bill.calls
    usage = Usage(
        input_tokens=tokens.total // bill.calls,
        cache_read_tokens=tokens.cache_read // bill.calls,
        cache_write_tokens=written,
        cache_write_1h_tokens=written if bill.is_long_lived else 0,
        output_tokens=bill.output_tokens // bill.calls,
    )
    provider, model = listed
    mean = model.calc_price(usage, provider, genai_request_timestamp=datetime.fromtimestamp(at, UTC))
    return float(mean.total_price) * bill.calls


@lru_cache(1_000)
def listed_model(name: str) -> tuple[Provider, ModelInfo] | None:
    """From the table that genai-prices bundles. A gateway's prefix, as in `openai/gpt-5`, is passed over."""
    try:
        return get_snapshot().find_provider_model(name.rpartition("/")[2], None, None, None) if name else None
    except LookupError:
        return None
