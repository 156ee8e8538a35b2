"""Rewinds, deletes, policy changes and restarts, also while a draft is under way."""

import pytest

from dreamd_server.errors import InvalidInput
from dreamd_server.store import jobs
from dreamd_server.store.sqlite import database as sqlite
from tests.chat import answer, calls, result, system, task, user
from tests.core.agent import Agent
from tests.core.rig import Rig
from tests.core.speakers import CHAT


@pytest.fixture
def drafting(start):
    """A session whose first task is due to be compacted."""
    agent = start(dream_tokens=0)
    agent.append(task("mark1x") + task("mark2x"))
    return agent


def test_an_append_and_a_compact_during_a_draft_lose_nothing(drafting, rig):
    rig.summarizer.meanwhile = lambda: (drafting.append(task("mark3x")), rig.sessions.compact(drafting.id))
    rig.settle()
    assert drafting.request()[1:] == task("mark3x")
    assert "mark1x" in drafting.memory()
    assert "mark2x" in drafting.memory()


@pytest.mark.parametrize("erase", [lambda agent: agent.rewind(0), lambda agent: agent.rig.sessions.delete(agent.id)])
def test_text_that_is_erased_during_its_draft_does_not_return(drafting, rig, erase):
    rig.summarizer.meanwhile = lambda: (erase(drafting), drafting.append(task("mark8x") + task("mark9x")))
    rig.settle()
    assert "mark8x" in drafting.memory()
    assert "mark1x" not in repr((drafting.context(), rig.checkpoints(drafting.id)))


def test_a_restart_with_a_job_running_keeps_the_context_and_resumes_the_job(tmp_path):
    rig = Rig(sqlite.open_file(tmp_path / "dreamd.db"))
    agent = Agent(rig, "s", CHAT, {"dream_tokens": 0, "max_context_tokens": 1_000})
    agent.append(task("mark1x", 900) + task("b", 300))
    before = agent.context()
    assert jobs.claim(rig.database, lease_seconds=3_600, model=jobs.ModelState.READY)
    rig.database.close()

    rig.start(sqlite.open_file(tmp_path / "dreamd.db"))
    assert agent.context() == before
    rig.settle()
    assert "mark1x" in agent.memory()
    rig.database.close()


def test_a_rewind_brings_back_compacted_tasks_replaced_pins_and_open_calls(start):
    agent, log = start(dream_tokens=0), [*task("a"), user("Go."), calls("x")]
    agent.append([system("Plan A.")], pin="plan")
    agent.play([*log, user("Stop."), answer("Stopped.")])
    agent.append([system("Plan B.")], pin="plan")
    agent.play(task("c"))
    agent.rewind(5)
    agent.append([result("x")])
    assert agent.request() == [system("Plan A."), *log, result("x")]


def test_a_rewind_voids_cursors(drafting):
    cursor = drafting.context().cursor
    assert drafting.context(cursor=cursor).reused == 4
    drafting.rewind(4)
    assert drafting.context(cursor=cursor).reused == 0


@pytest.mark.parametrize("last_sequence", [-1, 5])
def test_a_rewind_outside_the_log_is_refused(drafting, last_sequence):
    with pytest.raises(InvalidInput, match="from 0 to 4"):
        drafting.rewind(last_sequence)


@pytest.mark.parametrize("change", [lambda agent: agent.rewind(3), lambda agent: agent.update(keep_tasks=2)])
def test_an_earlier_compact_does_not_take_a_task_that_is_now_kept(drafting, rig, change):
    rig.sessions.compact(drafting.id)
    change(drafting)
    rig.settle()
    assert drafting.messages()[:2] == task("mark1x")


def test_a_larger_budget_brings_back_what_was_shortened(start):
    agent = start(max_context_tokens=1_000)
    agent.play(task("a", 3_000))
    agent.update(max_context_tokens=10_000)
    assert agent.messages() == task("a", 3_000)


@pytest.mark.parametrize("cursor", ["x", "1.2.3", "1.1.-1.zz.0.", "9" * 5_000 + ".1.1.00.0."])
def test_an_unknown_cursor_gets_the_whole_context(drafting, cursor):
    assert drafting.context(cursor=cursor) == drafting.context()
