"""Reads that span a tenant's sessions."""

from math import inf

import pytest

from dreamd_server.store import calls, records
from tests.chat import answer, user


def converse(pod, session_id, team):
    pod.append(session_id, [user("Hello.")], labels={"team": team}, return_context=True)
    pod.append(session_id, [answer("Yes.")])


def test_the_newest_sessions_come_first(pod):
    for session_id, team in zip("bacb", "xyxx", strict=True):
        converse(pod, session_id, team)
    found = records.newest(pod.database, "default", (inf, 0), {}, 9)
    assert [record.id for record in found] == ["b", "c", "a"]
    after_first = records.newest(pod.database, "default", (found[0].updated_at, found[0].key), {"team": "x"}, 9)
    assert [record.id for record in after_first] == ["c"]
    assert records.newest(pod.database, "other", (inf, 0), {}, 9) == []


@pytest.mark.parametrize("few", [0, 5, 9], ids=["by a scan", "by one label", "by either"])
def test_a_rare_label_gives_the_same_pages_as_a_common_one_without_a_scan(pod, monkeypatch, few):
    for session_id in "éaBzcd":
        pod.append(session_id, [], labels={"app": "chat", "team": "y" if session_id == "c" else "x"})
    pod.sessions.delete("d")
    monkeypatch.setattr(records, "_FEW", few)
    database, labels, queries, read = pod.database, {"app": "chat", "team": "x"}, set(), pod.database.read
    monkeypatch.setattr(database, "read", lambda query, *values: queries.add(query) or read(query, *values))

    assert [record.id for record in records.page(database, "default", "", labels, 2)] == ["B", "a"]
    assert records.labelled_ids(database, "default", "a", labels, 9) == ["z", "é"]
    first, second = records.newest(database, "default", (inf, 0), labels, 2)
    rest = records.newest(database, "default", (second.updated_at, second.key), labels, 9)
    assert [record.id for record in (first, second, *rest)] == list("zBaé")
    assert records.page(database, "other", "", labels, 9) == []
    assert queries.isdisjoint({"sessions", "newest_sessions"}) == bool(few)


def test_the_sum_of_all_calls_is_that_of_the_matching_sessions(pod):
    for session_id, team in zip("abc", "xyx", strict=True):
        converse(pod, session_id, team)
    apart = calls.sums(pod.database, [pod.record(session_id).key for session_id in "ac"])
    together = calls.sums_of_all(pod.database, "default", {"team": "x"})
    assert sum(sums.calls for sums in together) == 2
    assert sum(sums.sent.input_tokens for sums in together) == sum(sums.sent.input_tokens for sums in apart)
    assert calls.sums_of_all(pod.database, "other", {}) == []
