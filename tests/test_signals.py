"""Each refusal, fallback, slow request and bulk delete moves a series that was there from the start, and is logged."""
# ruff: noqa: F811

import os
from contextlib import closing, contextmanager
from importlib.util import find_spec

import apsw
import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.formats import Format
from tests import chat
from tests.access.callers import Holder, tenants_file
from tests.access.test_withdrawal import appending
from tests.model_server import failure
from tests.needs import require
from tests.ports import free_port
from tests.proxy.conftest import provider, start_proxy  # noqa: F401
from tests.proxy.provider import AWAIT_HANG_UP, PATHS, refusal, reply_to, request, stream
from tests.proxy.test_recall_server import recall
from tests.sidecar import eventually, refused
from tests.test_logs import PRIVATE, lines
from tests.test_metrics import total

CHAT = Format.OPENAI_CHAT
RPC_ERRORS, PROXY_ERRORS = "dreamd_rpc_errors_total", "dreamd_proxy_errors_total"
PROXY_FAULTS, WENT_ON = "dreamd_proxy_faults_total", "a proxied call went on after a fault"


@contextmanager
def signalled(sidecar, metric, event, by=1, **labels):
    """Gives a dict, which afterwards holds the event's latest line. `cause` is the same on both."""
    before, line = total(sidecar, metric, **labels), {}

    def logged():
        return [found for found in lines(sidecar, event) if labels.get("cause") in (None, found.get("cause"))]

    earlier = len(logged())
    yield line
    line.update(eventually(lambda: logged()[earlier:], 20)[-1])
    assert total(sidecar, metric, **labels) - before == by
    assert PRIVATE not in sidecar.log + sidecar.get("/metrics")


def test_refusals_over_grpc_are_told_apart(start_sidecar):
    sidecar, said = start_sidecar(), [chat.user(PRIVATE)]
    sidecar.append("s", said)
    for cause, attempt in [
        ("invalid", lambda: sidecar.append("s", [{"role": PRIVATE}])),
        ("too_large", lambda: sidecar.append("s", [chat.user("x" * limits.MESSAGE_BYTES)])),
        ("too_large", lambda: sidecar.append("s", said, labels={str(n): PRIVATE for n in range(limits.LABELS + 1)})),
        ("conflict", lambda: sidecar.append("s", said, expected_sequence=0)),
        ("not_found", lambda: sidecar.session("absent")),
        ("unknown_method", lambda: sidecar.channel.unary_unary(f"/dreamd.v1.MemoryService/{PRIVATE}")(b"")),
    ]:
        with signalled(sidecar, RPC_ERRORS, "request refused", cause=cause), pytest.raises(grpc.RpcError):
            attempt()

    with signalled(sidecar, "dreamd_over_budget_total", "no context fits the budget") as line:
        pinned = [chat.system(PRIVATE + chat.bulk(3_000)), *said]
        assert sidecar.append("tight", pinned, policy={"max_context_tokens": 2_000}).context_error.reason
    assert line["session_id"] == "tight" and "the budget is 2000" in line["error"]
    with signalled(sidecar, RPC_ERRORS, "request refused", cause="wrong_state"), refused("FAILED_PRECONDITION"):
        sidecar.context("tight")

    with signalled(sidecar, "dreamd_budget_steps_total", "context shortened", step="clip") as line:
        sidecar.append("clipped", [*said, *chat.tool_round(5_000)], policy={"max_context_tokens": 2_000})
    assert (line["cause"], line["session_id"]) == ("clip", "clipped")


def test_a_full_store_is_signalled_at_both_doors_and_so_is_a_slow_write(start_proxy):
    sidecar = start_proxy(store="memory", memory_store_mb=1)
    heavy = [chat.user(PRIVATE + os.urandom(3_000_000).hex())]  # its four million tokens take over a second to count
    with (
        signalled(sidecar, "dreamd_slow_requests_total", "slow request", door="grpc") as slow,
        signalled(sidecar, RPC_ERRORS, "request failed", cause="store_full"),
        refused("RESOURCE_EXHAUSTED"),
    ):
        sidecar.append("s", heavy)
    assert (slow["method"], slow["session_id"]) == ("AppendMessage", "s")
    with signalled(sidecar, PROXY_FAULTS, WENT_ON, cause="store") as line:
        assert sidecar.proxy.call(CHAT, [chat.user(os.urandom(1_200_000).hex())]).status == 200
    assert "full" in line["error"]


def test_a_store_that_is_away(start_proxy):
    require(find_spec("psycopg"), "needs the extra `postgres`")
    sidecar = start_proxy(store=f"postgresql://dreamd:{PRIVATE}@127.0.0.1:{free_port()}/dreamd")
    with signalled(sidecar, RPC_ERRORS, "request failed", cause="store_unavailable"), refused("UNAVAILABLE"):
        sidecar.context("s")
    with signalled(sidecar, PROXY_ERRORS, "the proxy refused a request", cause="recall_failed"):
        recall(sidecar.proxy, {"handle": "0" * 32, "query": PRIVATE})


def test_a_store_that_hangs_holds_up_a_proxied_call(start_proxy):
    sidecar = start_proxy()
    with (
        closing(apsw.Connection(str(sidecar.folder / "dreamd.db"))) as other,
        signalled(sidecar, "dreamd_slow_requests_total", "slow request", door="proxy"),
        signalled(sidecar, PROXY_FAULTS, WENT_ON, cause="slow_store"),
    ):
        other.set_busy_timeout(10_000)
        other.execute("BEGIN IMMEDIATE")
        assert sidecar.proxy.call(CHAT, [chat.user(PRIVATE + chat.bulk(33_000))]).status == 200


def test_one_stream_too_many_is_not_taken_for_a_full_store(start_sidecar, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from dreamd_server import limits\nlimits.STREAMS = 1\n")
    sidecar = start_sidecar(PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    sidecar.append("s", [chat.user("Hi.")])
    next(held := sidecar.stub.WatchSession(pb.WatchSessionRequest(session_id="s")))
    with signalled(sidecar, RPC_ERRORS, "request failed", cause="busy"), refused("RESOURCE_EXHAUSTED"):
        next(sidecar.stub.WatchSession(pb.WatchSessionRequest(session_id="s")))
    held.cancel()


def test_wrong_and_withdrawn_tokens_at_both_doors(start_proxy, provider, tmp_path):
    path = tenants_file(tmp_path, "acme", "other")
    sidecar = start_proxy(tenants_file=path)
    stranger, holder = Holder(sidecar, PRIVATE), Holder(sidecar, "token-of-acme")
    with signalled(sidecar, RPC_ERRORS, "request refused", cause="bad_token") as line, refused("UNAUTHENTICATED"):
        stranger.context("s")
    assert "127.0.0.1" in line["peer"]
    with signalled(sidecar, PROXY_ERRORS, "the proxy refused a request", cause="bad_token"):
        sidecar.proxy.call(CHAT, [chat.user("Hi.")], stranger.headers)

    provider.answer(stream([b": ping\n\n", AWAIT_HANG_UP]))
    connection = sidecar.proxy.begin("POST", PATHS[CHAT], request(CHAT, [chat.user("Hi.")]), holder.headers)
    reply, (idle, _) = connection.getresponse(), appending(holder)
    with (
        signalled(sidecar, RPC_ERRORS, "request refused", cause="withdrawn_token") as line,
        signalled(sidecar, PROXY_ERRORS, "the proxy refused a request", cause="withdrawn_token"),
    ):
        tenants_file(tmp_path, "other")
        idle.code()
    reply.close()
    assert line["tenant"] == "acme" and "token-of" not in sidecar.log

    with signalled(sidecar, "dreamd_fallback_in_use", "the tenants file has a fault", lacking="tenants_file"):
        path.unlink()
    tenants_file(tmp_path, "other")
    eventually(lambda: not total(sidecar, "dreamd_fallback_in_use"))


def test_a_flood_of_wrong_tokens_is_counted_in_full_and_hides_no_other_line(start_sidecar):
    sidecar = start_sidecar(token="right")
    for _ in range(600):
        with refused("UNAUTHENTICATED"):
            sidecar.context("s")
    assert total(sidecar, RPC_ERRORS, cause="bad_token") == 600
    assert 100 <= len(lines(sidecar, "request refused")) < 300
    with signalled(sidecar, RPC_ERRORS, "request refused", cause="not_found"), refused("NOT_FOUND"):
        Holder(sidecar, "right").session("absent")


def test_the_proxys_fallbacks_and_the_refusals_of_mcp(start_proxy, provider):
    sidecar = start_proxy()
    proxy, history = sidecar.proxy, [*chat.task(PRIVATE, 40_000), chat.user("Go on.")]
    with signalled(sidecar, PROXY_FAULTS, WENT_ON, cause="unknown_shape"):
        proxy.call(CHAT, [chat.user(chat.bulk(40_000)), {"role": PRIVATE, "content": PRIVATE}])
    with signalled(sidecar, "dreamd_provider_refusals_total", "a provider refused a context as too large"):
        provider.script = lambda _: refusal(400, PRIVATE, code="context_length_exceeded")
        proxy.call(CHAT, [chat.user(PRIVATE)])

    provider.script = lambda got: reply_to(got) if len(got.messages) == len(history) else refusal(400, PRIVATE)
    with signalled(sidecar, PROXY_FAULTS, WENT_ON, cause="refused_context"):
        while "original" not in proxy.call(CHAT, history).headers["x-dreamd"]:
            sidecar.settle(sidecar.call("ListSessions").sessions[0].session_id)
            history += [chat.answer("Fine."), *chat.task(f"item-{len(history)}", 8_000), chat.user("Go on.")]

    for attempt in (
        lambda: recall(proxy, {"query": PRIVATE}),
        lambda: recall(proxy, {}, name=PRIVATE),
        lambda: proxy.send("POST", "/mcp", PRIVATE.encode(), {"Content-Type": "application/json"}),
    ):
        with signalled(sidecar, PROXY_ERRORS, "the proxy refused a request", cause="bad_mcp"):
            attempt()
    for outcome, arguments in (("not_found", {"query": PRIVATE}), ("bad_arguments", {})):
        with signalled(sidecar, "dreamd_recalls_total", "recall refused", outcome=outcome):
            recall(proxy, {"handle": PRIVATE} | arguments)


def test_built_in_notes_count_as_a_fallback_only_in_place_of_a_models(start_sidecar, sidecar, session_id, model):
    model.answer, history = (
        lambda _: failure(400, f"content_filter: {PRIVATE}"),
        [*chat.task("a", 9_000), *chat.task("b")],
    )
    with_model = start_sidecar(**model.environment)
    with signalled(with_model, "dreamd_fallback_notes_total", "built-in notes committed") as line:
        with_model.append("s", history)
    assert "3 rejected drafts" in line["error"]
    with_model.call("Redact", "s", text="check a")  # which builds the checkpoint again
    eventually(lambda: len(lines(with_model, "checkpoint committed")) == 2)
    assert total(with_model, "dreamd_fallback_notes_total") == 1
    sidecar.append(session_id, history)
    sidecar.settle(session_id)
    assert not total(sidecar, "dreamd_fallback_notes_total")


def test_a_tokenizer_that_did_not_load(start_sidecar, sidecar, tmp_path):
    (tmp_path / "tiktoken_ext").mkdir()
    (tmp_path / "tiktoken_ext/openai_public.py").write_text("def o200k_base():\n    raise ConnectionError\n")
    offline = start_sidecar(PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    for running, expected in ((offline, 1), (sidecar, 0)):
        assert total(running, "dreamd_fallback_in_use", lacking="tokenizer") == expected
        assert len(lines(running, "the tokenizer did not load, so counts are estimates")) == expected


def test_redactions_bulk_deletes_and_expiry(start_sidecar):
    sidecar, labels = start_sidecar(), {"user": PRIVATE}
    for session_id in "ab":
        sidecar.append(session_id, [chat.user(PRIVATE), chat.answer("Noted.")], labels=labels)
    with signalled(sidecar, "dreamd_erased_messages_total", "data erased", by=2, cause="redact"):
        sidecar.call("Redact", labels=labels, text=PRIVATE)
    with signalled(sidecar, "dreamd_erased_messages_total", "data erased", by=4, cause="delete") as line:
        sidecar.call("DeleteSessions", labels=labels)
    assert (line["tenant"], line["sessions"]) == ("default", 2)

    forgetful = start_sidecar(session_ttl="0.1s")
    with signalled(forgetful, "dreamd_expired_total", "sessions expired", kind="sessions"):
        forgetful.append("s", [chat.user(PRIVATE)])
