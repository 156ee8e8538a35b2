import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from dreamd_server.errors import Damaged, Exhausted, Unavailable
from dreamd_server.store import records
from dreamd_server.store.database import WriteConflict
from dreamd_server.transfer.exporting import export
from tests import chat
from tests.looking import context_of
from tests.postgres.relay import Relay
from tests.sidecar import eventually
from tests.store.pod import Pod

LINK, DATABASE = "dreamd_server.store.postgres.link", "dreamd_server.store.postgres.database"


def retried(action):
    def attempt():
        with suppress(Unavailable):
            return action()

    return eventually(attempt)


def before_each_message(postgres, name, plpgsql):
    postgres.sql(
        f"CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {plpgsql}; RETURN NEW; END $$;"
        "CREATE TRIGGER fault BEFORE INSERT ON dreamd_messages FOR EACH ROW EXECUTE FUNCTION fault()",
        name,
    )


@pytest.fixture
def relay(url):
    with Relay(urlsplit(url).port) as running:
        yield running


def test_calls_are_unavailable_while_the_database_is_down_and_nothing_is_lost(postgres, url, open_store):
    pod = Pod(open_store(url))
    pod.append("a", [chat.user("one")], "1")
    postgres.crash()
    try:
        with pytest.raises(Unavailable):
            context_of(pod.sessions, "a")  # though it is cached: another pod may have changed it
        with pytest.raises(Unavailable):
            pod.append("a", [chat.user("two")], "2")
    finally:
        postgres.start()
    retried(lambda: pod.append("a", [chat.user("two")], "2"))
    assert pod.said("a") == ["one", "two"]


def test_connections_that_were_dropped_while_idle_fail_no_call(postgres, name, open_store):
    pod = Pod(open_store(postgres.url(name)))
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: pod.append(str(number), []), range(40)))
    postgres.sql("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'dreamd'")
    assert pod.append("a", [chat.user("one")]).last_sequence == 1


def test_a_commit_whose_answer_never_comes_is_not_doubled(postgres, name, relay, open_store, monkeypatch):
    database = open_store(postgres.url(name, port=relay.port))
    pod, write = Pod(database), database.write
    pod.append("a", [chat.user("one")], "1")

    def write_into_silence(*arguments, **options):
        relay.answers = False
        return write(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="has not answered"):
        patch.setattr(f"{LINK}.SILENCE_SECONDS", 0.5)
        patch.setattr(database, "write", write_into_silence)
        pod.append("a", [chat.user("two")], "2")
    relay.answers = True
    assert retried(lambda: pod.append("a", [chat.user("two")], "2")).last_sequence == 2
    assert pod.said("a") == ["one", "two"]


def test_a_pod_that_stalls_halfway_through_a_write_loses_its_locks(postgres, name, url, relay, open_store, monkeypatch):
    stalled = Pod(open_store(postgres.url(name, port=relay.port)))
    stalled.append("a", [chat.user("one")])
    relay.bytes_to_send = 50_000
    with ThreadPoolExecutor() as threads:
        attempt = threads.submit(stalled.append, "a", [chat.user(random.Random(0).randbytes(200_000).hex())])
        holders = "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND usename = 'dreamd'"
        eventually(lambda: postgres.sql(holders))
        monkeypatch.setattr(f"{DATABASE}.STALL_SECONDS", 0.5)
        other = Pod(open_store(url))
        retried(lambda: other.append("a", [chat.user("two")], "2"))
        assert isinstance(attempt.exception(), Unavailable)
    assert other.said("a") == ["one", "two"]


def test_a_lock_that_is_never_freed_stops_only_that_sessions_writes(postgres, name, url, open_store, monkeypatch):
    monkeypatch.setattr(f"{LINK}.LOCK_SECONDS", 0.1)
    pod = Pod(open_store(url))
    pod.cut("a", 2)
    with postgres.connect(name) as operator, operator.transaction():
        operator.execute("SELECT FROM dreamd_sessions FOR UPDATE")
        operator.execute("SELECT FROM dreamd_checkpoints WHERE number = 1 FOR UPDATE")
        with pytest.raises(Unavailable, match="lock timeout"):
            pod.append("a", [chat.user("blocked")])
        assert context_of(pod.sessions, "a").last_sequence == 6
        assert pod.append("b", [chat.user("free")]).last_sequence == 1
        assert pod.claim().segment.number == 2


def test_a_full_disk_refuses_appends_and_still_serves_and_deletes(postgres, name, open_store):
    pod = Pod(open_store(postgres.url(name)))
    pod.append("a", [chat.user("one")])
    before_each_message(postgres, name, "RAISE disk_full")
    with pytest.raises(Exhausted, match="the store is full"):
        pod.append("a", [chat.user("two")])
    assert context_of(pod.sessions, "a").last_sequence == 1
    assert pod.sessions.delete("a")


@pytest.mark.parametrize(("configured", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synchronous_whatever_the_default(postgres, open_store, configured, used):
    name = postgres.create_database()
    postgres.sql(f"ALTER DATABASE {name} SET synchronous_commit = {configured}")
    pods = [Pod(open_store(postgres.url(name, pooled))) for pooled in (False, True)]
    before_each_message(postgres, name, "NEW.sync_key = current_setting('synchronous_commit')")
    for pod in pods:
        pod.append("a", [chat.user("one")])
    assert [entry.key for entry in pods[0].log("a")] == [used, used]


def test_no_setting_stays_behind_for_pgbouncers_other_clients(postgres, name, open_store):
    import psycopg

    url = postgres.url(name, pooled=True)
    Pod(open_store(url)).cut("a")
    left = "SELECT name FROM pg_prepared_statements UNION SELECT name FROM pg_settings WHERE source = 'session'"
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as neighbour:
        found = {setting for _ in range(8) for (setting,) in neighbour.execute(left)}
    assert found <= {"application_name", "client_encoding"}  # PgBouncer's own doing


def test_a_conflict_puts_no_value_in_the_databases_log(postgres, name, url, open_store):
    pod = Pod(open_store(url))
    pod.append("a", [])
    old = pod.record("a")
    pod.append("a", [chat.user("later")])
    old.labels = {"label": "private words"}
    with pytest.raises(WriteConflict):
        pod.database.write([records.saving(old), records.labelling(old)])
    assert "another dreamd wrote first" in postgres.log
    assert "private words" not in postgres.log


def test_a_flipped_bit_is_named_and_exported_as_a_remark(postgres, name, open_store):
    Pod(open_store(postgres.url(name))).append("a", [chat.user("Pay 100."), chat.answer("Paid.")])
    postgres.sql(
        "UPDATE dreamd_messages SET body = set_bit(body, 160, 1 - get_bit(body, 160)) WHERE sequence = 2", name
    )
    pod = Pod(open_store(postgres.url(name)))
    with pytest.raises(Damaged, match="message 2 of session 'a'"):
        context_of(pod.sessions, "a")
    _, first, second, *_ = export(pod.database, "default", "a")
    assert (first.damaged, second.damaged, "was damaged" in second.json) == (False, True, True)


def test_no_pod_serves_what_a_restore_took_back(postgres, name, open_store):
    pod = Pod(open_store(postgres.url(name)))
    pod.append("a", [chat.user("kept")])
    postgres.sql("CREATE TABLE backup AS TABLE dreamd_sessions", name)
    pod.append("a", [chat.user("lost")])
    context_of(pod.sessions, "a")
    postgres.sql(
        "DELETE FROM dreamd_messages WHERE sequence = 2;"
        "UPDATE dreamd_sessions SET (version, state) = (SELECT version, state FROM backup)",
        name,
    )
    postgres.crash()
    postgres.start()
    other = Pod(open_store(postgres.url(name)))
    other.append("a", [chat.user("written since")])
    assert retried(lambda: context_of(pod.sessions, "a")) == context_of(other.sessions, "a")
