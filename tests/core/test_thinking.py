"""Anthropic's thinking is valid only behind the context that it was generated from."""

import json

import pytest

from dreamd_server.core.policy import MemoryRole
from tests.chat import answer, bulk, system, user
from tests.core.speakers import ANTHROPIC

THOUGHTFUL = ANTHROPIC.calls("a", thinking="Try the index.") + ANTHROPIC.results({"a": "ok"})
PLAIN = ANTHROPIC.round("ok", id="a")


def test_thinking_is_kept_while_all_before_it_stands(start):
    agent, log = start(ANTHROPIC), ANTHROPIC.user("Find it.") + THOUGHTFUL + THOUGHTFUL
    agent.append(ANTHROPIC.system("Be brief.") + log)
    assert agent.request() == log


def test_thinking_is_left_out_once_memory_replaces_what_preceded_it(start):
    agent = start(ANTHROPIC)
    agent.play(ANTHROPIC.task("one") + ANTHROPIC.task("two") + ANTHROPIC.user("Find it.") + THOUGHTFUL)
    agent.compact()
    agent.append(THOUGHTFUL, cursor=agent.context().cursor)
    assert agent.request()[-4:] == PLAIN + THOUGHTFUL


def test_thinking_is_left_out_when_the_system_prompt_changes(start):
    agent = start(ANTHROPIC)
    agent.append(ANTHROPIC.system("Be brief."), pin="system")
    agent.play(ANTHROPIC.user("Why?") + ANTHROPIC.answer("Because.", thinking="Hm."))
    agent.append(ANTHROPIC.system("Be thorough."), pin="system")
    assert agent.request()[1:] == ANTHROPIC.answer("Because.")


def test_a_cursor_tells_that_the_context_changed_while_the_model_was_thinking(start):
    agent = start(ANTHROPIC)
    agent.play(ANTHROPIC.task("one") + ANTHROPIC.task("two") + ANTHROPIC.user("Find it."))
    cursor = agent.context().cursor
    agent.compact()
    agent.append([])
    agent.append(THOUGHTFUL, cursor=cursor)
    assert agent.request()[-2:] == PLAIN


def test_a_cursor_keeps_thinking_that_came_from_a_newer_context_than_the_last_appends(start):
    agent = start(ANTHROPIC)
    agent.play(ANTHROPIC.task("one") + ANTHROPIC.task("two") + ANTHROPIC.user("Find it."))
    agent.compact()
    agent.append(THOUGHTFUL, cursor=agent.context().cursor)
    assert agent.request()[-2:] == THOUGHTFUL


def test_thinking_from_a_one_off_smaller_context_is_not_served_in_the_full_one(start):
    agent = start(ANTHROPIC)
    agent.play(ANTHROPIC.task("one", bulk(900)) + ANTHROPIC.user("Find it."))
    agent.append(THOUGHTFUL, cursor=agent.context(max_tokens=400).cursor)
    assert agent.request()[-2:] == PLAIN


def test_a_message_that_held_only_stale_thinking_goes(start):
    agent = start(ANTHROPIC)
    agent.append(ANTHROPIC.user("Why?"))
    agent.append(ANTHROPIC.reply([{"type": "redacted_thinking", "data": "c2VjcmV0"}]), cursor="1.1.1.00.0.")
    agent.append(ANTHROPIC.user("Well?"))
    assert "assistant" not in json.dumps(agent.request())


def test_thinking_is_left_out_when_only_the_memory_among_the_system_messages_changes(start):
    agent = start(ANTHROPIC, memory_role=MemoryRole.SYSTEM, dream_tokens=0)
    agent.append(ANTHROPIC.user("I am left-handed."), pin="questionnaire")
    agent.play([message for number in range(30) for message in ANTHROPIC.task(f"mark{number}x")])
    agent.play(ANTHROPIC.user("Find it.") + THOUGHTFUL)
    assert agent.request()[-2:] == THOUGHTFUL
    agent.update(memory_tokens=200)
    assert agent.request()[-2:] == PLAIN


@pytest.mark.parametrize(
    "thinking",
    [
        {"reasoning_content": "Hm.", "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]},
        {"reasoning": "Hm.", "reasoning_details": [{"format": "anthropic-claude-v1", "signature": "c2ln"}]},
    ],
    ids=["litellm", "openrouter"],
)
def test_claudes_thinking_goes_stale_behind_a_gateway_too(start, thinking):
    agent, of_another_model = start(), answer("So.") | {"reasoning_content": "Hm."}
    agent.append([system("Be brief.")], pin="system")
    agent.play(log := [user("Why?"), answer("Because.") | thinking, user("And?"), of_another_model])
    assert agent.messages()[1:] == log
    agent.append([system("Be thorough.")], pin="system")
    assert agent.messages()[1:] == [user("Why?"), answer("Because."), user("And?"), of_another_model]
