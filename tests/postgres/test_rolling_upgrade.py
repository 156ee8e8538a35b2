"""A pod of 0.1.0, run from the repository's history, beside pods of today."""

import json
import subprocess
from pathlib import Path

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests import chat
from tests.sidecar import Sidecar, as_message, refused

FIRST_RELEASE = "7c9b09a"
SETTINGS = {"tokenizer": "estimate", "dream_tokens": 300}


@pytest.fixture(scope="module")
def database(postgres):
    return postgres.create_database()


@pytest.fixture(scope="module")
def pods(postgres, database, tmp_path_factory):
    """The old pod has compacted the session `before` when the new one starts."""
    command = ["git", "archive", FIRST_RELEASE, "server", "clients/python"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    source, folder = tmp_path_factory.mktemp("old"), tmp_path_factory.mktemp("new")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    settings = SETTINGS | {"store": postgres.url(database)}
    old, new = Sidecar(source, PYTHONPATH="server:clients/python", **settings), Sidecar(folder, **settings)
    try:
        old.start().append("before", tasks("fog", "gulls", "nets"))
        old.settle("before")
        yield old, new.start()
    finally:
        old.kill()
        new.kill()


def tasks(*labels):
    return [message for label in labels for message in chat.task(label, 600)]


def log(pod, session_id):
    return [json.loads(message.json) for message in pod.history(session_id)]


def sync(pod, session_id, messages):
    keys = [f"{number} {json.dumps(message)[:80]}" for number, message in enumerate(messages)]
    return pod.call("SyncSession", session_id, keys=keys, messages=map(as_message, messages), return_context=True)


def test_a_session_goes_back_and_forth_and_new_pods_compact_it(pods):
    old, new = pods
    sent, cursor = tasks("fog", "gulls", "nets"), ""
    for number in range(6):
        pod = (new, old)[number % 2]
        for message in tasks(f"ticket_{number}_x"):
            cursor = pod.append("before", [message], return_context=True, cursor=cursor).context.cursor
            sent.append(message)
    new.settle("before")
    assert log(old, "before") == log(new, "before") == sent
    assert len({pod.session("before").memory.split("\n", 2)[2] for pod in pods}) == 1  # each has its own preamble
    assert all(words in old.session("before").memory for words in ("fog", "ticket_1_x", "ticket_4_x"))
    assert old.prompt("before")[1:] == new.prompt("before")[1:]


def test_what_an_old_pod_appends_or_rewinds_is_found_as_it_is(postgres, database, pods, session_id):
    old, new = pods
    new.append(session_id, tasks("kept", "ticket_1_x"), labels={"id": session_id})
    new.await_index()
    old.call("RewindSession", session_id, last_sequence=4)
    old.append(session_id, tasks("ticket_2_x"))
    new.await_index()
    old.append(session_id, tasks("ticket_3_x"))
    new.await_index()
    indexed = f"SELECT max(last) FROM dreamd_index JOIN dreamd_sessions ON session = key WHERE id = '{session_id}'"
    assert postgres.sql(indexed, database) == [(12,)]
    for number, is_there in [(1, False), (2, True), (3, True)]:
        hits = new.call("SearchSessions", query=f"ticket_{number}_x", labels={"id": session_id}).hits
        assert any(hit.exact for hit in hits) == is_there


def test_a_synced_list_goes_back_and_forth(pods, session_id):
    messages = []
    for number in range(4):
        messages += tasks(f"ticket_{number}_x")
        assert sync(pods[number % 2], session_id, messages).matched == len(messages) - 4
    assert sync(pods[0], session_id, [*messages[:5], chat.answer("Edited.")]).matched == 5
    assert sync(pods[1], session_id, messages).matched == 5
    assert log(pods[1], session_id) == messages


def test_an_old_pods_delete_leaves_no_row(postgres, database, pods, session_id):
    old, new = pods
    new.append(session_id, [*tasks("one", "two"), chat.user("Go on.")], return_context=True, labels={"a": "b"})
    assert new.call("ListCalls", session_id).calls
    new.settle(session_id)
    ((key,),) = postgres.sql(f"SELECT key FROM dreamd_sessions WHERE id = '{session_id}'", database)
    assert old.call("DeleteSession", session_id).existed
    naming = "SELECT table_name, column_name FROM information_schema.columns WHERE column_name ~ '^session(_key)?$'"
    for table, column in postgres.sql(naming, database):
        assert not postgres.sql(f"SELECT FROM {table} WHERE {column} = {key}", database), table


NEWS = {
    "a redaction": lambda pod, id: pod.call("Redact", id, text="ticket_1_x"),
    "a note": lambda pod, id: pod.call("AddNote", id, text="The harbour closes at dusk."),
    "a removed pin": lambda pod, id: pod.call("Unpin", id, name="plan"),
    "a branch": lambda pod, id: pod.call("RewindSession", id, last_sequence=5),
}


@pytest.mark.parametrize("news", NEWS)
def test_an_old_pod_cannot_touch_what_it_would_undo(pods, session_id, news):
    old, new = pods
    plan = pb.Message(json=json.dumps(chat.system("A plan.")), pin="plan")
    old.append(session_id, [plan, *tasks("ticket_1_x", "more")], return_context=True)  # so it has that in its cache
    NEWS[news](new, session_id)
    new.settle(session_id)
    before = new.history(session_id), new.context(session_id)
    for attempt in (
        lambda: old.context(session_id),
        lambda: old.append(session_id, [chat.user("Hello.")]),
        lambda: old.call("RewindSession", session_id, last_sequence=1),
    ):
        with refused("INTERNAL"):
            attempt()
    assert (new.history(session_id), new.context(session_id)) == before


def test_an_old_pods_sync_cannot_bring_back_a_redacted_text(pods, session_id):
    old, new = pods
    sync(old, session_id, messages := tasks("ticket_1_x", "more"))
    new.call("Redact", session_id, text="ticket_1_x")
    with refused("INTERNAL"):
        sync(old, session_id, messages)
    sync(new, session_id, [*messages, chat.user("Go on.")])
    assert "ticket_1_x" not in str(log(new, session_id))


def test_an_old_pod_cannot_reach_another_tenants_session(postgres, database, pods, start_sidecar, session_id):
    other = start_sidecar(store=postgres.url(database), tenant="other", **SETTINGS)
    other.append(session_id, [chat.user("Ours.")])
    for method in ("GetContext", "DeleteSession"):
        with refused("INTERNAL"):
            pods[0].call(method, session_id)
    assert log(other, session_id) == [chat.user("Ours.")]
