from dreamd_server.compactor.backoff import Backoff
from dreamd_server.memory.protocol import Outage
from tests.faults.rig import Clock

DOWN = Outage("connection", "the model is down")


def wait(backoff, clock):
    """Moves the clock until a call is allowed, and says how far."""
    started = clock.now
    while not backoff.allows_a_call:
        clock.now += 0.01
    return clock.now - started


def test_waits_double_up_to_a_minute_and_start_over_after_an_answer():
    backoff = Backoff(clock := Clock())
    for seconds in (1, 2, 4, 8, 16, 32, 60, 60):
        backoff.failed(DOWN)
        assert 0.74 * seconds < wait(backoff, clock) < 1.27 * seconds
    backoff.answered()
    assert not backoff.error
    backoff.failed(DOWN)
    assert wait(backoff, clock) < 1.3


def test_servers_that_fail_together_do_not_return_together():
    def first_wait():
        backoff = Backoff(clock := Clock())
        backoff.failed(DOWN)
        return wait(backoff, clock)

    assert len({first_wait() for _ in range(30)}) > 5


def test_calls_that_fail_together_count_once():
    backoff = Backoff(clock := Clock())
    for _ in range(8):
        backoff.failed(DOWN)
    assert wait(backoff, clock) < 1.3


def test_retry_after_holds_although_an_earlier_call_succeeds():
    backoff = Backoff(clock := Clock())
    backoff.failed(Outage("throttled", "slow down", retry_after_seconds=90))
    backoff.answered()
    assert 90 <= wait(backoff, clock) < 100


def test_only_the_probes_own_end_allows_another():
    backoff, earlier, probe = Backoff(clock := Clock()), object(), object()
    backoff.begin(earlier)
    backoff.failed(DOWN)
    wait(backoff, clock)
    backoff.begin(probe)
    backoff.end(earlier)
    assert not backoff.allows_a_call
    backoff.end(probe)
    assert backoff.allows_a_call
