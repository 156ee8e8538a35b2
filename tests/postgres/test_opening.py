import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from dreamd_server.errors import CannotStart, Unavailable
from dreamd_server.store import records
from dreamd_server.store.records import DEFAULT_TENANT
from tests import chat
from tests.postgres.servers import PASSWORD
from tests.store.pod import Pod


def test_pods_that_start_together_migrate_once(postgres, name, url, open_store):
    with ThreadPoolExecutor(6) as threads:
        pods = list(threads.map(lambda _: Pod(open_store(url)), range(6)))
    assert [pod.append("a", [chat.user("Hello.")]).last_sequence for pod in pods] == [1, 2, 3, 4, 5, 6]
    assert postgres.sql("SELECT number FROM dreamd_migrations", name) == [(1,), (2,)]


def test_a_migration_that_fails_leaves_nothing(postgres, name, open_store):
    postgres.sql("CREATE TABLE dreamd_terms ()", name)
    with pytest.raises(CannotStart, match='"dreamd_terms" already exists'):
        open_store(postgres.url(name))
    assert postgres.sql("SELECT relname FROM pg_stat_user_tables", name) == [("dreamd_terms",)]


def test_a_newer_schema_is_refused(postgres, name, open_store):
    open_store(postgres.url(name))
    postgres.sql("INSERT INTO dreamd_migrations SELECT max(number) + 1 FROM dreamd_migrations", name)
    with pytest.raises(CannotStart, match="upgrade dreamd"):
        open_store(postgres.url(name))


def test_a_current_schema_needs_no_right_to_create(postgres, name, open_store):
    open_store(postgres.url(name))
    postgres.sql("ALTER SCHEMA public OWNER TO postgres; GRANT USAGE ON SCHEMA public TO dreamd", name)
    assert Pod(open_store(postgres.url(name))).append("a", [chat.user("Hello.")]).last_sequence == 1


def ids(pod):
    return [record.id for record in records.page(pod.database, DEFAULT_TENANT, "", {}, 9)]


@pytest.fixture
def with_path(postgres, name, open_store):
    """`public` holds another team's session."""
    Pod(open_store(postgres.url(name))).append("theirs", [])
    postgres.sql('CREATE SCHEMA ours AUTHORIZATION dreamd; CREATE SCHEMA "A, ""b%" AUTHORIZATION dreamd', name)
    postgres.sql("CREATE SCHEMA closed", name)
    yield lambda path: Pod(
        open_store(postgres.url(name) + "?options=" + quote("-csearch_path=" + path.replace(" ", "\\ ")))
    )
    postgres.sql('DROP SCHEMA IF EXISTS ours, "A, ""b%", closed, dreamd CASCADE', name)


@pytest.mark.parametrize("path", ["ours", "ours,public", "OURS , public", '"$user",ours,public', '"A, ""b%",public'])
def test_only_the_first_schema_of_the_search_path_is_used(with_path, path):
    pod = with_path(path)
    pod.append("ours", [])
    assert (ids(pod), ids(with_path("public"))) == (["ours"], ["theirs"])


def test_the_roles_own_schema_comes_first_if_it_exists(postgres, name, with_path):
    assert ids(with_path('"$user",public')) == ["theirs"]
    postgres.sql("CREATE SCHEMA AUTHORIZATION dreamd", name)
    assert ids(with_path('"$user",public')) == []


@pytest.mark.parametrize("path", ["missing,public", "closed,public", "missing", ""])
def test_a_first_schema_that_cannot_be_used_is_not_passed_over(with_path, path):
    with pytest.raises(CannotStart, match="its first schema does not exist or is closed"):
        with_path(path)


@pytest.mark.parametrize("pooled", [False, True])
def test_losing_the_schema_does_not_lead_to_the_next(postgres, open_store, pooled):
    name = postgres.create_database()
    Pod(open_store(postgres.url(name))).append("theirs", [])
    postgres.sql(f"CREATE SCHEMA ours AUTHORIZATION dreamd; ALTER DATABASE {name} SET search_path = ours, public", name)
    pod = Pod(open_store(postgres.url(name, pooled)))
    assert ids(pod) == []
    postgres.sql("DROP SCHEMA ours CASCADE", name)
    with pytest.raises(Unavailable, match="does not exist"):
        ids(pod)


def test_ids_keep_their_order_under_a_languages_collation(postgres, open_store):
    pod = Pod(open_store(postgres.url(postgres.create_database("LOCALE_PROVIDER icu ICU_LOCALE 'en'"))))
    for id in "aBc":
        pod.append(id, [])
    assert [record.id for record in records.page(pod.database, DEFAULT_TENANT, "B", {}, 9)] == ["a", "c"]


def test_a_database_that_cannot_hold_every_id_is_refused(postgres, open_store):
    with pytest.raises(CannotStart, match="ENCODING 'UTF8'"):
        open_store(postgres.url(postgres.create_database("ENCODING 'LATIN1'")))


def test_a_database_that_only_reads_is_not_used(postgres, name, open_store):
    open_store(postgres.url(name))
    standby = Pod(open_store(postgres.url(name) + "?options=-cdefault_transaction_read_only%3Don"))
    with pytest.raises(Unavailable, match="read-only"):
        standby.record("a")


@pytest.mark.parametrize(
    ("store", "cause"),
    [
        ("postgresql://dreamd:hunter2@{at}/postgres", "password authentication failed"),
        ("postgres://dreamd@{at}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://dreamd:" + PASSWORD + "@{at}/absent", '"absent" does not exist'),
        ("postgresql://dreamd:hunter2@{at}/postgres?sslmode=maybe", "invalid sslmode"),
        ("postgresql://localhost:hunter2/postgres", "not a number"),
        ("postgresql://dreamd:a@hunter2@{at}/postgres", "percent-encode"),
        ("postgresql://dreamd:hunter2/a@{at}/postgres", "percent-encode"),
        ("postgresql://dreamd:hunter2%zz@{at}/postgres", "percent-encode"),
        ("postgresql://dreamd:hunter2%ff@{at}/postgres", "percent-encode"),
        ("postgresql://dreamd@{at}/postgres?password=a&hunter2", "percent-encode"),
        ("postgresql:/dreamd:hunter2@{at}/postgres", "postgresql:// URL"),
        ("postgresql+psycopg://dreamd:hunter2@{at}/postgres", "postgresql:// URL"),
        ("user=dreamd password=hunter2", "postgresql:// URL"),
    ],
)
def test_a_refusal_names_the_cause_and_not_the_password(postgres, open_store, store, cause):
    with pytest.raises(CannotStart, match=cause) as refusal:
        open_store(store.format(at=f"127.0.0.1:{postgres.port}"))
    assert not any(unwanted in str(refusal.value) for unwanted in ("hunter2", PASSWORD, "\n"))


def test_a_missing_extra_is_named(open_store, monkeypatch):
    monkeypatch.delitem(sys.modules, "dreamd_server.store.postgres.opening", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(CannotStart, match=r"dreamd-server\[postgres\]"):
        open_store("postgresql://127.0.0.1/dreamd")
