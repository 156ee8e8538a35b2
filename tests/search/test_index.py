import random

import pytest
from msgspec.structs import replace

from dreamd_server.search import across, blocks, indexing, recall
from dreamd_server.search.indexing import Indexer
from dreamd_server.sessions import forking
from dreamd_server.store import index
from dreamd_server.store.conversations import Holder
from dreamd_server.store.database import Statement
from tests.chat import answer, user
from tests.store.pod import Pod

WORDS = [f"{first}{second}" for first in ("mar", "tol", "vin", "pes", "dru") for second in ("ka", "bon", "tip", "zum")]


def chat(seed, count):
    draw = random.Random(seed)
    return [(user, answer)[n % 2](" ".join(draw.choices(WORDS, k=draw.randint(1, 6)))) for n in range(count)]


def queue(pod):
    return [each.id for each in index.queued(pod.database, 2**62, float("inf"), 99)]


def stored(pod, session_id):
    return [block for run in index.blocks(pod.database, [pod.record(session_id).key]).values() for block in run]


def meanwhile(pod, change):
    """Indexes, while something changes between the reading of messages and the write."""
    changes = [change]

    def offload(function, *arguments):
        if changes:
            changes.pop()()
        return function(*arguments)

    Indexer(pod.database, offload).catch_up()


def test_hits_are_the_same_however_far_the_index_has_come(pod, monkeypatch):
    monkeypatch.setattr(indexing, "_CHARS_AT_ONCE", 5_000)
    for seed, count in enumerate([10, 300, 20, 40]):
        if seed == 2:
            pod.sessions.rewind("a", 270)
        pod.append("a", chat(seed, count))

        def results():
            queries = ("marka", "tolbon vinzum", "the druka of pestip or marzum")
            return [pod.search("a", query, 30, set_aside=aside) for query in queries for aside in (False, True)]

        before = results()
        pod.index()
        assert all(before) and results() == before
    assert [(block.first, block.last) for block in stored(pod, "a")] == [(1, 255), (256, 310), (271, 330)]


def test_a_search_of_indexed_sessions_reads_few_messages(pod, monkeypatch):
    for number in range(30):
        pod.append(f"s{number}", chat(number, 20), labels={"team": "x"})
    pod.append("s7", [user("The walruses left.")])
    pod.index()
    read_each, rows = pod.database.read_each, []

    def counting(query, arguments):
        found = read_each(query, arguments)
        rows.extend(found if query == "messages" else ())
        return found

    monkeypatch.setattr(pod.database, "read_each", counting)
    assert pod.search_sessions("where is the walrus", team="x").hits[0].session_id == "s7"
    assert len(rows) == 3


def test_a_fork_gets_an_index_of_its_own(pod):
    pod.append("a", chat(1, 10))
    pod.index()
    forking.fork(pod.sessions, "a", "b", 6)
    pod.sessions.delete("a")
    before = pod.search("b", " ".join(WORDS))
    pod.index()
    assert (len(before), stored(pod, "b")[0].last, pod.search("b", " ".join(WORDS))) == (6, 6, before)


def test_a_block_holds_no_text_and_no_hash_of_another_session(pod):
    for id in "ab":
        pod.append(id, [user("Walrus heron kingfisher.")])
    pod.index()
    (one,), (other,) = stored(pod, "a"), stored(pod, "b")
    assert b"walrus" not in one.packed.lower()
    assert blocks.unpack(one.packed).hashes != blocks.unpack(other.packed).hashes


def test_a_session_that_grows_while_it_is_indexed_stays_in_the_queue(pod):
    pod.append("a", chat(1, 2))
    meanwhile(pod, lambda: pod.append("a", chat(2, 2)))
    assert queue(pod) == ["a"]
    pod.index()
    assert (queue(pod), stored(pod, "a")[0].last) == ([], 4)


def test_nothing_lands_of_messages_that_were_erased_meanwhile(pod):
    for id in ("deleted", "rewritten", "kept"):
        pod.append(id, chat(1, 2))
    keys = [pod.record(id).key for id in ("deleted", "rewritten", "kept")]

    def erase():
        pod.sessions.delete("deleted")
        pod.database.write(index.forgetting(keys[1], [(keys[1], 0)]))

    meanwhile(pod, erase)
    assert (list(index.blocks(pod.database, keys)), queue(pod)) == ([keys[2]], ["rewritten"])


def test_a_session_that_defeats_the_indexer_holds_up_no_other_and_is_still_found(pod):
    for id, text in [("a", "heron"), ("b", "walrus"), ("c", "otter")]:
        pod.append(id, [user(text)])
    attempts = []

    def offload(function, additions):
        if any("walrus" in json for addition in additions for json, _ in addition.messages):
            attempts.append(len(additions))
            raise ValueError
        return function(additions)

    indexer = Indexer(pod.database, offload)
    indexer.catch_up()
    indexer.catch_up()
    assert (queue(pod), attempts) == (["b"], [3, 1])
    assert [hit.session_id for hit in pod.search_sessions("walruses").hits] == ["b"]


def test_a_session_that_never_pauses_is_indexed_now_and_then(pod, monkeypatch):
    monkeypatch.setattr(indexing, "_QUIET_SECONDS", 1e6)
    pod.append("a", chat(1, 2))
    indexer = Indexer(pod.database, lambda function, *arguments: function(*arguments))
    indexer.step()
    assert queue(pod) == ["a"]
    for _ in range(indexing._STEPS_BETWEEN_FULL_PASSES):
        indexer.step()
    assert not queue(pod)


def test_what_follows_a_prefix_changes_nothing_in_a_search_of_it(pod):
    start = chat(1, 40)
    pod.append("short", start)
    pod.append("long", [*start, *[user("marka marka walrus"), answer("marka")] * 100])
    pod.index()

    def recalled(id, query):
        prefix = recall._prefix(pod.archive(id), Holder(id, b"", pod.record(id).key, 40))
        return [replace(hit, session_id="", at=0) for hit in recall.search(*prefix, query, 40)]

    for query in ("marka tolbon vinzum", "the walrus marka", "walrus"):
        assert recalled("long", query) == recalled("short", query)


def test_a_search_follows_labels_as_they_change_and_stays_in_its_tenant(pod):
    other = Pod(pod.database)
    other.sessions = other.sessions.of("other")
    other.append("theirs", [user("walrus")], labels={"user": "ada", "app": "shop"})
    for id, labels in [("a", {"user": "ada", "app": "shop"}), ("b", {"user": "ada"}), ("c", {"app": "shop"})]:
        pod.append(id, [user("walrus")], labels=labels)
    pod.index()

    def found(**labels):
        return "".join(hit.session_id for hit in pod.search_sessions("walrus", **labels).hits)

    assert [found(), found(user="ada"), found(user="ada", app="shop"), found(user="bo")] == ["cba", "ba", "a", ""]
    pod.sessions.update("a", {}, {"user": "bo"})
    pod.sessions.delete("b")
    assert [found(user="ada"), found(user="bo")] == ["", "a"]
    assert pod.database.read("label_count", "user", "ada", 9) == [(1,)]


def test_a_session_that_is_being_erased_is_not_found(pod):
    pod.append("a", [user("walrus")], labels={"user": "ada"})
    record = pod.record("a")
    pod.database.write([Statement("hide_session", [(record.key, record.version)])])
    assert not pod.search_sessions("walrus").hits and not pod.search_sessions("walrus", user="ada").hits


@pytest.mark.parametrize("bounds", [{"_MOST_SESSIONS": 2}, {"_LONGEST_SECONDS": -1, "_SESSIONS_AT_ONCE": 2}])
def test_a_search_of_too_many_sessions_covers_the_latest_and_says_so(pod, monkeypatch, bounds):
    for id in "abca":
        pod.append(id, [user("walrus")])
    for name, value in bounds.items():
        monkeypatch.setattr(across, name, value)
    found = pod.search_sessions("walrus")
    assert ({hit.session_id for hit in found.hits}, found.sessions, found.is_partial) == ({"a", "c"}, 2, True)


def test_a_system_prompt_that_many_sessions_share_is_one_hit_and_the_last(pod):
    for number in range(40):
        said = [user("I would like a refund for the lamp that came broken.")] if number == 3 else []
        pod.append(f"s{number}", [{"role": "system", "content": "Offer no refund."}, *said])
    pod.index()
    assert [hit.role.name for hit in pod.search_sessions("refund").hits] == ["USER", "SYSTEM"]


def test_messages_that_a_server_of_schema_1_erases_leave_the_index(postgres, open_store):
    name = postgres.emptied_database()
    pod = Pod(open_store(postgres.url(name)))
    pod.append("a", chat(1, 300))
    pod.index()
    postgres.sql("DELETE FROM dreamd_messages WHERE sequence > 290", name)
    assert (queue(pod), [block.last for block in stored(pod, "a")]) == (["a"], [255])
