"""A migration happens whole and once, and says who may use the store after it."""

# ruff: noqa: F811

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dreamd_server.errors import CannotStart, Unavailable
from dreamd_server.settings import Settings
from dreamd_server.store.opening import open_database
from dreamd_server.store.sqlite import schema as sqlite_schema
from dreamd_server.store.versions import migrations, version_after
from tests import chat
from tests.postgres.conftest import name, open_store, postgres, url  # noqa: F401
from tests.postgres.test_faults import retried
from tests.sidecar import eventually
from tests.store.pod import Pod
from tests.store_formats.fixtures import OF_SCHEMA_1, sqlite_copy, unpacked
from tests.store_formats.killed_migration import contents

KNOWN = len(sqlite_schema.MIGRATIONS)
ADDITIVE = f"-- oldest: {KNOWN}\nALTER TABLE dreamd_sessions ADD colour text;\n"
BREAKING = "CREATE TABLE dreamd_colours (name text);\n"
IN_POSTGRES = "dreamd_server.store.postgres"
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'relation'"


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def store(kind, request, tmp_path):
    if kind == "sqlite":
        return str(tmp_path / "dreamd.db")
    return request.getfixturevalue("postgres").url(request.getfixturevalue("name"))


@pytest.fixture
def later_dreamd(monkeypatch):
    """Opens a store as a dreamd would that has these migrations too."""

    def migrate(kind, store, *scripts):
        package = f"dreamd_server.store.{kind}"
        with monkeypatch.context() as patch:
            patch.setattr(f"{package}.schema.MIGRATIONS", [*migrations(package), *scripts])
            open_database(Settings(store=store)).close()

    return migrate


@pytest.fixture
def old_database(postgres, name):
    postgres.restore(name, unpacked(OF_SCHEMA_1, "postgres.sql"))
    return name


def say(store, text):
    with closing(open_database(Settings(store=store))) as database:
        (pod := Pod(database)).append("a", [chat.user(text)])
        return pod.said("a")


def test_both_stores_have_the_same_versions():
    assert version_after(migrations(IN_POSTGRES)) == version_after(sqlite_schema.MIGRATIONS)


def test_after_an_additive_migration_this_dreamd_starts_again(kind, store, later_dreamd):
    say(store, "one")
    later_dreamd(kind, store, ADDITIVE)
    assert say(store, "two") == ["one", "two"]
    later_dreamd(kind, store, ADDITIVE)  # would fail if it were run twice


@pytest.mark.parametrize("scripts", [[BREAKING], [BREAKING, ADDITIVE]], ids=["alone", "before an additive one"])
def test_after_any_other_it_is_refused(kind, store, later_dreamd, scripts):
    later_dreamd(kind, store, *scripts)
    with pytest.raises(
        CannotStart, match=f"version {KNOWN + len(scripts)}, which needs a dreamd of schema {KNOWN + 1} "
    ):
        say(store, "one")


def test_migrations_that_are_due_together_fail_together(kind, store, later_dreamd):
    say(store, "one")
    with pytest.raises(CannotStart, match="nowhere"):
        later_dreamd(kind, store, BREAKING, "DROP TABLE nowhere;")
    assert say(store, "two") == ["one", "two"]


def test_a_running_pod_stops_serving_once_it_is_too_old(url, open_store, later_dreamd, monkeypatch):
    monkeypatch.setattr(f"{IN_POSTGRES}.database.STALL_SECONDS", 0.1)
    pod = Pod(open_store(url))
    later_dreamd("postgres", url, ADDITIVE)
    assert pod.append("a", [chat.user("one")]).last_sequence == 1
    later_dreamd("postgres", url, ADDITIVE, BREAKING)
    eventually(lambda: pod.database.refusal)
    with pytest.raises(Unavailable, match="upgrade dreamd"):
        pod.append("a", [chat.user("two")])


def test_a_kill_at_any_statement_leaves_sqlite_as_it_was(tmp_path):
    path = sqlite_copy(OF_SCHEMA_1, tmp_path)
    before = "{} {}".format(*contents(path))
    output = subprocess.check_output([sys.executable, "-m", "tests.store_formats.killed_migration", path], text=True)
    *killed, last = output.splitlines()
    assert len(killed) > 30 and set(killed) == {before}
    assert last.startswith(f"{KNOWN} ")


@pytest.mark.parametrize("victim", ["the pod", "the database"])
def test_a_kill_halfway_leaves_postgres_in_one_version(postgres, old_database, open_store, victim):
    url, before = postgres.url(old_database), postgres.sql("TABLE dreamd_terms", old_database)
    opening = f"from {IN_POSTGRES}.opening import open_url; open_url({url!r})"
    with closing(postgres.connect(old_database)) as holder:
        holder.execute("BEGIN; LOCK dreamd_requests IN ACCESS SHARE MODE")  # the last table that it comes to
        pod = subprocess.Popen([sys.executable, "-c", opening])
        eventually(lambda: postgres.sql(WAITING))
        pod.kill()
        pod.wait()
        if victim == "the database":
            postgres.crash()
            postgres.start()
    # The database finishes a migration whose sender has died, unless that has waited too long for the lock.
    with postgres.connect(old_database) as reader, reader.transaction():
        terms = reader.execute("TABLE dreamd_terms").fetchall()  # waits for the end of the migration
        ((version, has_runs),) = reader.execute(
            "SELECT max(number), to_regclass('dreamd_runs') NOTNULL FROM dreamd_migrations"
        )
    assert (version, has_runs, terms) in [(1, False, before), *[(KNOWN, True, [])] * (victim == "the pod")]
    assert len(Pod(open_store(url)).log("chat")) == 22


def test_pods_that_start_together_upgrade_once(postgres, old_database, url, open_store):
    with ThreadPoolExecutor(6) as threads:
        pods = list(threads.map(lambda _: Pod(open_store(url)), range(6)))
    assert [pod.append("chat", [chat.user("Hello.")]).last_sequence for pod in pods] == list(range(23, 29))


def test_a_migration_gives_way_to_a_long_reader_and_tries_again(postgres, old_database, open_store, monkeypatch):
    monkeypatch.setattr(f"{IN_POSTGRES}.schema._TABLE_LOCK_SECONDS", 0.05)
    monkeypatch.setattr(f"{IN_POSTGRES}.opening._RETRY_AFTER_LOCK_SECONDS", 0.1)
    with postgres.connect(old_database) as backup, backup.transaction():
        backup.execute("LOCK dreamd_messages IN ACCESS SHARE MODE")
        pod = Pod(open_store(postgres.url(old_database)))
        with pytest.raises(Unavailable, match="holds a lock on its tables"):
            pod.record("chat")
        assert postgres.sql("SELECT count(*) FROM dreamd_sessions", old_database) == [(8,)]
    assert len(retried(lambda: pod.log("chat"))) == 22
