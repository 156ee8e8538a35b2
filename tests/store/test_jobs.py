from concurrent.futures import ThreadPoolExecutor

import pytest

from dreamd_server.store import jobs
from dreamd_server.store.database import Conflict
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
    assert jobs.backlog(pod.database) == (0, 0)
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
    with pytest.raises(Conflict):
        pod.database.write(jobs.committing(late, BUILT, {}))
    heir = pod.claim()
    assert heir.was_abandoned and not late.was_abandoned
    for write in (jobs.release, jobs.release_rejected, jobs.scrap_abandoned_attempt):
        with pytest.raises(Conflict):
            write(pod.database, late)
    with pytest.raises(Conflict):
        pod.database.write(jobs.committing(late, BUILT, {}))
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
    second.notes = "Drafted. \0"
    jobs.release(pod.database, second)
    assert not pod.claim()
    assert pod.commit(first)
    assert pod.claim(model_is_usable=False).notes == second.notes


def test_a_job_that_was_put_off_waits_and_shows_why(pod):
    pod.cut("a")
    job = pod.claim()
    job.error = "the server said \0 and more"
    jobs.release(pod.database, job, delay_seconds=600)
    assert not pod.claim()
    assert pod.archive("a").pending_error(0).endswith("and more")


def test_a_job_needs_no_model_once_it_has_been_rejected_enough(pod):
    pod.cut("a")
    for rejections in range(1, jobs.MOST_REJECTIONS + 1):
        assert not pod.claim(model_is_usable=False)
        job = pod.claim()
        job.rejections = rejections
        jobs.release_rejected(pod.database, job)
    assert pod.claim(model_is_usable=False)
    assert pod.checkpoint_names("a") == ["1.scrap"] * jobs.MOST_REJECTIONS + ["1.pending"]


@pytest.mark.parametrize("undo", [lambda sessions: sessions.rewind("a", 0), lambda sessions: sessions.delete("a")])
def test_a_job_cannot_commit_into_a_history_that_replaced_its_own(pod, undo):
    pod.cut("a")
    job = pod.claim()
    undo(pod.sessions)
    pod.cut("a")
    with pytest.raises(Conflict):
        pod.database.write(jobs.committing(job, BUILT, {}))
    assert pod.checkpoint_names("a") == ["1.pending"]
