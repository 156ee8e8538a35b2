"""Prometheus series. Labels are bounded and never name a session; every series exists from the start."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import prometheus_client
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.registry import Collector

from dreamd_server.core.billing import Bill, Cause
from dreamd_server.core.budget import STEPS
from dreamd_server.errors import Refusal
from dreamd_server.formats.refusals import Excess
from dreamd_server.logs import log
from dreamd_server.memory.protocol import OUTAGE_REASONS, REJECTION_REASONS

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

SLOW_SECONDS = 0.25  # as in the alert on slow appends
_CALL_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_JOB_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 900, 3600)

APPENDED_TOKENS = Counter("dreamd_appended_tokens", "Tokens stored by appends.")
CONTEXT_TOKENS = Histogram(
    "dreamd_context_tokens",
    "Size of each context served.",
    buckets=(1e3, 2e3, 4e3, 8e3, 16e3, 24e3, 32e3, 48e3, 64e3, 96e3, 128e3, 256e3, 512e3, 1e6),
)
MODEL_CALLS = Counter("dreamd_model_calls", "Contexts that a model answered.", ["figures"])
CALL_TOKENS = Counter(
    "dreamd_call_tokens", "Input tokens of model calls: as sent, and as they would have been.", ["side", "kind"]
)
SAVED_TOKENS = Counter("dreamd_saved_tokens", "Input tokens that model calls had fewer than their baseline.")
CACHE_BREAKS = Counter("dreamd_cache_breaks", "Model calls that lost the provider's cache.", ["cause"])
BUDGET_STEPS = Counter("dreamd_budget_steps", "Steps taken to fit a context into its budget.", ["step"])
PROVIDER_REFUSALS = Counter("dreamd_provider_refusals", "Contexts that a provider refused as too large.", ["excess"])
ERASED_MESSAGES = Counter("dreamd_erased_messages", "Messages that a bulk delete or a redaction took.", ["cause"])
EXPIRED = Counter("dreamd_expired", "What was erased for being idle.", ["kind"])
OVER_BUDGET = Counter("dreamd_over_budget", "Writes and reads that found no context to fit the budget.")
RECALLS = Counter("dreamd_recalls", "Calls of the recall tool.", ["outcome"])
FALLBACK_IN_USE = Gauge("dreamd_fallback_in_use", "Whether the sidecar makes do without this.", ["lacking"])
COMPACTION_TOKENS = Counter(
    "dreamd_compaction_tokens", "History compacted (input), and the memories built from it (output).", ["direction"]
)
COMPACTION_SECONDS = Histogram(
    "dreamd_compaction_duration_seconds",
    "Time that a compactor spent on one attempt.",
    ["outcome"],
    buckets=_JOB_SECONDS,
)
DEGRADED_CHECKPOINTS = Counter(
    "dreamd_degraded_checkpoints", "Checkpoints with a plain memory, because building the full one failed."
)
DAMAGED_PARTS = ("message", "checkpoint", "state", "index")
DAMAGED_READS = Counter("dreamd_damaged_reads", "Reads of something stored that failed its checksum.", ["part"])
FALLBACK_NOTES = Counter("dreamd_fallback_notes", "Checkpoints with built-in notes in place of the model's.")
QUEUE_SECONDS = Histogram(
    "dreamd_compaction_queue_seconds", "Time from a cut to the start of a draft.", buckets=_JOB_SECONDS
)
SUMMARIZER_TOKENS = Counter("dreamd_summarizer_tokens", "Tokens that the model reported.", ["direction"])
SUMMARIZER_ERRORS = Counter("dreamd_summarizer_errors", "Failed attempts to draft notes.", ["reason"])
PROXY_CALLS = Counter("dreamd_proxy_calls", "Requests that the proxy forwarded.", ["api", "outcome"])
PROXY_ERRORS = Counter("dreamd_proxy_errors", "Requests that the proxy refused, or that met a fault.", ["cause"])
PROXY_FAULTS = Counter("dreamd_proxy_faults", "Faults that a proxied call went on after.", ["cause"])
PROXY_ADDED_SECONDS = Histogram(
    "dreamd_proxy_added_seconds",
    "Time from a model call's last byte until it is forwarded.",
    buckets=_CALL_SECONDS,
)
PROXY_OPEN_STREAMS = Gauge("dreamd_proxy_open_streams", "Replies that are passing through the proxy.")
RPC_ERRORS = Counter("dreamd_rpc_errors", "RPCs that were refused, or failed.", ["cause"])
SLOW_REQUESTS = Counter("dreamd_slow_requests", "Requests that dreamd held up for over 250 ms.", ["door"])
RPC_SECONDS = Histogram(
    "dreamd_rpc_duration_seconds",
    "Time in an RPC's handler.",
    ["method", "code"],
    buckets=_CALL_SECONDS,
)


def start_series(metric: MetricWrapperBase, values: Iterable[str]) -> None:
    for value in values:
        metric.labels(value)


start_series(BUDGET_STEPS, STEPS)
start_series(SLOW_REQUESTS, ("grpc", "proxy"))
start_series(RECALLS, ("answered", "bad_arguments", "not_found"))
start_series(FALLBACK_IN_USE, ("tokenizer", "tenants_file"))
start_series(ERASED_MESSAGES, ("delete", "redact"))
start_series(DAMAGED_READS, DAMAGED_PARTS)
start_series(PROVIDER_REFUSALS, (excess.name.lower() for excess in Excess))
start_series(PROXY_FAULTS, ("store", "slow_store", "unknown_shape", "refused_context", "bug"))
start_series(COMPACTION_TOKENS, ("input", "output"))
start_series(COMPACTION_SECONDS, ("committed", "drafted", "deferred", "rejected", "outage", "stale", "error"))
start_series(SUMMARIZER_TOKENS, ("input", "output"))
start_series(SUMMARIZER_ERRORS, REJECTION_REASONS + OUTAGE_REASONS)


def start_proxy_series(calls: Iterable[tuple[str, str]], causes: Iterable[str]) -> None:
    """Their labels belong to the proxy, which this module may not import."""
    for api, outcome in calls:
        PROXY_CALLS.labels(api, outcome)
    start_series(PROXY_ERRORS, causes)


start_series(CACHE_BREAKS, (cause.name.lower() for cause in Cause if cause))
_CALLS = {True: MODEL_CALLS.labels("measured"), False: MODEL_CALLS.labels("estimated")}
_SENT, _BASELINE = (
    [CALL_TOKENS.labels(side, kind) for kind in ("uncached", "cache_read", "cache_write")]
    for side in ("sent", "baseline")
)


def note_slow(door: str, seconds: float, **fields: object) -> None:
    SLOW_REQUESTS.labels(door).inc()
    log.warning("slow request", door=door, seconds=round(seconds, 3), **fields)


def note_provider_refusal(excess: Excess, tenant: str, session_id: str) -> None:
    PROVIDER_REFUSALS.labels(cause := excess.name.lower()).inc()
    log.warning("a provider refused a context as too large", cause=cause, tenant=tenant, session_id=session_id)


def count_call(bill: Bill) -> None:
    _CALLS[bill.is_measured].inc()
    SAVED_TOKENS.inc(max(bill.baseline.input_tokens - bill.sent.input_tokens, 0))
    for (uncached, read, written), side in ((_SENT, bill.sent), (_BASELINE, bill.baseline)):
        uncached.inc(max(side.input_tokens - side.cache_read_tokens - side.cache_write_tokens, 0))
        read.inc(side.cache_read_tokens)
        written.inc(side.cache_write_tokens)
    if bill.cause:
        CACHE_BREAKS.labels(bill.cause.name.lower()).inc()


_STORE_GAUGES = {
    "dreamd_pending_checkpoints": "Checkpoints that are due, of the tenants served.",
    "dreamd_oldest_pending_seconds": "Age of the oldest pending checkpoint, of the tenants served.",
    "dreamd_store_bytes": "Size of the whole store.",
    "dreamd_unindexed_sessions": "Sessions that have changed since the search index last took them in.",
}
# Well inside Prometheus's 10 s, so that a store which hangs does not take the pod's other series with it.
_STORE_SECONDS = 3.0


class StoreGauges(Collector):
    """Read at each scrape. Pods that share a store and tenants report the same values; none while it is unreachable."""

    def __init__(self, measure: Callable[[], tuple[float, ...]]) -> None:
        self._measure = measure
        self._reader = ThreadPoolExecutor(1, "store-gauges")

    def collect(self) -> Iterator[GaugeMetricFamily]:
        values = self._read()
        yield GaugeMetricFamily("dreamd_store_up", "Whether the store answered this scrape.", values is not None)
        if values is not None:
            for (name, help), value in zip(_STORE_GAUGES.items(), values, strict=True):
                yield GaugeMetricFamily(name, help, value)

    def _read(self) -> tuple[float, ...] | None:
        reading = self._reader.submit(self._measure)
        try:
            return reading.result(_STORE_SECONDS)
        except (Refusal, TimeoutError):
            reading.cancel()
            return None
