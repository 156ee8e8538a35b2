from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from dreamd_server.store import jobs
from dreamd_server.store.database import WriteConflict
from dreamd_server.store.jobs import JobState, LeaseLost, ModelState
from tests import chat
from tests.store.pod import BUILT, EXPIRED


def test_each_job_goes_to_one_of_many_claimants(pod):
    for id in "abcd":
        pod.cut(id, 8)
    with ThreadPoolExecutor(8) as threads:
        claimed = [job for own in threads.map(lambda _: list(iter(pod.claim, None)), range(8)) for job in own]
    assert sorted((job.session_id, job.segment.number) for job in claimed) == [
        (id, number) for id in "abcd" for number in range(1, 9)
    ]


def test_the_head_of_every_backlog_comes_before_the_rest_of_any(pod):
    pod.cut("a", 2)
    pod.cut("b", 2)
    assert [job.segment.number for job in iter(pod.claim, None)] == [1, 1, 2, 2]


def test_a_commit_stores_the_memory_and_shortens_the_backlog(pod):
    assert jobs.backlog(pod.database) == (0, 0, 0)
    pod.cut("a", 2)
    assert jobs.backlog(pod.database)[0] == 2
    assert pod.commit(pod.claim())
    assert pod.checkpoint_names("a") == ["1", "2.pending"]
    assert (pod.archive("a").memory(1), pod.archive("a").merge_state(1)) == (BUILT.memory, BUILT.merge_state)
    assert jobs.backlog(pod.database)[0] == 1


def test_a_lease_that_ran_out_can_write_nothing(pod):
    pod.cut("a")
    late = pod.claim(EXPIRED)
    jobs.renew(pod.database, [late], 600)
    with pytest.raises(WriteConflict):
        pod.database.write(jobs.committing(late, BUILT, pod.archive("a")))
    heir = pod.claim()
    assert heir.was_abandoned and not late.was_abandoned
    for write in (jobs.release, partial(jobs.release_rejected, summarizer=""), jobs.scrap_abandoned_attempt):
        with pytest.raises(LeaseLost):
            write(pod.database, late)
    with pytest.raises(WriteConflict):
        pod.database.write(jobs.committing(late, BUILT, pod.archive("a")))
    jobs.scrap_abandoned_attempt(pod.database, heir)
    assert not pod.commit(late) and pod.commit(heir)
    assert pod.checkpoint_names("a") == ["1.scrap", "1"]


def test_a_renewal_sets_when_the_lease_ends(pod):
    pod.cut("a")
    job = pod.claim()
    assert not pod.claim()
    jobs.renew(pod.database, [job], EXPIRED)
    assert pod.claim()


def test_a_draft_waits_for_the_checkpoint_before_it(pod):
    pod.cut("a", 2)
    first, second = pod.claim(), pod.claim()
    second.state, second.notes = JobState.BUILD, "Drafted. \0"
    jobs.release(pod.database, second)
    assert not pod.claim()
    assert pod.commit(first)
    assert pod.claim(model=ModelState.RESTING).notes == second.notes


def test_a_job_that_was_put_off_waits_and_shows_why(pod):
    pod.cut("a")
    job = pod.claim()
    job.failure = "the server said \0 and more"
    jobs.release(pod.database, job, delay_seconds=600)
    assert not pod.claim()
    assert pod.archive("a").pending_error().endswith("and more")


@pytest.mark.parametrize("state", JobState)
@pytest.mark.parametrize("model", ModelState)
def test_what_is_due_follows_from_the_state_and_the_model(pod, state, model):
    pod.cut("a")
    job = pod.claim()
    job.state = state
    jobs.release(pod.database, job)
    claimed = pod.claim(model=model)
    if model is ModelState.RESTING and state in (JobState.DRAFT, JobState.CONDENSE):
        assert not claimed
    else:
        assert claimed.state is (JobState.BUILD_WITHOUT_MODEL if model is ModelState.ABSENT else state)


def test_without_a_model_a_job_waits_for_the_checkpoint_before_it(pod):
    pod.cut("a", 2)
    assert [bool(pod.claim(model=ModelState.ABSENT)) for _ in range(2)] == [True, False]


def test_a_rebuild_ends_the_lease_of_a_build_and_not_that_of_a_draft(pod):
    for session_id, model in (("building", ModelState.ABSENT), ("drafting", ModelState.READY)):
        pod.cut(session_id, 2)
        assert pod.commit(pod.claim(model=model))
        running = pod.claim(model=model)
        pod.sessions.rebuild(session_id, 1)
        assert pod.commit(pod.claim(model=model))
        assert pod.commit(running) == (session_id == "drafting")
        pod.sessions.delete(session_id)


def test_a_reopened_checkpoint_is_as_old_as_its_reopening(pod):
    pod.cut("a")
    job = pod.claim()
    assert pod.commit(job)
    pod.database.write([jobs.restoring_commit(job.session_key, job.segment, 1, 2, BUILT, "a model", "", "")])
    pod.sessions.rebuild("a", 1)
    backlog = jobs.backlog(pod.database)
    assert (backlog.pending, backlog.rebuilding_sessions) == (1, 1)
    assert backlog.oldest_seconds < 10**9  # it was cut in 1970


@pytest.mark.parametrize("undo", [lambda sessions: sessions.rewind("a", 0), lambda sessions: sessions.delete("a")])
def test_a_job_cannot_commit_into_a_history_that_replaced_its_own(pod, undo):
    pod.cut("a")
    job = pod.claim()
    undo(pod.sessions)
    pod.append("a", [*chat.task("other"), *chat.task("words")])
    assert not pod.commit(job)
    assert pod.checkpoint_names("a") == ["1.pending"]
