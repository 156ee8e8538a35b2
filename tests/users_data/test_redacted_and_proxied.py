"""An agent that still has the redacted text goes on through the proxy."""

import pytest

from dreamd_server.formats import Format
from dreamd_server.formats.redacting import MARK
from tests.chat import answer, user
from tests.conversations.world import Agent, World
from tests.sessions.branching import Branching
from tests.users_data.rig import SAID, SECRET, all_that_is_shown, remove


@pytest.mark.parametrize("format", list(Format))
@pytest.mark.parametrize("tasks_before", [0, 5])
def test_a_proxied_request_neither_stores_nor_forwards_it(database, format, tasks_before):
    world = World(database)
    agent = Agent(world, format).tasks(tasks_before)
    agent.task(SECRET)
    agent.tasks(4 - min(tasks_before, 4), "later")
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    assert remove(session).messages > 5
    stored = len(session.log())

    for label in ("next.py", "after a restart"):
        results = len(agent.results)
        agent.task(label, rounds=2)
        assert {each.session_id for each in agent.results[results:]} == {session.id}
        assert all(len(each.bodies) == 1 and SECRET not in each.text for each in agent.results[results:])
        world.start(database)
    assert len(session.log()) > stored and session.branches() == [] and len(world.records()) == 1
    assert SECRET not in all_that_is_shown(session)
    for handle in agent.results[-1].handles:
        assert MARK in world.recall(handle, query="check redacted")


def test_a_harness_that_changes_a_reminder_in_it_does_not_bring_it_back(database):
    world = World(database)
    agent = Agent(world, Format.ANTHROPIC)
    agent.task(SECRET)
    agent.tasks(4)
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    remove(session)
    agent.history[0]["content"] = "<system-reminder>It is late.</system-reminder>\n" + agent.history[0]["content"]
    assert agent.task("next.py").session_id == session.id
    assert len(world.records()) == 1 and SECRET not in all_that_is_shown(session)


@pytest.fixture
def redacted_agent(database):
    world = World(database)
    agent = Agent(world, header="a")
    agent.history += [user("Hi."), answer("Hello."), SAID, answer("Noted.")]
    agent.tasks(4)
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    remove(session)
    return agent


def test_another_caller_with_the_same_opening_may_say_the_same(redacted_agent):
    other = Agent(
        redacted_agent.world, header="b", history=[*redacted_agent.history[:2], user("Well."), answer("Yes?")]
    )
    other.history += [SAID, answer("Noted.")]
    other.tasks(4)
    session = Branching(other.world.database, id=other.results[-1].session_id)
    assert SAID in session.log() and session.branches() == []


def test_neither_a_refusal_nor_a_count_sends_the_original(redacted_agent):
    world = redacted_agent.world
    counted = redacted_agent.ask(user("Count."), only_counts=True)
    world.refuse = lambda body: {"error": {"message": "temperature is out of range"}}
    refused = redacted_agent.ask(user("Go on."))
    assert refused.error and SECRET not in str([counted.bodies, refused.bodies])


def test_a_sliding_window_under_the_same_header_does_not_bring_it_back(redacted_agent):
    for dropped in (2, 0):
        del redacted_agent.history[:dropped]
        assert SECRET not in redacted_agent.task(f"after {dropped}", rounds=1).text
    assert len(records := redacted_agent.world.records()) == 2
    assert all(SECRET not in str(Branching(redacted_agent.world.database, id=each.id).exported()) for each in records)
