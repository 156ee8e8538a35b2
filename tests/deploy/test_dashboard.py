"""Every query of the dashboard, on a real Prometheus that scrapes a working sidecar. Grafana itself is not run."""

import json
import re
from contextlib import closing
from math import isfinite
from string import Template

import pytest
import yaml

from dreamd_server.formats import Format
from dreamd_server.savings import ANY_MODEL, Price, Totals
from tests import chat
from tests.deploy.programs import DEPLOY
from tests.deploy.prometheus import scraping
from tests.model_server import ModelServer, notes
from tests.ports import free_port
from tests.proxy.caller import Caller
from tests.proxy.provider import AWAIT_HANG_UP, PATHS, Provider, refusal, reply_to, request, stream
from tests.sidecar import Sidecar, eventually

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/dreamd.json").read_text())
VARIABLES = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
QUERIES = [(panel["title"], target["expr"]) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
MAY_BE_A_LOSS = ("Tokens saved", "Input bill saved")
ALL = {variable["name"]: variable["allValue"] for variable in VARIABLES}
COMPOSE = {"namespace": "local", "app": "dreamd", "pod": "dreamd"}
KUBERNETES = {"namespace": "shop", "app": "agent", "pod": "agent-0"}


def pod_monitor_job(target):
    """The PodMonitor's own rules, on a target with the labels that the operator and discovery would give it."""
    monitor = (DEPLOY / "kubernetes/monitoring/pod-monitor.yaml").read_text()
    in_snake_case = re.sub(r"(?<=[a-z])[A-Z](?=[a-z]+:)", lambda capital: f"_{capital[0].lower()}", monitor)
    (endpoint,) = yaml.safe_load(in_snake_case)["spec"]["podMetrics_endpoints"]
    labels = {"namespace": "shop", "pod": "agent-0", "__meta_kubernetes_pod_label_app_kubernetes_io_name": "agent"}
    return {
        "job_name": "monitoring/dreamd",
        "static_configs": [{"targets": [target], "labels": labels}],
        "relabel_configs": endpoint["relabelings"],
        "metric_relabel_configs": endpoint["metric_relabelings"],
    }


def configuration(target):
    shipped = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    shipped["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in shipped["rule_files"]]
    (job,) = shipped["scrape_configs"]
    job["static_configs"][0]["targets"] = [target]
    shipped["scrape_configs"].append(pod_monitor_job(target))
    return shipped


def work(sidecar):
    for number in range(4):
        sidecar.append("roomy", chat.task(f"item-{number}", 9_000), return_context=True)
    sidecar.append("tight", [chat.user("Go.")], policy={"max_context_tokens": 2_000})
    for _ in range(10):
        sidecar.append("tight", [chat.answer(chat.bulk(500)), chat.user("Go on.")])
    sidecar.append("billed", [chat.user("Go.")], return_context=True)
    for usage in (None, {"input_tokens": 9_000, "cache_read_tokens": 5_000, "cache_write_tokens": 3_000}):
        sidecar.append("billed", [chat.answer("Yes."), chat.user("Go on.")], return_context=True, reported_usage=usage)
    sidecar.settle("roomy")
    sidecar.settle("tight")
    sidecar.context("roomy")


def proxied_work(sidecar, provider):
    """Returns a connection whose reply is still streaming."""
    proxy, messages = Caller(sidecar.variables["DREAMD_PROXY_LISTEN"]), []
    for number in range(12):
        messages += chat.task(f"item-{number}", 8_000)
        proxy.call(Format.OPENAI_CHAT, messages[:-1])
        for session in sidecar.call("ListSessions").sessions:
            sidecar.settle(session.session_id)
    provider.script = lambda got: reply_to(got) if len(got.messages) > len(messages) else refusal(400, "No.")
    proxy.call(Format.OPENAI_CHAT, [*messages, chat.user("Go on.")])
    proxy.send("GET", "/v1/../models")
    provider.answer(stream([b": ping\n\n", AWAIT_HANG_UP]))
    connection = proxy.begin("POST", PATHS[Format.OPENAI_CHAT], request(Format.OPENAI_CHAT, [chat.user("Hi.")]))
    connection.getresponse().readline()
    return connection


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")

    def query(expression, variables=ALL):
        return ask(Template(expression).substitute(variables, __rate_interval="5m", __range="1h"))

    with ModelServer(lambda request: notes(prompt_tokens=len(request.prompt))) as model, Provider() as provider:
        sidecar = Sidecar(folder, **model.environment, **provider.settings, proxy_listen=f"127.0.0.1:{free_port()}")
        try:
            with scraping(folder, configuration(sidecar.start().ops_url.removeprefix("http://")), targets=2) as ask:
                work(sidecar)
                with closing(proxied_work(sidecar, provider)):
                    ((_, done),) = query("vector(time())")
                    eventually(lambda: len(query(f"timestamp(up) > {done}")) == 2)
                    query.sidecar = sidecar
                    yield query
        finally:
            sidecar.kill()


@pytest.mark.parametrize(("title", "expression"), QUERIES, ids=[title for title, _ in QUERIES])
def test_panel_shows_numbers_for_the_chosen_pod_only(query, title, expression):
    for variables in (ALL, COMPOSE, KUBERNETES):
        values = [value for _, value in query(expression, variables)]
        assert values and all(isfinite(value) and (value >= 0 or title in MAY_BE_A_LOSS) for value in values)
    assert not query(expression, ALL | {"pod": "another"})


@pytest.mark.parametrize("variable", VARIABLES, ids=list(ALL))
def test_variable_offers_what_is_scraped(query, variable):
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    assert {labels[label] for labels, _ in query(selector)} == {COMPOSE[label], KUBERNETES[label]}


def test_headline_figures_show_the_work(query):
    figures = {title: query(expression)[0][1] for title, expression in QUERIES}
    assert figures["Compression ratio"] > 1
    assert figures["Tokens saved"] > 0 and figures["Checkpoints"] > 0 and figures["Model tokens a second"] > 0


def test_savings_panels_give_the_sums_of_the_command(query):
    def shown(panel):
        """From the counters themselves, since a rate is extrapolated."""
        bare = (
            re.sub(r"(?:rate|increase)\((.*?)\[\$\w+\]\)", r"\1", text) for title, text in QUERIES if title == panel
        )
        return [series for expression in bare for series in query(expression, COMPOSE)]

    totals = Totals()
    for session in query.sidecar.call("ListSavings").sessions:
        for savings in session.savings:
            totals.add(savings, {ANY_MODEL: Price(1e6, 0, 0.1e6, 1.25e6)})
    sent, baseline = totals.sent, totals.baseline
    assert sent.cache_read_tokens and sent.cache_write_tokens and 0 < totals.measured_calls < totals.calls
    expected = {
        "Tokens saved": [totals.saved_tokens],
        "Input bill saved": [totals.saved_cost / baseline.cost],
        "Compression ratio": [baseline.input_tokens / sent.input_tokens],
        "Calls measured": [totals.measured_calls / totals.calls],
        "Input tokens a second": [sent.input_tokens, baseline.input_tokens],
        "Input bill a second": [sent.cost, baseline.cost],
        "Cache hit rate": [sent.cache_hit_rate, baseline.cache_hit_rate],
    }
    for panel, figures in expected.items():
        assert [value for _, value in shown(panel)] == pytest.approx(figures), panel
    assert {labels["cause"]: value for labels, value in shown("Cache breaks")} == totals.breaks


def test_proxy_panels_show_the_calls_a_fault_an_error_and_the_open_stream(query):
    def above_zero(panel):
        found = [series for title, expression in QUERIES if title == panel for series in query(expression, COMPOSE)]
        return [("".join(labels.values()), value) for labels, value in found if value > 0]

    assert dict(above_zero("Proxied calls")).keys() >= {"short", "compacted", "original"}
    assert dict(above_zero("Proxy faults and errors")).keys() >= {"refused_context", "bad_path"}
    assert len(above_zero("Time added by the proxy")) == 3
    assert above_zero("Open streams") == [("", 1)]


def test_pod_monitor_drops_only_the_buckets_of_failed_requests(query):
    def codes(series):
        return {labels["code"] for labels, _ in query(f'dreamd_rpc_duration_seconds_{series}{{namespace="shop"}}')}

    assert codes("bucket") == {"OK"}
    assert "INTERNAL" in codes("count")


def test_a_real_alert_fires_on_real_series(query):
    firing = 'ALERTS{alertname="DreamdMessagesLeftOut", alertstate="firing", namespace="shop", app="agent"}'
    assert eventually(lambda: query(firing))


def test_alerts_read_only_series_that_exist(query):
    (group,) = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        selectors = re.findall(r"\b(?:up|dreamd_\w+)(?:\{.*?\})?", rule["expr"])
        assert selectors and all(query(selector) for selector in selectors), rule["alert"]
