"""Tenants that share a store and its workers."""

import gzip
import json
import threading
from collections import Counter
from pathlib import Path

from structlog.testing import capture_logs

from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.shares import Shares
from dreamd_server.compactor.work import Compactor
from dreamd_server.memory.protocol import Outage
from dreamd_server.sessions import expiry
from dreamd_server.store import jobs
from tests.access.callers import Holder, tenants_file
from tests.chat import task, user
from tests.faults.rig import inline
from tests.model_server import failure, notes
from tests.sidecar import eventually
from tests.store.pod import Pod

FIRST_RELEASE = Path(__file__).parents[1] / "store_formats/1"


def pod_of(database, tenant):
    pod = Pod(database)
    pod.sessions = pod.sessions.of(tenant)
    return pod


def test_tenants_take_turns_however_old_long_or_live_a_backlog_is(database):
    pods = {tenant: pod_of(database, tenant) for tenant in ("big", "big-2", "small")}
    for number in range(70):
        pods["big"].cut(f"chat-{number}", 2)
    pods["big-2"].cut("chat-0", 3)
    pods["small"].cut("chat-0", 3)
    served = [*(f"idle-{number}" for number in range(20)), *pods]
    compactor = Compactor(pods["big"].sessions, None, inline, Backoff(), 600, Shares(lambda: served))
    with capture_logs() as logged:
        assert all(compactor.step() for _ in range(9))
    assert Counter(line["tenant"] for line in logged) == dict.fromkeys(pods, 3)


def test_the_next_worker_goes_to_the_tenant_that_has_fewest_and_the_spare_to_one_that_has_none():
    shares = Shares(lambda: "abc", workers=4)
    for tenant in "abc":
        shares.take_turn(tenant)
    assert [shares.in_line(running) for running in ("", "aab", "aaab", "aabc")] == [[*"abc"], [*"cba"], ["c"], []]


def test_slow_drafts_that_hold_every_worker_do_not_hold_up_another_tenant(start_sidecar, model, tmp_path):
    released = threading.Event()
    model.answer = lambda request: ("slow" in request.prompt and released.wait(100), notes())[1]
    path = tenants_file(tmp_path, "acme", "bolt")
    sidecar = start_sidecar(tenants_file=path, workers=2, dream_tokens=0, tokenizer="estimate", **model.environment)
    acme, bolt = Holder(sidecar, "token-of-acme"), Holder(sidecar, "token-of-bolt")
    try:
        for number in range(6):
            acme.append(f"chat-{number}", [*task("slow", 3_000), *task("next")])
        model.wait_for_requests(2)
        bolt.append("chat-0", [*task("quick", 3_000), *task("next")])
        bolt.settle("chat-0")
        assert bolt.checkpoints("chat-0")[0].summarizer == "stand-in"
        assert sum("slow" in prompt for prompt in model.prompts) == 2
    finally:
        released.set()


def test_a_server_neither_compacts_nor_counts_the_jobs_of_a_tenant_that_it_does_not_serve(database):
    ours, theirs = pod_of(database, "chat"), pod_of(database, "chat-bot")
    theirs.cut("chat-42")
    assert not ours.claim() and not jobs.backlog(database, ["chat", "bot"]).pending
    assert jobs.backlog(database, ["chat", "chat-bot"]).pending == 1 and theirs.claim().tenant == "chat-bot"


def test_a_tenant_is_not_told_of_a_failure_that_anothers_segments_caused(start_sidecar, model, tmp_path):
    path = tenants_file(tmp_path, "acme", "bolt")
    model.answer = lambda request: failure(503, headers={"Retry-After": "600"})
    sidecar = start_sidecar(tenants_file=path, dream_tokens=0, tokenizer="estimate", **model.environment)
    acme, bolt = Holder(sidecar, "token-of-acme"), Holder(sidecar, "token-of-bolt")
    for number in range(3):
        acme.append(f"chat-{number}", [*task("a", 3_000), *task("next")])
    eventually(lambda: sidecar.log.count("draft failed") == 3)
    for holder in (acme, bolt):
        holder.append("chat-42", [*task("a", 3_000), *task("next")])
    assert "HTTP 503" in acme.session("chat-42").last_error
    assert bolt.session("chat-42").last_error == "the model is failing, and will be tried again"


def test_every_tenant_is_told_of_a_failure_that_no_segment_can_cause():
    backoff = Backoff()
    assert not backoff.error_for("bolt")
    backoff.failed(backoff.begin((1, 1), tenant="acme"), Outage("auth", "the key was refused"))
    assert backoff.error_for("bolt") == "the key was refused"


def test_a_sweep_erases_only_the_sessions_of_the_tenants_served_and_logs_how_many(database):
    pods = {tenant: pod_of(database, tenant) for tenant in ("acme", "bolt", "default")}
    for pod in pods.values():
        pod.append("chat-42", [user("Hi.")])
    pods["acme"].append("chat-43", [user("Hi.")])
    with capture_logs() as logged:
        assert expiry.sweep(pods["default"].sessions, 1e-9, None, ["acme", "bolt", "idle"]) == 3
    assert [bool(pod.record("chat-42")) for pod in pods.values()] == [False, False, True]
    assert [(line["event"], line["tenant"], line["sessions"]) for line in logged] == [
        ("sessions expired", "acme", 2),
        ("sessions expired", "bolt", 1),
    ]


def test_two_workloads_on_one_database_each_have_their_own_chat_42(start_sidecar, postgres):
    store = postgres.url(postgres.emptied_database())
    shop = start_sidecar(store=store, tenant="shop", tokenizer="estimate")
    shop.append("chat-42", [user("From the shop.")])
    desk = start_sidecar(store=store, tenant="desk", tokenizer="estimate", session_ttl="0.2s")
    assert desk.append("chat-42", [user("From the desk.")]).last_sequence == 1
    eventually(lambda: '"tenant": "desk", "sessions": 1' in desk.log)
    assert not desk.call("ListSessions").sessions
    assert shop.prompt("chat-42") == [user("From the shop.")]


def test_what_the_first_release_stored_belongs_to_default(start_sidecar, tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((FIRST_RELEASE / "store.db.gz").read_bytes()))
    expected = json.loads(gzip.decompress((FIRST_RELEASE / "expected.json.gz").read_bytes()))
    path = tenants_file(tmp_path, "acme")
    sidecar = start_sidecar(store=tmp_path / "old.db", tenants_file=path, session_ttl="0.2s", tokenizer="estimate")
    acme = Holder(sidecar, "token-of-acme")
    assert not acme.call("ListSessions").sessions
    assert acme.append("chat", [user("Hi.")]).last_sequence == 1
    eventually(lambda: "sessions expired" in sidecar.log)

    tenants_file(tmp_path, "acme", "default")
    del sidecar.variables["DREAMD_SESSION_TTL"]
    sidecar.restart()
    default = Holder(sidecar, "token-of-default")
    logs = {each.session_id: default.history(each.session_id) for each in default.call("ListSessions").sessions}
    assert {id: [[each.json or each.content, each.pin] for each in log] for id, log in logs.items()} == {
        id: held["log"] for id, held in expected.items()
    }
