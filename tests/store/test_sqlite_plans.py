import pytest

from dreamd_server.store.sqlite import database as sqlite


@pytest.mark.parametrize(("query", "arguments"), [("claim_job", 5), ("tenants_with_work", 0), ("backlog", 1)])
def test_looking_for_work_reads_only_the_sessions_that_have_some(open_store, query, arguments):
    plan = open_store("memory")._writer.execute(f"EXPLAIN QUERY PLAN {sqlite._QUERIES[query]}", [1] * arguments)
    assert any("dreamd_sessions_with_work" in step for *_, step in plan)
