"""What a run of model calls costs with dreamd, against sending the full history each time."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import dreamd

# Prices as multiples of a plain input token.
CACHE_READ = 0.1
CACHE_WRITE = 1.25
_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class ModelCall:
    last_sequence: int
    history_tokens: int
    context_tokens: int
    # The leading tokens that the call before had sent too.
    cached_history_tokens: int
    cached_context_tokens: int


@dataclass(frozen=True)
class Comparison:
    full_history: float
    dreamd: float
    ratio: float | None

    @classmethod
    def of(cls, full_history: float, dreamd: float) -> "Comparison":
        return cls(round(full_history, 6), round(dreamd, 6), round(full_history / dreamd, 3) if dreamd else None)


@dataclass(frozen=True)
class Savings:
    model_calls: int
    tokens_saved: int
    largest_prompt: Comparison
    tokens_sent: Comparison
    bill: Comparison
    bill_with_caching: Comparison


def savings(calls: list[ModelCall], price_per_million: float) -> Savings:
    history, context = [call.history_tokens for call in calls], [call.context_tokens for call in calls]
    price = price_per_million / 1e6

    def cached_bill(total: int, cached: Iterable[int]) -> float:
        return price * (total * CACHE_WRITE - sum(cached) * (CACHE_WRITE - CACHE_READ))

    return Savings(
        model_calls=len(calls),
        tokens_saved=sum(history) - sum(context),
        largest_prompt=Comparison.of(max(history, default=0), max(context, default=0)),
        tokens_sent=Comparison.of(sum(history), sum(context)),
        bill=Comparison.of(price * sum(history), price * sum(context)),
        bill_with_caching=Comparison.of(
            cached_bill(sum(history), (call.cached_history_tokens for call in calls)),
            cached_bill(sum(context), (call.cached_context_tokens for call in calls)),
        ),
    )


@dataclass
class Meter:
    """Records the contexts that one session sends to its model."""

    calls: list[ModelCall] = field(default_factory=list)
    _previous: list[tuple[Any, int]] = field(default_factory=list)

    def record(self, context: dreamd.Context) -> None:
        usage, tokens = context.usage, context.tokens
        parts = [(context.system, usage.context_tokens - sum(tokens)), *zip(context.messages, tokens, strict=True)]
        cached = 0
        for old, new in zip(self._previous, parts, strict=False):
            if old != new:
                break
            cached += new[1]
        cached_history = self.calls[-1].history_tokens if self.calls else 0
        self.calls.append(
            ModelCall(context.last_sequence, usage.history_tokens, usage.context_tokens, cached_history, cached)
        )
        self._previous = parts


def settle(session: dreamd.Session) -> dreamd.SessionInfo:
    """Stands in for the seconds that a model or a person takes: waits until compaction is done or held up."""
    pause = _POLL_SECONDS
    while (info := session.info()).pending_checkpoints and not info.last_error:
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
    return info
