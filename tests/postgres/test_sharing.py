import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from dreamd_server.core.cursors import Cursor
from dreamd_server.errors import InvalidInput, NotFound
from dreamd_server.sessions.browsing import browse, remembered
from dreamd_server.store import jobs
from tests import chat
from tests.looking import context_of
from tests.store.pod import Pod


@pytest.fixture
def pods(url, open_store):
    return [Pod(open_store(url)) for _ in range(3)]


def test_no_pod_serves_what_another_has_changed(pods):
    one, other, _ = pods
    changes = [
        lambda: one.cut("a", 2),
        lambda: one.commit(one.claim()),
        lambda: one.sessions.update("a", {"max_context_tokens": 9_000}, {}),
        lambda: (one.sessions.rewind("a", 5), one.append("a", [chat.answer("Another answer.")])),
        lambda: (one.sessions.delete("a"), one.append("a", [chat.user("Anew.")])),
        lambda: (one.sessions.delete("a"), one.append("a", [chat.user("At the same version.")])),
        lambda: one.sessions.delete("a"),
    ]
    for change in changes:
        before = context_of(other.sessions, "a")
        change()
        assert before != context_of(other.sessions, "a") == context_of(one.sessions, "a")


def test_a_cursor_from_one_pod_works_on_another(pods):
    first = pods[0].append("a", chat.task("x"), return_context=True).context
    second = pods[1].append("a", [chat.user("Next.")], cursor=Cursor.parse(first.cursor), return_context=True).context
    assert (second.reused, len(second.messages)) == (2, 1)


def test_concurrent_appends_and_their_retries_leave_no_gap_and_no_double(pods):
    def append_all(pod, texts):
        return [(pod.append("a", [chat.user(text)], text).last_sequence, text) for text in texts]

    texts = [str(number) for number in range(60)]
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(append_all, pods, [texts[:30], texts[30:], texts])
        acknowledged = {answer for own in answers for answer in own}
    assert sorted(acknowledged) == list(enumerate(pods[0].said("a"), start=1))
    assert len(acknowledged) == len(texts)


def test_a_new_pod_reads_the_tail_and_not_the_log(pods, monkeypatch):
    one, new, _ = pods
    one.cut("a", 30)
    while job := one.claim():
        assert one.commit(job)
    read, rows = new.database.read, []
    monkeypatch.setattr(new.database, "read", lambda *query: rows.extend(found := read(*query)) or found)
    assert context_of(new.sessions, "a") == context_of(one.sessions, "a")
    assert len(rows) < 15


@pytest.mark.parametrize(
    "operation",
    [
        lambda pod: pod.sessions.rewind("a", 8),
        lambda pod: pod.sessions.rebuild("a", 3),
        lambda pod: pod.sessions.update("a", {"max_context_tokens": 9_000}, {}),
        lambda pod: browse(pod.database, "default", "a", lambda _, archive: remembered(archive, 0, 0)),
    ],
    ids=["rewind", "rebuild", "update", "read a checkpoint"],
)
def test_a_delete_before_any_of_its_reads_makes_an_operation_find_no_session(pods, monkeypatch, operation):
    one, other, _ = pods
    read_each, reads_left = other.database.read_each, 0

    def reading(*query):
        nonlocal reads_left
        if not (reads_left := reads_left - 1):
            one.sessions.delete("a")
        return read_each(*query)

    monkeypatch.setattr(other.database, "read_each", reading)
    monkeypatch.setattr(other.database, "read", lambda query, *arguments: reading(query, [arguments]))
    for reads in count(1):
        for number in range(5):
            one.append("a", chat.task(number), return_context=True)
            while job := one.claim():
                one.commit(job)
        reads_left = reads
        try:
            operation(other)
        except NotFound:
            assert reads_left <= 0
        else:
            assert reads_left > 0 and reads > 2
            return


def test_claims_commits_rewinds_rebuilds_and_deletes_never_deadlock(postgres, pods):
    def work(pod):
        if job := pod.claim():
            latest = pod.record(job.session_id)
            if latest and latest.state.committed == job.segment.number - 1:
                pod.commit(job)
            else:
                jobs.release_rejected(pod.database, job, "a model")

    actions = [
        *[work] * 4,
        Pod.index,
        *[lambda pod: pod.cut("a", 3)] * 2,
        lambda pod: pod.sessions.rewind("a", 4),
        lambda pod: pod.sessions.rebuild("a", 1),
        lambda pod: pod.sessions.delete("a"),
    ]

    def act(seed):
        for action in random.Random(seed).choices(actions, k=40):
            with suppress(NotFound, InvalidInput, jobs.LeaseLost):
                action(pods[seed % 3])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(act, range(6)))
    pods[0].cut("a")
    state = pods[1].record("a").state
    assert len(pods[1].log("a")) == state.log.last_sequence
    checkpoints = pods[1].archive("a").checkpoints(range(1, 1_000))
    assert max((c.segment.last_sequence for c in checkpoints if c.committed_at), default=0) == state.committed_through
    assert "deadlock" not in postgres.log
