"""A user message that the budget cannot hold is clipped in the middle."""

import json
import re

import pytest

from dreamd_server.core.layout.serving import Kind
from tests import media
from tests.chat import answer, bulk, task, tool_round, user
from tests.core.speakers import ANTHROPIC

IMAGE = media.image(ANTHROPIC.format, media.png(size=3_000))


def paste(tokens, label="A"):
    return f"BEGIN-{label}{bulk(tokens)} END-{label}"


def is_clipped(agent, sequence, label="A"):
    mark = rf"\[Clipped here; all \d+ tokens in message #{sequence}\.\]"
    return re.search(rf"BEGIN-{label} lorem[^\[]*{mark}[^\[]*lorem END-{label}", json.dumps(agent.request()))


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("tokens", [4_100, 50_000])
def test_a_paste_that_can_never_fit_is_clipped_and_costs_no_history(start, rig, speaker, tokens):
    agent, history = start(speaker, max_context_tokens=4_000), speaker.task("a", bulk(1_000))
    agent.append(history + speaker.user(paste(tokens)))
    assert is_clipped(agent, len(history) + 1) and agent.sequences(Kind.SHORTENED) == [len(history) + 1]
    assert agent.request()[:-1] == history
    assert paste(tokens) in rig.log(agent.id)[-1].json
    agent.append(speaker.answer("Read.") + speaker.user("And?"))
    assert is_clipped(agent, len(history) + 1) and agent.request()[: len(history)] == history


def test_a_clipped_paste_costs_no_memory(start):
    agent = start(max_context_tokens=2_000, dream_tokens=0)
    agent.play([message for number in range(30) for message in task(f"mark{number}x")])
    memory = agent.memory()
    agent.append([user(paste(9_000))])
    assert agent.memory() == memory


def test_a_clipped_paste_stays_the_same_through_a_long_task(start, rig, speaker):
    agent = start(speaker, max_context_tokens=4_000)
    agent.append(speaker.user("Read this:") + speaker.user(paste(9_000)))
    asks = agent.request()
    for _ in range(40):
        agent.play(speaker.round(bulk(300)))
        assert all(ask in agent.request() for ask in asks)
    assert 3 not in agent.sequences()


def test_pastes_that_overflow_only_together_are_clipped_and_a_short_request_is_not(start, speaker):
    agent = start(speaker, max_context_tokens=4_000)
    agent.append(speaker.user(paste(2_500)) + speaker.user(bulk(150)))
    assert agent.sequences(Kind.SHORTENED) == []
    agent.append(speaker.user(paste(2_500, "B")))
    assert is_clipped(agent, 1) and is_clipped(agent, 3, "B") and agent.sequences(Kind.VERBATIM) == [2]


def test_a_paste_that_fitted_is_clipped_when_a_reply_needs_its_room(start):
    agent = start(max_context_tokens=4_000)
    agent.append([user(paste(3_000))])
    agent.append([answer(bulk(3_000))])
    assert is_clipped(agent, 1) and agent.request()[-1] == answer(bulk(3_000))


def test_a_larger_budget_brings_a_paste_back(start):
    agent, messages = start(max_context_tokens=1_000), [user(paste(3_000)), *tool_round(10)]
    agent.append(messages)
    agent.update(max_context_tokens=8_000)
    assert agent.request() == messages


def test_only_the_long_parts_of_a_message_are_clipped(start):
    source = {"type": "text", "media_type": "text/plain", "data": paste(9_000, "B")}
    parts = [text(paste(9_000)), text("Compare them."), IMAGE, {"type": "document", "source": source}]
    agent = start(ANTHROPIC, max_context_tokens=4_000)
    agent.append([user(parts)])
    _, question, image, document = agent.request()[0]["content"]
    assert is_clipped(agent, 1) and is_clipped(agent, 1, "B") and [question, image] == parts[1:3]
    assert document["source"] | {"data": ""} == source | {"data": ""}


def test_a_paste_in_many_small_parts_is_clipped_as_one(start):
    agent = start(max_context_tokens=1_000)
    agent.append([user([text(f"BEGIN-A{bulk(9)}"), *[text(bulk(9))] * 500, text("lorem END-A")])])
    assert is_clipped(agent, 1)


def test_a_paste_beside_a_result_is_clipped_also_in_the_bridge(start):
    agent, (results,) = start(ANTHROPIC, max_context_tokens=2_000), ANTHROPIC.results({"a": "Fine."})
    agent.append(ANTHROPIC.user("Go.") + ANTHROPIC.calls("a") + [user([*results["content"], text(paste(9_000))])])
    assert is_clipped(agent, 3) and agent.request()[-1]["content"][0] == results["content"][0]
    agent.play(ANTHROPIC.round(bulk(300)) * 30)
    assert is_clipped(agent, 3) and 2 not in agent.sequences()


def test_thinking_that_was_made_from_the_whole_paste_is_left_out(start):
    def reply(thought):
        return answer([{"type": "thinking", "thinking": thought, "signature": "s"}, text("Read.")])

    agent = start(ANTHROPIC, max_context_tokens=2_000)
    agent.append([user(paste(9_000)), reply("From all of it."), user("And?")])
    assert "From all of it." not in json.dumps(agent.request())


def test_a_pin_is_never_clipped(start):
    assert start(max_context_tokens=1_000).append([user(paste(2_000))], pin="rules").overflow
