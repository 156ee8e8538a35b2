"""Work is counted in rows and index entries read, which no noise can change."""

import pytest

from dreamd_server.store import branches, jobs, records
from dreamd_server.store.records import DEFAULT_TENANT
from tests import chat
from tests.looking import context_of
from tests.store.pod import Pod

SESSIONS, DEPTH, BEHIND = 4_000, 2, 200
GROW = f"""
INSERT INTO dreamd_sessions (id, salt, created_at, updated_at, committed, cuts, is_outdated)
SELECT 'z' || n, '', 0, 0, CASE WHEN n > {BEHIND} THEN {DEPTH} ELSE {DEPTH - 1} END, {DEPTH}, false
FROM generate_series(1, {SESSIONS}) AS n;
CREATE TEMPORARY TABLE many AS
SELECT key, n, committed FROM dreamd_sessions, generate_series(1, {DEPTH}) AS n WHERE id LIKE 'z%';
INSERT INTO dreamd_messages SELECT key, n, 0, 'pin', NULL, '', '' FROM many;
INSERT INTO dreamd_requests SELECT key, n, n, '' FROM many;
INSERT INTO dreamd_runs (key, session, first, digest) SELECT key, key, 1, '' FROM many WHERE n = 1;
INSERT INTO dreamd_index SELECT key, key, n, n, '' FROM many;
INSERT INTO dreamd_labels SELECT key, 'kind', n FROM many;
INSERT INTO dreamd_checkpoints (session_key, number, first_sequence, last_sequence, tokens, covered_tokens,
  created_at, committed_at, ends_task, instructions, not_before)
SELECT key, n, n, n, 0, 0, 0, CASE WHEN n <= committed THEN 1 END, true, '', 'infinity' FROM many;
"""
COUNT = """
SELECT sum(pg_stat_get_xact_{}(oid))::bigint FROM pg_class WHERE relnamespace = 'public'::regnamespace
"""


def counting(database, monkeypatch, counter):
    """Returns a list that gets each transaction's queries, with what they added to one of PostgreSQL's counters."""
    counts, transact, count = [], database._transact, (COUNT.format(counter).encode(), ())

    def counted(calls):
        [(before,)], *rows, [(after,)] = transact([count, *calls, count])
        counts.append((after - before, [sql for sql, _ in calls]))
        return rows

    monkeypatch.setattr(database, "_transact", counted)
    return counts


def live_a_life(pod):
    pod.cut("a", 2)
    pod.append("a", [chat.user("Next.")], "request", labels={"kind": "small"})
    job = pod.claim()
    jobs.renew(pod.database, [job], 600)
    assert pod.commit(job)
    jobs.release_rejected(pod.database, pod.claim(), "a model")
    pod.sessions.rebuild("a", 1)
    assert not records.outdated(pod.database, 0, 8)
    assert context_of(Pod(pod.database).sessions, "a").messages
    pod.index()
    assert pod.search_sessions("next", kind="small").hits and pod.log("a") and pod.checkpoint_names("a")
    assert jobs.backlog(pod.database) and records.page(pod.database, DEFAULT_TENANT, "", {}, 1)
    assert not records.hidden_keys(pod.database, 1)
    pod.sessions.rewind("a", 1)
    pod.append("a", [chat.answer("Another."), *chat.task("more")])
    assert pod.commit(pod.claim()) and branches.set_aside(Pod(pod.database).archive("a"))
    pod.sessions.rewind("a", 0, branch=1)
    assert pod.sessions.delete("a")


@pytest.mark.parametrize("statistics", ["from when it was small", "fresh"])
def test_no_call_reads_other_sessions_rows(postgres, name, url, open_store, monkeypatch, statistics):
    pod = Pod(open_store(url))
    pod.append("b", chat.task("x"))
    postgres.sql(
        "VACUUM ANALYZE dreamd_sessions, dreamd_messages, dreamd_checkpoints, dreamd_requests, dreamd_runs", name
    )
    for _ in range(6):  # after five runs, a prepared statement may keep its plan
        live_a_life(pod)
    with postgres.connect(name) as operator:
        operator.execute("SET session_replication_role = replica")  # spares the checks of foreign keys
        operator.execute(GROW + "ANALYZE" * (statistics == "fresh"))
    counts = counting(pod.database, monkeypatch, "tuples_returned")
    live_a_life(pod)
    most, queries = max(counts)
    assert 0 < most < SESSIONS / 4, queries


def test_an_append_updates_no_index_of_the_sessions(postgres, name, open_store, monkeypatch):
    pod = Pod(open_store(postgres.url(name)))
    pod.append("a", [chat.user("Go.")])
    counts = counting(pod.database, monkeypatch, "tuples_hot_updated")
    for _ in range(100):
        pod.append("a", chat.tool_round(1))
    assert sum(count for count, _ in counts) == 100
