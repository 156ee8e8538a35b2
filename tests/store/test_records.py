import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dreamd_server.sessions import expiry
from dreamd_server.sessions.requests import Posted
from dreamd_server.store import index, records
from dreamd_server.store.database import Statement, WriteConflict
from dreamd_server.store.records import DEFAULT_TENANT
from tests import chat
from tests.looking import context_of
from tests.store.pod import Pod


def test_messages_come_back_byte_for_byte(pod):
    texts = [
        '{ "z": 1.50, "role": "user",\n"content": "NUL \\u0000, half a pair \\ud83d, 日本語, \'; -- $1 %s \\\\x00" }',
        json.dumps(chat.answer(random.Random(0).randbytes(400_000).hex())),
    ]
    pod.append("a", map(Posted, texts))
    assert [entry.json for entry in pod.log("a")] == texts


def test_a_server_with_nothing_cached_gives_the_same_context(pod):
    pod.append("a", [chat.system("Be brief.")])
    pod.cut("a", 3)
    pod.append("a", [Posted(json.dumps(chat.user("The plan.")), pin="plan")])
    assert pod.commit(pod.claim())
    assert context_of(Pod(pod.database).sessions, "a") == context_of(pod.sessions, "a")


def test_a_request_id_is_remembered_until_a_rewind_passes_it(pod):
    for request_id in ("one", "two", "one", "two"):
        pod.append("a", [chat.user(request_id)], request_id)
    assert pod.said("a") == ["one", "two"]
    pod.sessions.rewind("a", 1)
    assert [bool(pod.archive("a").request(request_id)) for request_id in ("one", "two")] == [True, False]


def test_a_save_from_an_old_version_writes_nothing(pod):
    pod.append("a", [chat.user("one")])
    old = pod.record("a")
    pod.append("a", [chat.user("two")])
    old.labels = {"stale": "yes"}
    with pytest.raises(WriteConflict):
        pod.database.write([records.labelling(old), records.saving(old), records.labelling(old)])
    assert (pod.record("a").labels, pod.record("a").state.log.last_sequence) == ({}, 2)


def test_a_broken_constraint_undoes_the_whole_write(pod):
    pod.append("a", [chat.user("one")])
    request = records.remembering_request(pod.record("a"), records.Request("twice", b"digest", 0, was_looked_up=False))
    with pytest.raises(WriteConflict):
        pod.database.write([request, request])
    assert pod.archive("a").request("twice") is None


def test_a_write_returns_the_rows_of_every_run_of_its_last_statement(database):
    reserving = Statement("reserve_session", [(b"salt",)] * 3)
    assert [tuple(row) for row in database.write([reserving, reserving])] == [(4,), (5,), (6,)]
    assert not database.write([reserving, Statement("reserve_session", [])])


def test_one_id_names_one_session(pod):
    pod.append("a", [chat.user("first")])
    rival = records.new_record(DEFAULT_TENANT, "a", pod.record("a").state, 0)
    rival.key = records.reserve_key(pod.database)
    with pytest.raises(WriteConflict):
        pod.database.write([records.naming(rival)])
    assert pod.said("a") == ["first"]


def test_pages_are_in_the_order_of_the_ids_bytes(pod):
    ids = ["a", "B", "a-b", "a b", "ab", "A", "é", "z", "10", "9", "_", "%", "\U0001f600", "\uff5e"]
    for id in ids:
        pod.append(id, [])
    found = [""]
    while page := records.page(pod.database, DEFAULT_TENANT, found[-1], {}, 3):
        found += [record.id for record in page]
    assert found[1:] == sorted(ids, key=str.encode)


def test_a_filter_needs_every_label_exactly(pod):
    odd = {'a."b\\': "é $1 %"}
    for id, labels in {"none": {}, "one": {"n": "1"}, "both": {"n": "1", **odd}, "other": {"n": "1.0"}}.items():
        pod.append(id, [], labels=labels)
    found = [
        [record.id for record in records.page(pod.database, DEFAULT_TENANT, "", labels, 9)]
        for labels in ({"n": "1"}, odd | {"n": "1"})
    ]
    assert found == [["both", "one"], ["both"]]


def test_pins_are_the_latest_of_each_name_in_order_of_first_use(pod):
    pod.append("a", [Posted(json.dumps(chat.user(str(n))), pin) for n, pin in enumerate(["z", "a", "z"])])
    assert list(pod.archive("a").pins(3).items()) == [("z", 3), ("a", 2)]
    assert list(pod.archive("a").pins(2).items()) == [("z", 1), ("a", 2)]


def test_a_delete_leaves_no_row_of_any_branch_and_no_key_to_reuse(pod):
    pod.cut("a", 2)
    pod.append("a", [chat.user(str(number)) for number in range(2_100)], "request")
    assert pod.commit(pod.claim())
    for number in range(3):
        pod.sessions.rewind("a", 1)
        pod.append("a", [chat.answer(f"Try {number}."), *chat.task("more")])
        assert pod.commit(pod.claim())
    pod.index()
    key = pod.record("a").key
    runs = [key, *(run for run, *_ in pod.database.read("runs", key))]

    def rows():
        spans = [(run, 1, 9_999) for run in runs]
        found = [pod.database.read_each(query, spans) for query in ("messages", "checkpoints")]
        found.append(index.blocks(pod.database, [key]))
        found.append(pod.database.read_each("memory", [(run, 1) for run in runs]))
        return [*found, pod.database.read("request", key, "request"), pod.database.read("runs", key)]

    assert all(rows()) and len(runs) == 7
    assert pod.sessions.delete("a")
    assert not any(rows())
    assert not records.hidden_keys(pod.database, float("inf"))
    pod.append("a", [])
    assert pod.record("a").key > max(runs)


def test_a_long_conversations_prefixes_are_erased_in_several_writes(pod, monkeypatch):
    database, counts = pod.database, []
    for session_id in ("long", "kept"):
        pod.append(session_id, [chat.user("Hi.")])
    long, kept = pod.record("long").key, pod.record("kept").key
    rows = [(b"%d" % number, b"", key, key, 1) for number in range(4_100) for key in (long, kept)]
    database.write([Statement("insert_prefix", rows)])
    write = database.write

    def noting(statements, *durable):
        counts.append(sum(bool(database.read("has_more_prefixes", long, many)) for many in (0, 2_000, 4_000)))
        return write(statements, *durable)

    monkeypatch.setattr(database, "write", noting)
    assert pod.sessions.delete("long")
    assert list(dict.fromkeys(counts)) == [3, 2, 1]
    assert not database.read("has_more_prefixes", long, 0)
    assert database.read("has_more_prefixes", kept, 4_099)


def test_tenants_with_the_same_id_have_sessions_of_their_own(pod):
    other = Pod(pod.database)
    other.sessions = pod.sessions.of("other")
    pod.append("a", [chat.user("Mine.")])
    other.cut("a")
    assert other.commit(other.claim())
    assert (pod.said("a"), other.checkpoint_names("a")) == (["Mine."], ["1"])
    assert [record.tenant for record in records.page(pod.database, "other", "", {}, 9)] == ["other"]
    assert expiry.sweep(other.sessions, ttl=1e-9) == 1
    assert (pod.said("a"), other.record("a")) == (["Mine."], None)


def test_a_sweep_erases_what_expired_or_was_half_deleted(pod):
    for id in ("old", "fresh", "hidden"):
        pod.append(id, [chat.user(id)])
    old = pod.record("old")
    old.updated_at = time.time() - 7_200
    pod.database.write([records.saving(old)])
    records.hide(pod.database, pod.record("hidden"))
    assert expiry.sweep(Pod(pod.database).sessions, ttl=3_600) == 2
    assert [record.id for record in records.page(pod.database, DEFAULT_TENANT, "", {}, 9)] == ["fresh"]


def test_appends_from_many_threads_are_all_kept(pod):
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda number: pod.append(f"s{number % 8}", [chat.user(number * "x" + ".")]), range(80)))
    assert sorted(len(text) for number in range(8) for text in pod.said(f"s{number}")) == list(range(1, 81))


def test_the_store_grows_with_what_it_holds(pod):
    ((before,),) = pod.database.read("store_bytes")
    pod.append("a", [chat.user(random.Random(0).randbytes(200_000).hex())])
    assert pod.database.read("store_bytes")[0][0] > before + 150_000
