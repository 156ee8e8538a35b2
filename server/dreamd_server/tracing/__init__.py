"""OpenTelemetry spans, which hold ids and numbers, never content. Nothing is imported until an endpoint is set."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from dreamd_server.logs import described, log

if TYPE_CHECKING:
    from dreamd_server.tracing.sdk import Tracer

Headers = list[tuple[str, str]]

_tracer: "Tracer | None" = None
_NO_SPAN = nullcontext()


def _otlp_setting(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()


def _is_wanted() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() or "otlp"
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(_otlp_setting("ENDPOINT")) and "otlp" in exporters and not is_disabled


@contextmanager
def exporting() -> Iterator[None]:
    """A platform may set OTEL_* variables in every container, so a fault in them never stops the sidecar."""
    global _tracer
    _tracer = _new_tracer() if _is_wanted() else None
    try:
        yield
    finally:
        ending, _tracer = _tracer, None
        if ending:
            ending.close()


def _new_tracer() -> "Tracer | None":
    try:
        from dreamd_server.tracing.sdk import Tracer

        return Tracer(_otlp_setting("PROTOCOL") or "http/protobuf")
    except ImportError:
        error = "tracing needs an extra: pip install 'dreamd-server[otel]'"
    except Exception as fault:
        error = f"an OTEL_* variable cannot be used: {described(fault)}"
    log.warning("tracing is off", error=error)
    return None


def is_on() -> bool:
    return _tracer is not None


def serving(name: str, headers: Mapping[str, str]) -> AbstractContextManager[object]:
    """A request's span, under the caller's if the headers have a valid traceparent."""
    return _tracer.serving(name, headers) if _tracer else _NO_SPAN


def part(name: str) -> AbstractContextManager[object]:
    """A step of the request that is being served. Background work has no spans."""
    return _tracer.part(name) if _tracer else _NO_SPAN


def calling(name: str, headers: Headers) -> AbstractContextManager[Headers]:
    """A request that is passed on. Gives its headers, in which a valid traceparent now names this span."""
    return _tracer.calling(name, headers) if _tracer else nullcontext(headers)


def note(attributes: Mapping[str, str | int], error: str = "") -> None:
    """Adds to the current span. `error` is a kind of failure, never an exception's text."""
    if _tracer:
        _tracer.note(attributes, error)
