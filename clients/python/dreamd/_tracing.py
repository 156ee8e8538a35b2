"""Hands the caller's OpenTelemetry trace on to the sidecar."""

import sys
from functools import cache
from typing import Any


def trace_headers() -> dict[str, str]:
    """`traceparent` and any `tracestate`, if a span is active. A program that has none pays for no import."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(headers)
    return headers


@cache
def _propagator() -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator()
