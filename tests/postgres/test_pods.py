"""Real sidecars on one database."""

import json
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise
from urllib.error import HTTPError

import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from tests import chat
from tests.model_server import ModelServer, notes
from tests.postgres.servers import PASSWORD
from tests.sidecar import eventually

BUDGET = 6_000


@pytest.fixture
def start_pods(start_sidecar):
    def start(stores, **settings):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda store: start_sidecar(store=store, tokenizer="estimate", **settings), stores))

    return start


def committed(pod, session_id):
    return [checkpoint for checkpoint in pod.checkpoints(session_id) if checkpoint.state == pb.STATE_COMMITTED]


def test_pods_share_the_work_and_all_that_it_yields(postgres, name, start_pods, start_sidecar):
    with ModelServer() as model:
        stores = [postgres.url(name), postgres.url(name, pooled=True)]
        one, other = start_pods(stores, dream_tokens=0, **model.environment)
        one.append("a", [chat.system("Be brief.")], labels={"team": "blue"})
        events = other.stub.WatchSession(pb.WatchSessionRequest(session_id="a"), timeout=100)
        assert next(events).last_sequence == 1
        for number in range(13):
            (one, other)[number % 2].append("a", chat.task(f"ticket_{number}_x", 500))
        assert any(c.number == 12 and c.state == pb.STATE_COMMITTED for event in events for c in event.checkpoints)
        events.cancel()
        assert len(model.requests) == len(set(model.prompts)) == len(one.checkpoints("a")) == 12
    assert one.context("a") == other.context("a")
    assert "ticket_3_x" in other.call("SearchHistory", "a", query="ticket_3_x").hits[0].snippet
    assert [session.session_id for session in other.call("ListSessions", labels={"team": "blue"}).sessions] == ["a"]

    start_sidecar(store=stores[0], tokenizer="estimate", session_ttl="0.1s")
    eventually(lambda: not one.context("a").messages)
    assert not any(PASSWORD in pod.banner + pod.log + pod.get("/metrics") for pod in (one, other))


def test_a_paused_pods_job_is_taken_over_and_it_cannot_commit_on_waking(postgres, name, start_pods):
    with ModelServer(lambda _: notes("Done: by the sleeper.")) as slow, ModelServer() as quick:
        slow.hold()
        (sleeper,) = start_pods([postgres.url(name)], dream_tokens=0, lease_seconds=2, workers=1, **slow.environment)
        sleeper.append("a", chat.task("x", 3_000) + chat.task("y"))
        slow.wait_for_requests(1)
        sleeper.process.send_signal(signal.SIGSTOP)
        (heir,) = start_pods([postgres.url(name)], **quick.environment)
        heir.settle("a")
        before = heir.checkpoints("a")
        slow.release()
        sleeper.process.send_signal(signal.SIGCONT)
        ended = 'dreamd_compaction_duration_seconds_count{outcome="stale"} 1'
        eventually(lambda: ended in sleeper.get("/metrics"))
    assert [checkpoint.state for checkpoint in before] == [pb.STATE_SCRAP, pb.STATE_COMMITTED]
    assert sleeper.checkpoints("a") == before
    assert "sleeper" not in sleeper.session("a").memory


def test_a_stopped_pods_job_is_taken_over_without_waiting_for_its_lease(postgres, name, start_pods):
    with ModelServer() as slow, ModelServer() as quick:
        slow.hold()
        (leaver,) = start_pods([postgres.url(name)], dream_tokens=0, lease_seconds=3_600, **slow.environment)
        leaver.append("a", chat.task("x", 3_000) + chat.task("y"))
        slow.wait_for_requests(1)
        leaver.process.terminate()
        assert leaver.process.wait() == 0
        (heir,) = start_pods([postgres.url(name)], **quick.environment)
        eventually(lambda: committed(heir, "a"))


class Agent:
    """Sends each step to a random pod, retries as a client does, and checks each context."""

    def __init__(self, session_id, pods):
        self.session_id, self.sent, self.retries = session_id, [], Counter()
        self._pods, self._rng = pods, random.Random(session_id)
        self._context, self._cursor = [], ""

    def run(self, stop):
        self._step([chat.system("Be brief.")])
        for number in count():
            self._step([request := chat.user(f"Please check item_{number}.")])
            for round in range(self._rng.randrange(5)):
                self._step(chat.tool_round(self._rng.randrange(900), f"item_{number}_{round}"))
                assert request in self._context
            self._step([chat.answer(f"I checked item_{number}.")])
            if stop.is_set():
                return

    def _step(self, messages):
        context = eventually(lambda: self._attempt(messages)).context
        self.sent += messages
        self._context[context.reused :] = [json.loads(message.json) for message in context.messages]
        self._cursor = context.cursor
        assert context.last_sequence == len(self.sent)
        assert context.usage.context_tokens <= BUDGET
        assert self._context[0] == self.sent[0] and self._context[-len(messages) :] == messages
        assert all(("tool_calls" in one) == (after["role"] == "tool") for one, after in pairwise(self._context))

    def _attempt(self, messages):
        fields = {"request_id": str(len(self.sent)), "cursor": self._cursor, "return_context": True}
        try:
            return self._rng.choice(self._pods).append(self.session_id, messages, **fields)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.UNAVAILABLE, error
            self.retries["store" if "the store" in error.details() else "pod"] += 1


@pytest.mark.timeout(300)
def test_promises_hold_while_pods_die_and_the_database_restarts(postgres, name, start_pods):
    stores = [postgres.url(name), postgres.url(name), postgres.url(name, pooled=True)]
    pods = start_pods(stores, max_context_tokens=BUDGET, dream_tokens=1_000, lease_seconds=2)
    agents, stop = [Agent(f"agent-{number}", pods) for number in range(3)], threading.Event()

    def after_traffic():
        goals = [len(agent.sent) + 15 for agent in agents]
        is_met = lambda: all(len(agent.sent) >= goal for agent, goal in zip(agents, goals, strict=True))  # noqa: E731
        eventually(lambda: is_met() or any(run.done() for run in runs))

    def while_the_database_is_down():
        eventually(lambda: any(agent.retries["store"] for agent in agents))
        for pod in pods:
            assert pod.get("/healthz")
            with pytest.raises(HTTPError, match="503"):
                pod.get("/readyz")

    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(agent.run, stop) for agent in agents]
        try:
            after_traffic()
            pods[0].restart()
            after_traffic()
            postgres.crash()
            try:
                while_the_database_is_down()
            finally:
                postgres.start()
            after_traffic()
            pods[1].kill()
            after_traffic()
        finally:
            stop.set()
    for run in runs:
        run.result()

    assert any(agent.retries["pod"] for agent in agents)
    one, other = pods[0], pods[2]
    for agent in agents:
        one.settle(agent.session_id)
        history = [(message.sequence, json.loads(message.json)) for message in other.history(agent.session_id)]
        assert history == list(enumerate(agent.sent, start=1))
        context, checkpoints = one.context(agent.session_id), committed(other, agent.session_id)
        assert context == other.context(agent.session_id)
        covered = [at for c in checkpoints for at in range(c.first_sequence, c.last_sequence + 1)]
        assert covered and covered == list(range(1, len(covered) + 1))
        assert {message.sequence for message in context.messages} >= set(range(len(covered) + 1, len(history) + 1))


def test_an_export_from_sqlite_lives_on_in_postgresql(postgres, name, sidecar, session_id, start_sidecar):
    sidecar.append(session_id, [chat.system("Be brief.")], labels={"team": "blue"})
    for number in range(4):
        sidecar.append(session_id, chat.task(f"ticket_{number}_x", 9_000))
        sidecar.settle(session_id)
    grown = start_sidecar(store=postgres.url(name, pooled=True))

    def exported(pod):
        return [line for part in pod.call("ExportSession", session_id) for line in part.lines]

    assert grown.stub.ImportSession(iter([pb.ImportSessionRequest(lines=exported(sidecar))])).created
    assert committed(grown, session_id) and exported(grown) == exported(sidecar)
    assert grown.prompt(session_id) == sidecar.prompt(session_id)
    found = [pod.call("SearchHistory", session_id, query="ticket_1_x") for pod in (sidecar, grown)]
    assert found[0].hits and found[0] == found[1]
    for pod in (sidecar, grown):
        pod.append(session_id, chat.task("next", 9_000))
        pod.settle(session_id)
    assert grown.prompt(session_id) == sidecar.prompt(session_id)
