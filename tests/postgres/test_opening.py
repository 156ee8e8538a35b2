import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dreamd_server.errors import CannotStart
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


def test_the_search_path_chooses_the_schema(postgres, name, open_store):
    postgres.sql("CREATE SCHEMA other AUTHORIZATION dreamd", name)
    Pod(open_store(postgres.url(name))).append("a", [])
    other = Pod(open_store(postgres.url(name) + "?options=-csearch_path%3Dother"))
    other.append("b", [])
    assert [record.id for record in records.page(other.database, DEFAULT_TENANT, "", {}, 9)] == ["b"]


def test_ids_keep_their_order_under_a_languages_collation(postgres, open_store):
    pod = Pod(open_store(postgres.url(postgres.create_database("LOCALE_PROVIDER icu ICU_LOCALE 'en'"))))
    for id in "aBc":
        pod.append(id, [])
    assert [record.id for record in records.page(pod.database, DEFAULT_TENANT, "B", {}, 9)] == ["a", "c"]


def test_a_database_that_cannot_hold_every_id_is_refused(postgres, open_store):
    with pytest.raises(CannotStart, match="ENCODING 'UTF8'"):
        open_store(postgres.url(postgres.create_database("ENCODING 'LATIN1'")))


def test_a_database_that_only_reads_is_refused(postgres, name, open_store):
    open_store(postgres.url(name))
    with pytest.raises(CannotStart, match="read-only"):
        open_store(postgres.url(name) + "?options=-cdefault_transaction_read_only%3Don")


@pytest.mark.parametrize(
    ("store", "cause"),
    [
        ("postgresql://dreamd:hunter2@{at}/postgres", "password authentication failed"),
        ("postgres://dreamd@{at}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://dreamd:" + PASSWORD + "@{at}/absent", '"absent" does not exist'),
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
    monkeypatch.delitem(sys.modules, "dreamd_server.store.postgres.database", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(CannotStart, match=r"dreamd-server\[postgres\]"):
        open_store("postgresql://127.0.0.1/dreamd")
