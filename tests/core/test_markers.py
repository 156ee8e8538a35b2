"""Cache markers that were stored with messages."""

import json

from dreamd_server.formats.cache_markers import markers
from tests.chat import answer, system, user
from tests.core.rig import bodies
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES


def marked(text, **marker):
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"} | marker}]


def lifetimes(agent):
    """By the sequence of each message that has markers."""
    served = (*agent.context().system, *agent.context().messages)
    found = {m.sequence: [marker.value.get("ttl") for marker in markers(json.loads(m.json))] for m in served}
    return {sequence: ttls for sequence, ttls in found.items() if ttls}


def test_the_pins_keep_their_markers_and_history_its_newest(start):
    for speaker in (ANTHROPIC, CHAT):
        agent = start(speaker)
        agent.append([system(marked("Be brief."))])
        for turn in range(6):
            agent.append([user(marked(f"{turn}?")), answer("Yes.")])
        assert list(lifetimes(agent)) == [1, 8, 10, 12]
        assert user([{"type": "text", "text": "0?"}]) in agent.messages()


def test_markers_within_one_message_count_each_and_the_pins_leave_history_one(start):
    agent = start(ANTHROPIC)
    agent.append([system(marked("a") * 5), user("Go."), *ANTHROPIC.round(marked("x") + marked("y"))])
    assert lifetimes(agent) == {1: [None] * 3, 4: [None]}
    assert agent.request()[-1]["content"][0]["content"] == [{"type": "text", "text": "x"}, *marked("y")]


def test_no_marker_outlives_an_earlier_one(start):
    agent = start(ANTHROPIC)
    agent.append([user(marked("a")), answer("Yes."), user(marked("b", ttl="1h"))])
    assert lifetimes(agent) == {1: [None], 3: ["5m"]}
    agent.append([answer("Yes."), user(marked("c", ttl="1h"))] * 3)
    assert list(lifetimes(agent).values()) == [["1h"]] * 4


def test_a_difference_starts_at_the_message_that_lost_its_marker_and_thinking_stays(start):
    agent, held, cursor = start(ANTHROPIC), [], ""
    for turn in range(8):
        agent.append(ANTHROPIC.answer("Yes.", thinking="Hm.") * bool(turn) + [user(marked(f"{turn}?"))], cursor=cursor)
        difference = agent.context(cursor=cursor)
        assert difference.reused == (2 * (turn - 4) if turn >= 4 else len(held))
        held, cursor = held[: difference.reused] + bodies(difference.messages), difference.cursor
        assert held == agent.request()
    assert json.dumps(held).count("Hm.") == 7


def test_openais_breakpoints_have_no_limit(start):
    agent, part = start(RESPONSES), {"type": "input_text", "text": "a", "prompt_cache_breakpoint": {"mode": "explicit"}}
    agent.append([user([part] * 6)])
    assert agent.request() == [user([part] * 6)]
