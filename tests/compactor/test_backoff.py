import pytest

from dreamd_server.compactor.backoff import Backoff, Blame
from dreamd_server.memory.protocol import OUTAGE_REASONS, Outage
from tests.faults.rig import Clock

DOWN = Outage("connection", "the model is down")
BROKEN = Outage("server_error", "HTTP 500")


def fail(backoff, outage, session=1, number=1):
    return backoff.failed(backoff.begin((session, number), may_probe=False), outage)


def answer(backoff):
    backoff.answered(backoff.begin((0, 1), may_probe=False))


def wait(backoff, clock):
    """Moves the clock until a call is allowed, and says how far."""
    started = clock.now
    while not backoff.allows_a_call:
        clock.now += 0.01
    return clock.now - started


def test_waits_double_up_to_a_minute_and_start_over_after_an_answer():
    backoff = Backoff(clock := Clock())
    for seconds in (1, 2, 4, 8, 16, 32, 60, 60):
        fail(backoff, DOWN)
        assert 0.74 * seconds < wait(backoff, clock) < 1.27 * seconds
    answer(backoff)
    assert not backoff.error
    fail(backoff, DOWN)
    assert wait(backoff, clock) < 1.3


def test_servers_that_fail_together_do_not_return_together():
    def first_wait():
        backoff = Backoff(clock := Clock())
        fail(backoff, DOWN)
        return wait(backoff, clock)

    assert len({first_wait() for _ in range(30)}) > 5


def test_calls_that_fail_together_count_once():
    backoff = Backoff(clock := Clock())
    for _ in range(8):
        fail(backoff, DOWN)
    assert wait(backoff, clock) < 1.3


def test_retry_after_holds_although_an_earlier_call_succeeds():
    backoff = Backoff(clock := Clock())
    fail(backoff, Outage("throttled", "slow down", retry_after_seconds=90))
    answer(backoff)
    assert 90 <= wait(backoff, clock) < 100


def test_only_the_probes_own_end_allows_another():
    backoff = Backoff(clock := Clock())
    earlier = backoff.begin((1, 1))
    fail(backoff, DOWN)
    wait(backoff, clock)
    probe = backoff.begin((2, 1))
    backoff.end(earlier)
    assert not backoff.allows_a_call
    backoff.end(probe)
    assert backoff.allows_a_call


@pytest.mark.parametrize("reason", OUTAGE_REASONS)
def test_one_sessions_failures_pause_the_others_only_if_no_input_could_cause_them(reason):
    backoff = Backoff(Clock())
    for number in range(10):
        fail(backoff, Outage(reason, "failed"), number=number)
    assert backoff.allows_a_call == (reason not in ("throttled", "quota", "auth", "connection"))


def test_three_sessions_that_fail_with_no_answer_between_are_an_outage():
    backoff = Backoff(Clock())
    assert [fail(backoff, BROKEN, session) for session in (1, 2)] == [Blame.UNKNOWN] * 2
    answer(backoff)
    assert [fail(backoff, BROKEN, session) for session in (3, 4, 5)] == [Blame.UNKNOWN, Blame.UNKNOWN, Blame.MODEL]
    assert not backoff.allows_a_call


def test_a_segment_is_blamed_only_after_an_answer_to_a_call_that_followed_its_failure():
    backoff = Backoff(Clock())
    sent_earlier = backoff.begin((2, 1))
    fail(backoff, BROKEN)
    backoff.answered(sent_earlier)
    assert fail(backoff, BROKEN) is Blame.UNKNOWN
    answer(backoff)
    assert fail(backoff, BROKEN) is Blame.SEGMENT


def test_a_segment_is_not_blamed_while_another_fails_too():
    backoff = Backoff(Clock())
    fail(backoff, BROKEN)
    answer(backoff)
    fail(backoff, BROKEN, session=2)
    assert fail(backoff, BROKEN) is Blame.UNKNOWN
