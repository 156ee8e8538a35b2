"""The side of `tracing` that needs the OpenTelemetry SDK."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from dreamd_server.errors import InvalidInput
from dreamd_server.logs import log

_EXPORTERS = {"http/protobuf": "http", "grpc": "grpc"}
_FLUSH_SECONDS = 1
_W3C = TraceContextTextMapPropagator()


class _Reporting(SpanExporter):
    """The SDK tells of a failed export only through `logging`, which is off."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            return (result := self._exporter.export(spans))
        finally:
            if result is not SpanExportResult.SUCCESS:
                log.warning("spans not exported", count=len(spans))


class Tracer:
    """Its provider is not made the global one, or libraries would add spans of their own, which quote requests."""

    def __init__(self, protocol: str) -> None:
        if protocol not in _EXPORTERS:
            raise InvalidInput(f"the protocol must be {' or '.join(_EXPORTERS)}")
        exporter = import_module(f"opentelemetry.exporter.otlp.proto.{_EXPORTERS[protocol]}.trace_exporter")
        resource = Resource.create({SERVICE_NAME: "dreamd"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_Reporting(exporter.OTLPSpanExporter())))
        self._tracer = self._provider.get_tracer("dreamd")

    def close(self) -> None:
        """A collector that is away must not hold up the stop."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)

    def serving(self, name: str, headers: Mapping[str, str]) -> AbstractContextManager[object]:
        return self._span(name, SpanKind.SERVER, _W3C.extract(headers, Context()))

    def part(self, name: str) -> AbstractContextManager[object]:
        return self._span(name, SpanKind.INTERNAL) if get_current_span().is_recording() else nullcontext()

    @contextmanager
    def calling(self, name: str, headers: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
        with self._span(name, SpanKind.CLIENT):
            ours: dict[str, str] = {}
            if (
                get_current_span(_W3C.extract({key.lower(): value for key, value in headers}))
                .get_span_context()
                .is_valid
            ):
                _W3C.inject(ours)
            parent = ours.get("traceparent")
            yield [(key, parent if parent and key.lower() == "traceparent" else value) for key, value in headers]

    def note(self, attributes: Mapping[str, str | int], error: str = "") -> None:
        span = get_current_span()
        span.set_attributes(attributes)
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)

    @contextmanager
    def _span(self, name: str, kind: SpanKind, parent: Context | None = None) -> Iterator[None]:
        # The SDK would record an exception's text, which may quote a message.
        with self._tracer.start_as_current_span(
            name, parent, kind, record_exception=False, set_status_on_exception=False
        ):
            try:
                yield
            except Exception as error:
                self.note({}, type(error).__name__)
                raise
