"""Pinned messages, and where the memory message goes."""

import re

import pytest

from dreamd_server.core.layout.serving import Kind
from dreamd_server.core.policy import MemoryRole
from dreamd_server.errors import InvalidInput
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user
from tests.core.rig import bodies
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES
from tests.looking import look_at
from tests.model import oracle


def test_a_later_pin_replaces_the_earlier_one_in_its_place(start):
    agent = start()
    for name, text in [("plan", "Plan A."), ("rules", "No deletes."), ("plan", "Plan B.")]:
        agent.append([system(text)], pin=name)
        agent.append(task(text))
    assert agent.messages()[:3] == [system("Plan B."), system("No deletes."), task("Plan A.")[0]]
    assert system("Plan A.") not in agent.messages()


def test_an_exact_repeat_of_a_pin_changes_nothing(start):
    agent = start()
    agent.append([system("Plan A.")], pin="plan")
    agent.append([user("Go.")])
    before = agent.context()
    agent.append([system("Plan A.")], pin="plan")
    assert agent.context() == before


def test_a_pin_that_comes_during_a_task_waits_for_open_calls_and_leads_once_the_task_ends(start):
    agent = start()
    agent.append([user("Go."), calls("a")])
    agent.append([system("Plan B.")], pin="plan")
    agent.append([result("a")])
    assert agent.request() == [user("Go."), calls("a"), result("a"), system("Plan B.")]
    agent.append([answer("Done.")])
    assert agent.sequences() == [3, 1, 2, 4, 5]


def test_a_pin_inside_a_reply_of_several_items_does_not_move_as_the_reply_goes_on(start):
    agent = start(RESPONSES)
    agent.append([user("Go."), RESPONSES.answer("Looking.")[0] | {"phase": "commentary"}])
    agent.append(RESPONSES.system("Plan B."), pin="plan")
    agent.append(RESPONSES.round("ok"))
    assert agent.sequences() == [1, 2, 3, 4, 5]


def test_a_pin_outlasts_compaction_and_never_reaches_the_summariser(start, rig):
    agent = start(max_context_tokens=1_500, window_tokens=300)
    agent.append([user("Go.")])
    agent.append([user("Answers: mark1x")], pin="questionnaire")
    agent.play(tool_round(300) * 10)
    assert agent.request()[0] == user("Answers: mark1x")
    assert agent.memory()
    assert "mark1x" not in repr(rig.sources)


def test_calls_and_results_cannot_be_pinned(start, speaker):
    for message in speaker.round("ok"):
        with pytest.raises(InvalidInput, match="cannot be pinned"):
            start(speaker).append([message], pin="plan")


def test_responses_items_that_carry_state_are_kept_like_pins(start):
    agent = start(RESPONSES, dream_tokens=0)
    old, new = ({"type": "compaction", "encrypted_content": text} for text in ("b2xk", "bmV3"))
    tools = {"type": "additional_tools", "role": "developer", "tools": []}
    agent.play([*RESPONSES.task("a"), old, tools, *RESPONSES.task("b"), new, *RESPONSES.task("c")])
    assert agent.request()[:2] == [new, tools]
    assert old not in agent.request()


def test_anthropics_pinned_system_messages_come_apart(start):
    agent = start(ANTHROPIC)
    agent.append([system("Be brief."), user("Go.")])
    agent.append([system("Plan B.")], pin="plan")
    assert (bodies(agent.context().system), agent.request()) == ([system("Be brief.")], [user("Go."), user("Plan B.")])
    agent.append(ANTHROPIC.answer("Done."))
    assert bodies(agent.context().system) == [system("Be brief."), system("Plan B.")]


@pytest.mark.parametrize(
    ("speaker", "memory_role", "role"),
    [
        (CHAT, MemoryRole.UNSPECIFIED, "user"),
        (RESPONSES, MemoryRole.UNSPECIFIED, "user"),
        (ANTHROPIC, MemoryRole.UNSPECIFIED, "user"),
        (CHAT, MemoryRole.USER, "user"),
        (CHAT, MemoryRole.SYSTEM, "system"),
        (RESPONSES, MemoryRole.SYSTEM, "system"),
        (ANTHROPIC, MemoryRole.SYSTEM, "system"),
    ],
)
def test_the_memory_takes_the_role_that_the_policy_gives_it(start, speaker, memory_role, role):
    agent = start(speaker, dream_tokens=0, memory_role=memory_role)
    agent.play(speaker.task("a") + speaker.task("b") + speaker.user("Go."))
    context = agent.context()
    assert bodies([*context.system, *context.messages])[0] == {"role": role, "content": agent.memory()}
    assert agent.request()[0]["role"] == ("user" if speaker is ANTHROPIC else role)


def merged_requests(agent):
    """Each request of a session whose own turns alternate, through dreams, windows, a bridge and changing pins."""
    agent.append([system("Be brief.")])
    agent.append([user("I am left-handed.")], pin="questionnaire")
    for number in range(8):
        agent.append([user(f"Question {number}?")])
        yield agent.request()
        agent.append([system(f"Plan {number}.")], pin="plan")
        for _ in range(number):
            agent.play([calls("call00001"), result("call00001", bulk(400))])
            yield agent.request()
        agent.play([answer(f"Answer {number}.")])


def test_merged_memory_keeps_one_system_message_and_alternating_roles(start):
    agent = start(memory_role=MemoryRole.MERGED, max_context_tokens=2_000, window_tokens=500, dream_tokens=0)
    requests = list(merged_requests(agent))
    assert [oracle.template_objection(request) for request in requests] == [None] * 36
    instructions, first = (message["content"] for message in requests[-1][:2])
    assert instructions == "Be brief.\n\nPlan 7."
    assert first.startswith("I am left-handed.\n\n<memory>")
    assert first.endswith("</memory>\n\nQuestion 7?")


def test_memory_of_its_own_would_break_such_a_template(start):
    agent = start(dream_tokens=0)
    agent.play([system("Be brief."), *task("a"), *task("b"), user("Go.")])
    assert oracle.template_objection(agent.request())


def test_memory_merges_into_a_message_of_parts(start, speaker):
    agent = start(speaker, memory_role=MemoryRole.MERGED, dream_tokens=0)
    part = {"type": "input_text" if speaker is RESPONSES else "text", "text": "And this?"}
    agent.play([*speaker.task("a"), user([part]), *speaker.answer("Yes."), *speaker.user("Go.")])
    assert agent.request()[0] == user([part | {"text": agent.memory()}, part])
    assert agent.sequences(Kind.MEMORY) == [3]


@pytest.mark.parametrize("name", ["clock", "system"])
def test_a_pin_that_changes_at_every_step_piles_up_neither_in_the_context_nor_in_ram(start, rig, speaker, name):
    agent = start(speaker)
    agent.append([system(f"Minute 0.{bulk(3_000)}")], pin=name)
    agent.append([user("Go.")])
    for minute in range(1, 30):
        agent.append(speaker.round("ok"))
        agent.append([system(f"Minute {minute}.{bulk(3_000)}")], pin=name)
        context = agent.context()
        assert re.findall(r"Minute (\d+)", repr((context.system, context.messages))) == [str(minute)]
    for _ in range(2):
        assert agent.context() == context
        assert look_at(rig.sessions, agent.id, lambda held: held.session.log.bytes_at_hand) < 120_000
        rig.start(rig.database)
    agent.rewind(5)
    assert "Minute 1." in repr(agent.context())


def test_a_pin_that_is_replaced_during_a_task_leaves_the_steps_before_it_as_they_were(start):
    agent = start()
    agent.append([user("Go."), *tool_round(5)])
    for plan in ("Plan A.", "Plan B."):
        agent.append([system(plan)], pin="plan")
        agent.append(tool_round(5))
    assert agent.request() == [user("Go."), *tool_round(5) * 2, system("Plan B."), *tool_round(5)]
