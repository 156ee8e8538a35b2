"""A result that only points at an earlier one is served with it, once that has left the context."""

import json

import pytest

from dreamd_server.core import pointers
from dreamd_server.core.layout.serving import Kind
from tests.chat import answer, bulk, calls, result, task, tool_round, user
from tests.core.speakers import ANTHROPIC
from tests.looking import look_at

UNCHANGED = "File unchanged since last read."


def read(output, **arguments):
    return [calls("c", arguments=json.dumps(arguments or {"path": "a.py"})), result("c", output)]


def after_compaction(agent, earlier, again):
    agent.play([user("Read."), *earlier, answer("Read."), *task("b"), user("Again."), *again])
    return agent.request()[-1]["content"]


@pytest.mark.parametrize(
    ("text", "points"),
    [
        ("Wasted call: file unchanged since your last Read.", True),
        ("File /srv/a.py has not changed since last read", True),
        ('{"status": "unchanged", "message": "Refer to the earlier read_file result."}', True),
        ("[This file was already read earlier in the conversation]", True),
        ("Same as the previous output.", True),
        ("3 files unchanged since the last commit", False),
        ("File has been modified since read. Read it again.", False),
        ("Build failed; see the previous output.", False),
        ("No changes from README.md", False),
    ],
)
def test_pointers_are_told_from_other_short_results(text, points):
    assert pointers.is_pointer(text, 20) is points
    assert not pointers.is_pointer(text, 2_000)


def test_a_pointer_stays_as_it_is_until_the_original_is_compacted(start, speaker):
    agent, again = start(speaker, dream_tokens=0), [*speaker.user("Again."), *speaker.round(UNCHANGED)]
    agent.play(speaker.task("a", "the tariff" + bulk(100)) + again)
    assert agent.request()[-3:] == again
    agent.play([*speaker.answer("Done."), *speaker.user("Go.")])
    served = json.dumps(agent.request()[-3])
    assert f"{UNCHANGED}\\n[The earlier result, from message #3:]\\nthe tariff{bulk(100)}" in served
    assert agent.sequences(Kind.SHORTENED) == [7]


def test_the_same_arguments_come_before_the_same_path(start):
    earlier = [*read("old", path="a.py", n=1), *read("whole", path="a.py", n=1), *read("part", path="a.py", n=2)]
    earlier += read("other", path="b.py", n=1)
    assert after_compaction(start(dream_tokens=0), earlier, read(UNCHANGED, n=1, path="a.py")).endswith("\nwhole")
    assert after_compaction(start(dream_tokens=0), earlier, read(UNCHANGED, path="a.py")).endswith("\npart")
    assert after_compaction(start(dream_tokens=0), earlier, read(UNCHANGED, path="c.py")) == UNCHANGED


def test_a_chain_leads_to_the_output_and_only_its_first_link_in_the_context_gets_it(start):
    agent = start(dream_tokens=0)
    assert after_compaction(agent, read("the tariff") + read(UNCHANGED), read(UNCHANGED) * 3) == UNCHANGED
    assert agent.request()[-5]["content"].endswith("message #3:]\nthe tariff")
    assert len(agent.sequences(Kind.SHORTENED)) == 1


def test_an_original_in_the_same_message_hides_an_older_one(start):
    agent = start(ANTHROPIC, dream_tokens=0)
    again = [*ANTHROPIC.user("Go."), *ANTHROPIC.calls("a", "b"), *ANTHROPIC.results({"a": "new", "b": UNCHANGED})]
    agent.play(ANTHROPIC.task("a", "outdated") + ANTHROPIC.task("b") + again)
    assert agent.request()[-3:] == again


def test_a_pointer_takes_over_from_an_original_that_is_stubbed(start):
    agent = start(max_context_tokens=3_000)
    agent.append([user("Go."), *read("the tariff" + bulk(600)), *tool_round(900) * 2, *read(UNCHANGED)])
    agent.append(tool_round(700))
    first, *_, pointer, _ = (message["content"] for message in agent.request() if message["role"] == "tool")
    assert "left out" in first and pointer.endswith("the tariff" + bulk(600))


def test_the_budget_clips_the_copy_and_then_stubs_it(start):
    agent = start(max_context_tokens=2_000, dream_tokens=0)
    assert "Clipped here; all 2500 tokens in message #3." in after_compaction(agent, read(bulk(2_500)), read(UNCHANGED))
    agent.append(tool_round(1_200))
    assert agent.request()[-3]["content"] == "[Tool output left out to fit the context: 2500 tokens in message #3.]"


@pytest.mark.parametrize(("between", "is_found"), [(400, True), (600, False)])
def test_the_search_is_bounded_and_keeps_nothing_that_it_passes(start, between, is_found):
    agent = start(max_context_tokens=1_000)
    agent.append([user("Read."), *read("the tariff"), answer("Read."), *task("b", 1) * between, user("Again.")])

    def at_hand():
        return look_at(agent.rig.sessions, agent.id, lambda held: len(held.session.log.at_hand))

    before = at_hand()
    agent.append(read(UNCHANGED))
    assert agent.request()[-1]["content"].endswith("the tariff") is is_found
    assert at_hand() <= before + 3
