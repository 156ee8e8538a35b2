import re
import threading

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import metrics
from dreamd_server.errors import Unavailable
from dreamd_server.savings import Totals
from tests import chat
from tests.deploy.programs import ROOT, run
from tests.model_server import ModelServer, failure, notes
from tests.sidecar import eventually


def families(sidecar):
    return [f for f in text_string_to_metric_families(sidecar.get("/metrics")) if f.name.startswith("dreamd_")]


def total(sidecar, name, **labels):
    samples = [s for f in families(sidecar) for s in f.samples if s.name == name and labels.items() <= s.labels.items()]
    assert samples, f"there is no {name} with {labels}"
    return sum(sample.value for sample in samples)


def series(sidecar):
    return {(s.name, *sorted(s.labels.items())) for family in families(sidecar) for s in family.samples}


def test_promtool_finds_nothing_to_object_to(sidecar):
    run("promtool", "check", "metrics", input=sidecar.get("/metrics"))


def test_manual_lists_every_metric_with_its_type_and_labels(sidecar):
    rows = re.findall(r"^\| `(dreamd_\w+)(?:\{(.*)\})?` \| (\w+) \|", (ROOT / "docs/monitoring.md").read_text(), re.M)
    served = {
        (f.name + "_total" * (f.type == "counter"), ",".join(sorted(f.samples[0].labels.keys() - {"le"})), f.type)
        for f in families(sidecar)
    }
    assert set(rows) == served


def test_manual_explains_every_outcome_step_and_reason(sidecar):
    manual = (ROOT / "docs/monitoring.md").read_text()
    values = {value for _, *labels in series(sidecar) for name, value in labels if name not in ("le", "method", "code")}
    assert values and not [value for value in values if f"`{value}`" not in manual]


def test_counters_equal_what_the_api_reported_and_work_adds_no_series(start_sidecar):
    sidecar = start_sidecar()
    at_start, usages = series(sidecar), []
    assert not [name for name, *_ in at_start if name.endswith("_created")]
    for number in range(5):
        for message in chat.task(f"item-{number}", 9_000):
            usages.append(sidecar.append("s", [message], return_context=True).context.usage)
        sidecar.settle("s")
    usages.append(sidecar.context("s").usage)
    for _ in range(2):
        sidecar.append("s", [chat.user("Stored once.")], request_id="repeated")
    with pytest.raises(grpc.RpcError):
        sidecar.append("s", [chat.user("Never stored.")], expected_sequence=1)
    checkpoints = [found for found in sidecar.checkpoints("s") if found.state == pb.STATE_COMMITTED]
    commits = "dreamd_compaction_duration_seconds_count"
    eventually(lambda: total(sidecar, commits, outcome="committed") == len(checkpoints) == 4)

    summed = Totals()
    for savings in sidecar.call("ListSavings", "s").sessions[0].savings:
        summed.add(savings, {})
    assert total(sidecar, "dreamd_saved_tokens_total") == summed.saved_tokens > 0
    assert total(sidecar, "dreamd_model_calls_total", figures="estimated") == summed.calls == 50
    assert total(sidecar, "dreamd_cache_breaks_total", cause="dreamd") == summed.breaks["dreamd"] > 0
    for side, sums in (("sent", summed.sent), ("baseline", summed.baseline)):
        assert total(sidecar, "dreamd_call_tokens_total", side=side) == sums.input_tokens
        assert total(sidecar, "dreamd_call_tokens_total", side=side, kind="cache_read") == sums.cache_read_tokens
    assert total(sidecar, "dreamd_appended_tokens_total") == sidecar.session("s").usage.history_tokens
    assert total(sidecar, "dreamd_context_tokens_sum") == sum(usage.context_tokens for usage in usages)
    assert total(sidecar, "dreamd_context_tokens_count") == len(usages)
    compacted = "dreamd_compaction_tokens_total"
    assert total(sidecar, compacted, direction="input") == sum(found.source_tokens for found in checkpoints)
    assert total(sidecar, compacted, direction="output") == sum(found.memory_tokens for found in checkpoints)
    assert total(sidecar, "dreamd_compaction_queue_seconds_count") == len(checkpoints)
    assert total(sidecar, "dreamd_rpc_duration_seconds_count", method="AppendMessage", code="OK") == len(usages) + 1
    assert total(sidecar, "dreamd_store_bytes") > 0
    assert all(("code", "ABORTED") in labels for _, *labels in series(sidecar) - at_start)


def test_an_outage_shows_as_errors_and_a_backlog_until_it_ends(start_sidecar):
    with ModelServer(lambda request: failure(503)) as model:
        sidecar = start_sidecar(**model.environment)
        sidecar.append("s", [*chat.task("a", 9_000), *chat.task("b")])
        eventually(lambda: total(sidecar, "dreamd_summarizer_errors_total", reason="server_error"))
        assert total(sidecar, "dreamd_pending_checkpoints") == 1
        assert total(sidecar, "dreamd_oldest_pending_seconds") > 0

        model.answer = lambda request: notes(prompt_tokens=12_345)
        sidecar.settle("s")

    assert total(sidecar, "dreamd_pending_checkpoints") == total(sidecar, "dreamd_oldest_pending_seconds") == 0
    assert total(sidecar, "dreamd_summarizer_tokens_total", direction="input") == 12_345
    assert total(sidecar, "dreamd_compaction_duration_seconds_count", outcome="outage") == len(model.requests) - 1


def gauges(collector):
    return {family.name: family.samples[0].value for family in collector.collect()}


def test_unreachable_store_is_reported_without_made_up_values():
    def refuse():
        raise Unavailable("the store is away")

    assert gauges(metrics.StoreGauges(refuse)) == {"dreamd_store_up": 0}


def test_store_that_hangs_holds_up_no_scrape_and_collects_no_queue_of_reads(monkeypatch):
    answers, reads = threading.Event(), []

    def hang():
        reads.append(None)
        answers.wait()
        return 1, 2, 3, 4

    collector = metrics.StoreGauges(hang)
    with monkeypatch.context() as impatient:
        impatient.setattr(metrics, "_STORE_SECONDS", 0.01)
        scrapes = [gauges(collector) for _ in range(5)]
    answers.set()

    assert scrapes == [{"dreamd_store_up": 0}] * 5
    assert gauges(collector)["dreamd_store_bytes"] == 3
    assert len(reads) <= 2
