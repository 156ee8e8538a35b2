import threading
from queue import Empty, SimpleQueue

import pytest

from dreamd_server.compactor import pool as pools
from tests.faults.rig import Rig, tasks
from tests.sidecar import eventually


@pytest.fixture
def pool(monkeypatch):
    """It never looks of its own accord, so a lost wake-up shows."""
    monkeypatch.setattr(pools, "_LOOK_AGAIN_SECONDS", None)
    running = pools.Pool()
    yield running
    running.stop()


@pytest.mark.parametrize("kind", [ValueError, BaseException])
def test_a_worker_survives_an_exception(pool, kind):
    steps = []

    def step(_):
        steps.append(threading.current_thread())
        raise kind

    pool.start_workers(step, 1)
    eventually(lambda: pool.wake() or len(steps) > 3)
    assert len(set(steps)) == 1


def test_one_wake_up_sets_all_workers_going(pool):
    waiting, together, done = SimpleQueue(), threading.Barrier(4), []

    def step(on_claim):
        try:
            waiting.get_nowait()
        except Empty:
            return False
        on_claim()
        done.append(together.wait(60))
        return True

    pool.start_workers(step, 4)
    for turn in range(1, 21):
        for _ in range(4):
            waiting.put(None)
        pool.wake()
        eventually(lambda turn=turn: len(done) == 4 * turn)


def test_racing_workers_leave_nothing_pending(pool):
    rig = Rig()
    rig.cache._on_work = pool.wake
    pool.start_workers(rig.compactor.step, 6)
    for turn in range(10):
        for name in "abc":
            rig.append(name, tasks(4, f"{name}{turn}-", tokens=10))
        eventually(lambda: not any(rig.state(name).pending for name in "abc"))
    assert [rig.state(name).committed for name in "abc"] == [39] * 3
