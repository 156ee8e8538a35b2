"""No segment can stop a session."""

import pytest
from structlog.testing import capture_logs

from dreamd_server import metrics
from dreamd_server.compactor.child import ChildFailed
from dreamd_server.errors import Unavailable
from dreamd_server.memory import building
from tests.compactor.test_jobs import Panic
from tests.faults.rig import Rig, tasks
from tests.looking import look_at


def degraded():
    return metrics.DEGRADED_CHECKPOINTS._value.get()


@pytest.fixture
def break_second(monkeypatch):
    """Returns a rig with three segments, whose second raises the error whenever it is built."""
    build = building.build

    def start(error):
        def failing(previous, source, *rest):
            if source.number == 2:
                raise error
            return build(previous, source, *rest)

        monkeypatch.setattr(building, "build", failing)
        rig = Rig()
        rig.append("s", tasks(4, "item_"))
        return rig

    return start


@pytest.mark.parametrize("kind", [KeyError, RecursionError, Panic])
def test_a_build_that_raises_commits_a_plain_memory_and_shows_none_of_the_errors_text(break_second, kind):
    rig, before = break_second(kind("PRIVATE")), degraded()
    with capture_logs() as logged:
        rig.drain()
    first, plain, last = rig.checkpoints("s")
    assert (rig.state("s").pending, first.error, last.error, degraded() - before) == (0, "", "", 1)
    assert kind.__name__ in plain.error and "PRIVATE" not in plain.error + repr(logged)
    memory = look_at(rig.sessions, "s", lambda held: held.session.context.memory)
    assert "item_0" in memory and "item_2" in memory


@pytest.mark.parametrize("error", [ChildFailed("the child process died"), MemoryError()])
def test_a_build_that_breaks_off_is_tried_again_before_the_memory_is_plain(break_second, error):
    rig, committed = break_second(error), []
    for _ in range(3):
        rig.drain()
        committed.append(rig.state("s").committed)
        rig.pass_time()
    assert committed == [1, 1, 3]
    assert "the memory lacks these messages" in rig.checkpoints("s")[1].error


def test_a_stopping_server_never_makes_a_memory_plain(break_second):
    rig = break_second(Unavailable("the server is stopping"))
    for _ in range(10):
        rig.drain()
        rig.pass_time()
    assert rig.state("s").committed == 1


def test_a_rebuild_mends_a_plain_memory(break_second, monkeypatch):
    rig = break_second(KeyError())
    rig.drain()
    monkeypatch.undo()
    rig.sessions.rebuild("s", 1)
    rig.drain()
    assert [checkpoint.error for checkpoint in rig.checkpoints("s")] == [""] * 3
    assert "item_1" in look_at(rig.sessions, "s", lambda held: held.session.context.memory)
