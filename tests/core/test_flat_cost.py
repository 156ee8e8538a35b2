"""An operation touches as many messages in a long session as in a short one."""

import pytest

from dreamd_server.core.batches import TaskState
from dreamd_server.core.log import Log
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user


@pytest.fixture
def touched_by(monkeypatch):
    """How many messages an action loads or lays out."""
    counts = []

    def counted(method):
        def counting(*arguments, **named):
            counts.append(len(entries := method(*arguments, **named)))
            return entries

        return counting

    monkeypatch.setattr(Log, "entries", counted(Log.entries))
    monkeypatch.setattr(Log, "tail", counted(Log.tail))

    def touched_by(action):
        counts.clear()
        action()
        return sum(counts)

    return touched_by


def giant_task(agent, size):
    agent.append([user("Go."), *tool_round(40) * size])


def tiny_tasks(agent, size):
    agent.append(task("a") * size)


def pins_in_a_row(agent, size):
    agent.append(task("a"))
    agent.append([system(f"It is minute {number}.") for number in range(size)], pin="clock")


ACTIONS = {
    "finish": lambda agent: agent.append([user("And?"), answer("Done.")], task_state=TaskState.FINISHED),
    "pin": lambda agent: agent.append([system("It is late.")], pin="clock"),
    "update": lambda agent: agent.update(max_context_tokens=1_100),
    "rewind": lambda agent: agent.rewind(agent.context().last_sequence - 1),
    "overflow": lambda agent: agent.append([user(bulk(2_000))]),
    "reload": lambda agent: (agent.rig.start(agent.rig.database), agent.append([])),
}


@pytest.mark.parametrize("grow", [giant_task, tiny_tasks, pins_in_a_row])
def test_no_operation_grows_with_the_session_even_if_nothing_is_ever_summarised(start, touched_by, grow):
    costs = []
    for size in (1_000, 5_000):
        grow(agent := start(max_context_tokens=1_000), size)
        costs.append({name: touched_by(lambda: act(agent)) for name, act in ACTIONS.items()})  # noqa: B023
    short, long = costs
    assert {name: cost for name, cost in long.items() if cost > 1.5 * short[name] + 20} == {}


def test_one_of_many_parallel_results_costs_one_message(start, touched_by):
    agent, ids = start(), [f"c{number}" for number in range(500)]
    agent.append([user("Go."), calls(*ids), *map(result, ids[:-1])])
    assert touched_by(lambda: agent.append([result(ids[-1])])) == 1


def test_most_tasks_only_extend_the_context_when_the_kept_tasks_are_far_over_the_budget(start, touched_by):
    agent = start(max_context_tokens=10_000, keep_tasks=1_000)
    agent.append(task("a", 100) * 300)
    costs = sorted(touched_by(lambda: agent.append(task("b", 100))) for _ in range(20))
    assert costs[15] < 20
