"""Rounds that load a tool stay in the context."""

import json

import pytest

from dreamd_server.core.policy import MemoryRole
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session
from tests.chat import bulk
from tests.core.speakers import ANTHROPIC, RESPONSES
from tests.model import oracle


@pytest.fixture(params=[RESPONSES, ANTHROPIC], ids=["responses", "anthropic"])
def speaker(request):
    return request.param


def load(speaker, name, tokens=0):
    return [*speaker.tool_search(name), *speaker.found_tool(name, name, bulk(tokens))]


def loading_task(speaker, name, tokens=0):
    return [*speaker.user("Find a tool."), *load(speaker, name, tokens), *speaker.answer("Found.")]


def loaded(agent, *names):
    results = [json.dumps(message) for message in agent.request()]
    return [name for name in names if any(f'name": "{name}"' in result for result in results)]


@pytest.mark.parametrize("role", list(MemoryRole))
def test_the_round_follows_the_memory_once_it_is_compacted(start, speaker, role):
    agent, rest = start(speaker, dream_tokens=0, memory_role=role), speaker.task("b") + speaker.user("Go.")
    agent.play(loading_task(speaker, "tracker", 100) + rest)
    assert agent.memory() and agent.request()[-5:] == load(speaker, "tracker", 100) + rest


def test_a_search_that_the_provider_ran_stays_too(start, speaker):
    if speaker is RESPONSES:
        search = [item | {"execution": "server", "call_id": None} for item in load(speaker, "tracker")]
    else:
        tools = [{"type": "tool_reference", "tool_name": "tracker"}]
        found = {"type": "tool_search_tool_search_result", "tool_references": tools}
        call = ANTHROPIC.server_call("s", "tracker") | {"name": "tool_search_tool_regex"}
        search = ANTHROPIC.reply([call, {"type": "tool_search_tool_result", "tool_use_id": "s", "content": found}])
    agent = start(speaker, dream_tokens=0)
    agent.play(
        [*speaker.user("Find it."), *search, *speaker.answer("Found."), *speaker.task("b"), *speaker.user("Go.")]
    )
    assert agent.memory() and agent.messages()[1 : 1 + len(search)] == search
    assert oracle.objection(speaker.format.name, agent.messages()) is None


def test_a_kept_tool_load_has_other_outputs_stubbed_no_thinking_and_all_calls_answered(start):
    agent = start(ANTHROPIC, dream_tokens=0)
    outputs = {"a": [{"type": "tool_reference", "tool_name": "tracker"}], "b": bulk(500)}
    agent.play([*ANTHROPIC.user("Go."), *ANTHROPIC.calls("a", "b", "c", thinking="Hm."), *ANTHROPIC.results(outputs)])
    agent.play([*ANTHROPIC.answer("Done."), *ANTHROPIC.task("b"), *ANTHROPIC.user("Go.")])
    request = json.dumps(agent.request()[1:])
    assert loaded(agent, "tracker") and "500 tokens in message #3" in request and "Hm." not in request


def test_a_tool_load_is_never_stubbed_and_stands_in_order_with_the_bridge(start, speaker):
    agent = start(speaker, max_context_tokens=2_000)
    opening = [*speaker.user("First."), *load(speaker, "tracker", 200), *speaker.user("Second.")]
    for message in [*opening, *speaker.round(bulk(300)) * 60]:
        agent.append([message])
    assert "are left out" in agent.memory() and agent.request()[1:5] == opening


def test_the_newest_get_a_quarter_of_the_budget_and_a_rewind_brings_back_older_ones(start, speaker):
    agent, names = start(speaker, max_context_tokens=4_000, dream_tokens=0), ("one", "two", "three")
    for name in names:
        agent.play(loading_task(speaker, name, 400) + speaker.task("b"))
    agent.append(speaker.user("Go."))
    assert loaded(agent, *names) == ["two", "three"]
    agent.rig.start(agent.rig.database)
    agent.rewind(13)
    assert loaded(agent, *names) == ["one", "two"]


def test_a_tool_load_gives_way_only_when_nothing_else_is_left_and_comes_back(start, speaker):
    agent = start(speaker, max_context_tokens=4_000, dream_tokens=0)
    agent.play([*loading_task(speaker, "tracker", 800), *speaker.task("b"), *speaker.user(bulk(2_900))])
    assert loaded(agent, "tracker")
    agent.append(speaker.user(bulk(600)))
    assert not loaded(agent, "tracker")
    agent.play([*speaker.answer("Yes."), *speaker.task("c"), *speaker.user("Go.")])
    assert loaded(agent, "tracker")


def test_a_load_larger_than_the_budget_still_leaves_a_context(start, speaker):
    agent = start(speaker, max_context_tokens=1_000)
    agent.append([*speaker.user("Go."), *load(speaker, "tracker", 2_000)])
    assert len(agent.request()) == 3


def test_an_import_finds_loads_and_pointers_again(start, rig, speaker):
    agent = start(speaker, dream_tokens=0)
    agent.play(loading_task(speaker, "tracker") + speaker.task("a", "the tariff") + speaker.task("b"))
    agent.play(speaker.user("Again.") + speaker.round("File unchanged since last read."))
    before, exported = agent.request(), [lines.written(line) for line in export(rig.database, DEFAULT_TENANT, agent.id)]
    rig.sessions.delete(agent.id)
    import_session(rig.sessions, exported, dry_run=False)
    assert agent.request() == before and loaded(agent, "tracker") and "the tariff" in json.dumps(before[-1])
