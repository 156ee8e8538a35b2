"""Each example's sidecar and agent, started with the manifests' own commands and variables, and a stand-in model."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pydoc_data.topics import topics
from urllib.error import HTTPError

import pytest

import dreamd
from dreamd_server.formats import Format
from tests import chat
from tests.deploy.manifests import Pod, built
from tests.deploy.programs import fetch
from tests.model_server import ModelServer, completion, failure
from tests.ports import free_port
from tests.postgres.servers import Postgres
from tests.proxy.caller import Caller, done
from tests.proxy.provider import Provider, reply_to
from tests.sidecar import eventually


def count_requests(request):
    return completion(f"That is request {sum(message['role'] == 'user' for message in request.body['messages'])}.")


def agent_secret(model):
    return {"agent": {"AGENT_MODEL": "stand-in", "OPENAI_API_KEY": "stand-in-key", "OPENAI_BASE_URL": model.url}}


@pytest.fixture(scope="module")
def shared_model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def model(shared_model):
    shared_model.answer, shared_model.requests = count_requests, []
    yield shared_model
    shared_model.release()


@pytest.fixture(scope="module")
def pod(shared_model, tmp_path_factory):
    with Pod(built("examples/sqlite"), agent_secret(shared_model), tmp_path_factory.mktemp("pod")) as running:
        yield running.start()


def status_of(action, *arguments):
    with pytest.raises(HTTPError) as refusal:
        action(*arguments)
    with refusal.value:
        return refusal.value.code


def test_probes_and_metrics_answer_on_the_declared_port(pod):
    assert pod.probe(pod.sidecar, "startupProbe") == pod.probe(pod.sidecar, "livenessProbe") == "OK\n"
    assert "dreamd_store_up 1.0" in fetch(pod.url(pod.sidecar, "dreamd-ops") + "/metrics")
    assert f"dreamd listening on {pod.address} " in pod.log(pod.sidecar)  # where every client looks by default


def test_agent_recalls_what_was_compacted(pod, model, session_id):
    def recall_then_answer(request):
        last = request.body["messages"][-1]
        if last["role"] == "tool":
            return completion(last["content"])
        return completion(None, tool_calls=[{"id": "c", "type": "function", "function": recall}])

    recall = {"name": "recall", "arguments": json.dumps({"query": "locker"})}
    pod.ask(session_id, "My locker is number 4417.")
    pod.ask(session_id, "Something else.")
    with dreamd.Client(pod.address) as client:
        assert client.session(session_id).compact()
    model.answer = recall_then_answer

    assert "4417" in pod.ask(session_id, "Which one is mine?")
    assert chat.user("My locker is number 4417.") not in model.requests[-1].body["messages"]


def test_agent_goes_on_after_the_model_fails(pod, model, session_id):
    model.answer = lambda request: failure(401)
    assert status_of(pod.ask, session_id, "One.") == 502
    model.answer = count_requests
    assert pod.ask(session_id, "Two.") == "That is request 2."


def test_agent_stores_no_answer_that_a_later_request_has_overtaken(pod, model, session_id):
    model.hold()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(pod.ask, session_id, "One.")
        model.wait_for_requests(1)
        second = threads.submit(pod.ask, session_id, "Two.")
        model.wait_for_requests(2)
        model.release()
    assert (status_of(first.result), second.result()) == (409, "That is request 2.")


@pytest.mark.parametrize(("path", "body"), [("/chat", b""), ("/chat", b"\xff"), ("/", b"Hello.")])
def test_agent_refuses_bad_input(pod, model, path, body):
    assert status_of(fetch, pod.url(pod.agent, "http") + path, body) == 400
    assert not model.requests


def test_sqlite_pod_finishes_its_task_and_its_replacement_has_the_session(model, tmp_path):
    with Pod(built("examples/sqlite"), agent_secret(model), tmp_path) as first, ThreadPoolExecutor() as threads:
        first.start()
        model.hold()
        answer = threads.submit(first.ask, "chat", "One.")
        model.wait_for_requests(1)
        first.processes["agent"].send_signal(signal.SIGTERM)
        model.release()
        assert answer.result() == "That is request 1."
        assert first.processes["agent"].wait() == 0
    with Pod(built("examples/sqlite"), agent_secret(model), tmp_path) as second:
        assert second.start().ask("chat", "Two.") == "That is request 2."


def test_postgres_pods_share_sessions_and_outlive_each_other_and_an_outage(model, tmp_path):
    with Postgres() as postgres:
        secrets = agent_secret(model) | {"dreamd": {"store": postgres.url(postgres.create_database())}}
        with Pod(built("examples/postgres"), secrets, tmp_path) as staying:
            assert staying.start().ask("chat", "One.") == "That is request 1."
            with Pod(built("examples/postgres"), secrets, tmp_path) as leaving:
                assert leaving.start().ask("chat", "Two.") == "That is request 2."
            assert staying.ask("chat", "Three.") == "That is request 3."

            metrics = staying.url(staying.sidecar, "dreamd-ops") + "/metrics"
            postgres.crash()
            assert staying.probe(staying.sidecar, "livenessProbe") == "OK\n"
            assert "dreamd_store_up 0.0" in fetch(metrics)
            postgres.start()
            eventually(lambda: "dreamd_store_up 1.0" in fetch(metrics))
            assert staying.ask("chat", "Four.") == "That is request 4."


def test_example_serves_on_an_ipv6_pod_address(model, tmp_path):
    with Pod(built("examples/sqlite"), agent_secret(model), tmp_path, address="::1") as pod:
        assert pod.start().ask("chat", "One.") == "That is request 1."


def test_config_map_can_move_the_listeners(tmp_path):
    grpc, proxy = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with Provider() as provider:
        settings = {"DREAMD_LISTEN": grpc, "DREAMD_PROXY_LISTEN": proxy, "DREAMD_ANTHROPIC_UPSTREAM": provider.url}
        with Pod(built("examples/sqlite"), {}, tmp_path, {"dreamd": settings}) as pod, dreamd.Client(grpc) as client:
            pod.start_sidecar()
            assert client.session("chat").append(chat.user("Hello.")).last_sequence == 1
            assert Caller(proxy).call(Format.ANTHROPIC, [chat.user("Hello.")]).status == 200


def test_sidecar_has_no_proxy_without_an_upstream(pod):
    assert "dreamd listening" in pod.log(pod.sidecar) and "proxy:" not in pod.log(pod.sidecar)


def test_an_upstream_is_enough_for_a_proxy_on_loopback_and_sigterm_still_stops_the_sidecar(tmp_path):
    with (
        Provider() as provider,
        Pod(built("examples/sqlite"), {}, tmp_path, {"dreamd": {"DREAMD_ANTHROPIC_UPSTREAM": provider.url}}) as pod,
    ):
        pod.start_sidecar()
        response = Caller(pod.proxy_address).call(Format.ANTHROPIC, [chat.user("Hello.")])
        assert (response.status, done(response)["outcome"]) == (200, "short")
        pod.processes["dreamd"].send_signal(signal.SIGTERM)
        assert pod.processes["dreamd"].wait() == 0
        assert f"proxy: http://{pod.proxy_address}" in pod.log(pod.sidecar)


def test_job_that_knows_nothing_of_dreamd_is_compacted(tmp_path):
    unread = sorted(topics, key=lambda topic: len(topics[topic]))
    texts = [topics[topic] for topic in unread]

    def read_every_topic(got):
        with dreamd.Client(pod.address) as client:
            eventually(lambda: not any(session.pending_checkpoints for session in client.sessions()))
        if not unread:
            return reply_to(got, [chat.answer("I have read it all.")], len(got.raw) // 4)
        call = chat.calls(f"call-{len(unread)}", arguments=json.dumps({"topic": unread.pop()}))
        return reply_to(got, [call], len(got.raw) // 4)

    secrets = {"agent": {"AGENT_MODEL": "stand-in", "OPENAI_API_KEY": "stand-in-key"}, "dreamd": {"store": "store.db"}}
    with (
        Provider() as provider,
        Pod(
            built("examples/proxy"), secrets, tmp_path, {"dreamd": {"DREAMD_OPENAI_UPSTREAM": f"{provider.url}/v1"}}
        ) as pod,
    ):
        provider.script = read_every_topic
        assert pod.start().processes["agent"].wait() == 0, pod.log(pod.agent)

    assert pod.log(pod.agent) == "I have read it all.\n"
    last = provider.received[-1]
    assert (last.headers["Authorization"], last.messages[-1]["content"]) == ("Bearer stand-in-key", texts[0])
    assert len(last.raw) < sum(map(len, texts)) * 2 // 3
