"""A real sidecar's spans, as a collector on loopback receives them."""
# ruff: noqa: E402, F811

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec

import grpc
import pytest

from tests.needs import require

require(find_spec("opentelemetry.sdk"), "needs the extra `otel`, which `make install-ci` installs")

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from opentelemetry.sdk.trace import TracerProvider

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from tests import chat
from tests.proxy.conftest import provider, start_proxy  # noqa: F401
from tests.proxy.provider import Provider, Scripted
from tests.proxy.test_recall_server import recall
from tests.sidecar import as_message, clean_environment, eventually, refused
from tests.test_logs import PRIVATE, lines

APPEND = "dreamd.v1.MemoryService/AppendMessage"


class Collector:
    def __init__(self):
        self.exports = []

    def Export(self, request, _=None):
        self.exports.append(request)
        return otlp.ExportTraceServiceResponse()

    def over_http(self, got):
        assert got.path == "/v1/traces"
        return Scripted([self.Export(otlp.ExportTraceServiceRequest.FromString(got.raw)).SerializeToString()])

    @property
    def spans(self):
        scopes = (scope for export in self.exports for each in export.resource_spans for scope in each.scope_spans)
        return [span for scope in scopes for span in scope.spans]

    def child(self, parent):
        """The one span under a span, or under a traceparent."""
        ids = parent.split("-")[1:3] if isinstance(parent, str) else [parent.trace_id.hex(), parent.span_id.hex()]
        (span,) = self.children(*ids)
        return span

    def children(self, *ids):
        return eventually(lambda: [s for s in self.spans if (s.trace_id.hex(), s.parent_span_id.hex()) == ids], 20)


@pytest.fixture
def collector():
    made = Collector()
    with Provider() as server:
        server.script = made.over_http
        made.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url, "OTEL_BSP_SCHEDULE_DELAY": 10}
        yield made
    assert PRIVATE not in str(made.exports)


def traceparent(flags="01"):
    return f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-{flags}"


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def append(sidecar, parent, message=None):
    request = pb.AppendMessageRequest(session_id="s", messages=[as_message(message or chat.user(PRIVATE))])
    return sidecar.stub.AppendMessage(request, metadata=[("traceparent", parent)])


def test_a_write_continues_the_callers_trace(start_sidecar, collector):
    sidecar = start_sidecar(**collector.variables)
    append(sidecar, unsampled := traceparent("00"))
    append(sidecar, f"no-{PRIVATE}")
    append(sidecar, parent := traceparent())
    span = collector.child(parent)
    assert (span.name, collector.child(span).name) == (APPEND, "store write")
    assert attributes(span).items() >= {"dreamd.session_id": "s", "dreamd.tenant": "default"}.items()
    assert attributes(collector.exports[0].resource_spans[0].resource)["service.name"] == "dreamd"
    assert not [each for each in collector.spans if each.trace_id.hex() in unsampled]
    assert [each.name for each in collector.spans if not each.parent_span_id] == [APPEND]

    with refused("INVALID_ARGUMENT"):
        append(sidecar, parent := traceparent(), {"role": PRIVATE})
    span = collector.child(parent)
    assert (span.status.code, attributes(span)["error.type"]) == (Status.STATUS_CODE_ERROR, "InvalidInput")

    request = pb.StreamAppendsRequest(append={"session_id": "s", "messages": [as_message(chat.user(PRIVATE))]})
    list(sidecar.stub.StreamAppends(iter([request]), metadata=[("traceparent", parent := traceparent())]))
    assert collector.child(parent).name == APPEND


def test_each_call_of_the_python_clients_joins_the_span_that_is_active(start_sidecar, collector):
    """From its third append on, a client uses one stream for them all."""
    sidecar, tracer, parents = start_sidecar(**collector.variables), TracerProvider().get_tracer("agent"), []

    @contextmanager
    def step():
        with tracer.start_as_current_span("step") as span:
            yield
        parents.append(f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-01")

    async def run():
        async with dreamd.AsyncClient(sidecar.address) as client:
            for _ in range(4):
                with step():
                    await client.session("async").append(chat.user(PRIVATE))

    asyncio.run(run())
    with dreamd.Client(sidecar.address) as client:
        for _ in range(4):
            with step():
                client.session("blocking").append(chat.user(PRIVATE))
        client.session("untraced").append(chat.user(PRIVATE))
    assert [collector.child(parent).name for parent in parents] == [APPEND] * 8
    (alone,) = eventually(lambda: [span for span in collector.spans if not span.parent_span_id])
    assert attributes(alone)["dreamd.session_id"] == "untraced"


def test_a_proxied_call_continues_the_trace_and_hands_it_on(start_proxy, provider, collector):
    proxy, parent = start_proxy(**collector.variables).proxy, traceparent()
    assert recall(proxy, {}, name=PRIVATE)[0]  # MCP's own spans would quote the name
    headers = {"Traceparent": parent, "tracestate": "a=b", "Authorization": f"Bearer {PRIVATE}"}
    proxy.call(Format.OPENAI_CHAT, [chat.user(PRIVATE + chat.bulk(40_000))], headers)
    span, got = collector.child(parent), provider.received[-1].headers
    assert attributes(span).items() >= {"dreamd.outcome": "whole", "http.response.status_code": 200}.items()
    stored, sent = collector.children(span.trace_id.hex(), span.span_id.hex())
    assert (stored.name, sent.name) == ("store write", "upstream call")
    assert got.get_all("traceparent") == [f"00-{span.trace_id.hex()}-{sent.span_id.hex()}-01"]
    assert got["tracestate"] == "a=b"

    for headers in ({}, {"traceparent": "junk"}):
        proxy.send("GET", f"/v1/files/{PRIVATE}?{PRIVATE}", headers=headers | {"openai-beta": "1"})
        assert provider.received[-1].headers["traceparent"] == headers.get("traceparent")
    proxy.send("GET", "/v1/../x", headers={"traceparent": (parent := traceparent())})
    assert attributes(collector.child(parent))["error.type"] == "bad_path"


def test_spans_go_over_grpc_and_the_last_ones_leave_at_the_stop(start_sidecar):
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    add_TraceServiceServicer_to_server(collector, server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    sidecar = start_sidecar(
        OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=endpoint,
        OTEL_EXPORTER_OTLP_PROTOCOL="grpc",
        OTEL_SERVICE_NAME="memory",
        OTEL_BSP_SCHEDULE_DELAY=600_000,
    )
    append(sidecar, parent := traceparent())
    sidecar.process.terminate()
    assert collector.child(parent).name == APPEND
    assert attributes(collector.exports[0].resource_spans[0].resource)["service.name"] == "memory"
    server.stop(0)


def test_a_collector_that_refuses_spans_is_logged_and_stops_no_write(start_sidecar, provider):
    provider.script = lambda _: Scripted(status=400)
    sidecar = start_sidecar(OTEL_EXPORTER_OTLP_ENDPOINT=provider.url, OTEL_BSP_SCHEDULE_DELAY=10)
    append(sidecar, traceparent())
    eventually(lambda: lines(sidecar, "spans not exported"))
    assert append(sidecar, traceparent()).last_sequence == 2


def test_without_an_endpoint_the_header_passes_untouched(start_proxy, provider):
    start_proxy().proxy.call(Format.OPENAI_CHAT, [chat.user("Hi.")], {"traceparent": (parent := traceparent())})
    assert provider.received[-1].headers["traceparent"] == parent


@pytest.mark.parametrize(
    ("first", "variables", "said"),
    [
        ("import dreamd_server.api.server", {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, "False False"),
        ("", {"OTEL_SDK_DISABLED": "true"}, "False False"),
        ("", {"OTEL_TRACES_EXPORTER": "none"}, "False False"),
        ("", {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "the protocol must be http/protobuf or grpc"),
        ("sys.modules['opentelemetry.sdk'] = None", {}, "dreamd-server[otel]"),
    ],
)
def test_tracing_stays_off_unimported_or_says_why(provider, first, variables, said):
    script = f"import sys\n{first}\nfrom dreamd_server import tracing\nwith tracing.exporting():\n"
    script += "    print(tracing.is_on(), 'opentelemetry' in sys.modules)"
    environment = clean_environment(**{"OTEL_EXPORTER_OTLP_ENDPOINT": provider.url} | variables)
    output = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout
    assert said in output and output.splitlines()[-1].startswith("False")
