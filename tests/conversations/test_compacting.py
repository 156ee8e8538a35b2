"""What a provider gets from an agent that sends its whole history each time."""

import json
import time
from itertools import pairwise

import pytest

from dreamd_server.formats import Format
from dreamd_server.formats.sameness import content_key
from dreamd_server.sessions.history import past
from dreamd_server.store.archive import StoredArchive
from tests.chat import bulk, user
from tests.conversations.world import MARK, Agent

every_format = pytest.mark.parametrize("format", Format, ids=lambda format: format.name)


def unmarked(result):
    return [json.dumps(message).replace(f', "cache_control": {json.dumps(MARK)}', "") for message in result.messages]


def thoughts(messages):
    return json.dumps(messages).count('"signature"')


@every_format
def test_a_long_conversation_is_one_small_session_whose_prefix_seldom_changes(world, format):
    agent = Agent(world, format).tasks(12)
    results = agent.results
    assert all(len(result.bodies) == 1 for result in results)
    assert results[0].outcome == "short"
    assert results[-1].outcome == "compacted" and world.tokens(results[-1].bodies[0]) < 50_000
    assert all(f"part{number}.py" in results[-1].text for number in range(12))
    assert "part10.py_output_0" in results[-1].text  # the last finished task is whole
    breaks = sum(unmarked(new)[: len(old.messages) - 1] != unmarked(old)[:-1] for old, new in pairwise(results))
    assert 3 <= breaks <= 9
    (record,) = world.records()
    assert not record.branches and record.state.log.last_sequence == len(agent.history) - len(results[-1].reply)


def test_a_short_conversation_is_neither_stored_nor_changed(world):
    agent = Agent(world).tasks(3)
    agent.system = bulk(50_000)
    assert agent.ask(user("More.")).outcome == "short" and not world.records()


def test_the_system_prompt_may_change_at_every_call_and_is_never_stored(world):
    agent = Agent(world).tasks(5)
    for minute in range(3):
        agent.system = f"It is 10:0{minute}."
        result = agent.task(f"clock{minute}", rounds=1)
        assert result.outcome == "compacted" and result.messages[0] == {"role": "system", "content": agent.system}
    (record,) = world.records()
    assert not record.branches and "It is 10" not in "".join(entry.json for entry in world.log(record.id))


def test_only_thinking_that_dreamd_made_stale_is_left_out(world):
    agent = Agent(world, Format.ANTHROPIC).tasks(6)
    first = agent.task("last", rounds=4)
    assert first.outcome == "compacted"
    assert thoughts(agent.results[-1].messages) == thoughts(first.messages) + 4


def test_cache_markers_are_not_stored_and_go_back_in_order(world):
    agent = Agent(world, Format.ANTHROPIC).tasks(6)
    long_lived = {"cache_control": MARK | {"ttl": "1h"}}
    agent.history[0]["content"] = [{"type": "text", "text": agent.history[0]["content"]} | long_lived]
    agent.history[2]["content"][0] |= long_lived
    agent.history[-5]["content"][0] |= {"cache_control": MARK}
    result = agent.ask(user("More."))
    assert (result.outcome, len(result.bodies), result.error) == ("compacted", 1, None)
    assert result.messages[0]["content"][0]["text"].startswith("<memory>") and '"1h"' in json.dumps(result.messages[0])
    assert result.text.count("cache_control") == 3
    assert "cache_control" not in "".join(entry.json for entry in world.log(result.session_id))


def test_the_dream_is_cut_as_the_answer_passes(world):
    agent = Agent(world).tasks(4)
    agent.say("Please check gulls.")
    agent.step(bulk(9_000))
    before = world.records()[0].state.last_cut
    agent.step(settles=False)
    state = world.records()[0].state
    assert state.pending and state.last_cut != before
    assert agent.history[state.last_cut.last_sequence] == user("Please check gulls.")


@pytest.mark.parametrize(
    "text",
    [
        "<system-reminder>The todo list is currently empty.</system-reminder>",
        "<task-notification><status>completed</status></task-notification>",
        "[read_file for 'a.py'] Result:\nprint(1)",
    ],
)
def test_harness_text_or_tool_output_after_an_answer_does_not_end_the_task(world, text):
    agent = Agent(world).tasks(4)
    start = len(agent.history) + 1
    agent.task("gulls")
    for _ in range(4):
        agent.say(text)
        agent.step(bulk(5_000))
        last = agent.step()
    assert world.log(last.session_id)[-1].place.task == start and "gulls_output_0" in last.text


def test_a_checkpoint_that_would_not_repay_the_rewrite_waits_until_the_cache_is_cold(world, monkeypatch):
    agent = Agent(world, Format.ANTHROPIC)
    for label, tokens in (("first", 20_000), ("second", 30_000)):
        agent.task(label, rounds=2, tokens=tokens // 2)
    assert agent.task("third", rounds=1, tokens=10).outcome == "whole" and world.records()[0].state.committed
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert agent.task("fourth", rounds=1, tokens=10).outcome == "compacted"


def test_calls_before_the_checkpoint_in_use_do_not_make_the_next_one_pay(world):
    agent = Agent(world)
    agent.task("first", rounds=60, tokens=600)
    agent.task("second", rounds=1, tokens=10_000)
    agent.task("third", rounds=1, tokens=10_000)
    result = agent.task("fourth", rounds=1, tokens=10)
    state = world.records()[0].state
    assert result.outcome == "compacted" and state.committed > state.view.checkpoint.number
    assert bulk(10_000) in result.text.partition("second_output_0")[2].partition("third")[0]


def test_a_cold_cache_also_frees_the_old_part_of_a_long_task(world, monkeypatch):
    agent = Agent(world, Format.ANTHROPIC)
    agent.say("Check everything.")
    for number in range(24):
        result = agent.step(f"output_{number}.{bulk(3_000)}")
    assert result.outcome == "whole"
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    result = agent.step()
    assert 8_000 <= result.text.count(" lorem") < 45_000 and "Check everything." in result.text


@every_format
def test_one_endless_task_stays_near_the_budget_without_a_stub(world, format):
    agent = Agent(world, format)
    agent.task("everything", rounds=70, tokens=4_000)
    assert max(json.dumps(result.bodies[0]).count(" lorem") for result in agent.results) <= 100_000
    assert not any("left out" in result.text or len(result.bodies) > 1 for result in agent.results)
    assert "Please check everything." in agent.results[-1].text


def test_a_document_larger_than_the_budget_stays_whole_while_it_is_asked_about(world):
    agent = Agent(world, Format.ANTHROPIC, model="claude-sonnet-4-5")
    agent.say(f"Here is the contract.{bulk(150_000)}")
    for number in range(5):
        assert json.dumps(agent.step().bodies).count(" lorem") == 150_000
        agent.say(f"And clause {number}?")


def test_thirty_images_at_once_all_go(world):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_000}}
    agent = Agent(world).tasks(6)
    agent.say([image] * 30)
    agent.step("looked")
    assert agent.step().text.count("data:image") == 30


@every_format
def test_a_long_conversation_that_is_first_seen_late_goes_whole_and_is_then_compacted(world, other_world, format):
    unproxied = Agent(other_world, format)
    other_world.settle = lambda: None  # so that nothing is ever changed
    agent = Agent(world, format, history=unproxied.tasks(15).history)
    agent.say("Go on.")
    first = agent.step("one")
    assert first.outcome == "whole" and not world.records()[0].state.committed  # no job until a request extends it
    agent.step("two")
    last = agent.step()
    assert last.outcome == "compacted" and all(f"part{number}.py" in last.text for number in range(15))


def test_counting_tokens_counts_what_would_be_sent_and_stores_nothing(world):
    agent = Agent(world, Format.ANTHROPIC).tasks(6)
    version = world.records()[0].version
    counted = agent.ask(user("How large is this?"), only_counts=True)
    world.start(world.database)
    assert agent.ask(user("How large is this?"), only_counts=True).messages == counted.messages
    assert "<memory>" in counted.text and "How large" in counted.text and world.records()[0].version == version


@every_format
def test_a_restart_changes_nothing(world, format):
    agent = Agent(world, format).tasks(6)
    agent.say("Go on.")
    before = agent.step("one")
    world.start(world.database)
    after = agent.step()
    assert unmarked(after)[: len(before.messages) - 1] == unmarked(before)[:-1] and len(after.bodies) == 1
    assert thoughts(after.messages) == thoughts(before.messages) + (format is Format.ANTHROPIC)


@every_format
def test_each_stored_request_is_a_billed_call_that_can_be_built_again(world, format):
    agent = Agent(world, format)
    for number in range(7):
        agent.task(f"part{number}.py")
        agent.ask(user("Give this chat a title."))
    (record,), stored = world.records(), [result for result in agent.results if result.session_id]
    assert record.state.account.calls == len(stored)
    for number, result in enumerate(stored, 1):
        archive = StoredArchive(world.database, record)
        (_, _, billed), context, is_exact = past.context_at(record, archive, number, world.sessions.tokenizer.count)
        sent = result.messages[format is not Format.ANTHROPIC : -1]
        assert is_exact and [content_key(json.loads(m.json)) for m in context.messages[:-1]] == list(
            map(content_key, sent)
        )
        assert billed.bill.is_measured and billed.bill.sent.input_tokens == world.tokens(result.bodies[0])
        assert (billed.bill.baseline == billed.bill.sent) == (result.outcome == "whole")
