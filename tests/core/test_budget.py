"""The steps that fit a context into its budget, and what happens when none is enough."""

import json
import re

import pytest

from dreamd_server.core.layout.serving import Kind
from dreamd_server.errors import InvalidInput, WrongState
from dreamd_server.memory.protocol import Outage
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user

NO_DREAMS = {"dream_tokens": 1_000_000}


def talk(label, tokens):
    return [user(f"About {label}?"), answer(bulk(tokens))]


def test_committed_checkpoints_are_adopted_before_anything_is_shortened(start):
    agent = start(max_context_tokens=4_000, window_tokens=1_000, **NO_DREAMS)
    agent.play([message for number in range(8) for message in task(number, 500)])
    assert agent.memory()
    assert "left out" not in json.dumps(agent.request())


def test_the_oldest_outputs_become_a_line_with_their_size_and_sequence(start, speaker):
    agent = start(speaker, max_context_tokens=4_000)
    agent.append(speaker.user("Go.") + speaker.round(bulk(500)) * 8)
    assert "500 tokens in message #3" in json.dumps(agent.request()[2])
    assert agent.sequences(Kind.SHORTENED) == [3, 5, 7, 9]


def test_a_step_frees_enough_that_the_next_appends_change_nothing(start):
    agent, before, changes = start(max_context_tokens=9_000), [], 0
    agent.append([user("Go.")])
    for _ in range(120):
        agent.append(tool_round(200))
        after = agent.context().messages
        changes, before = changes + (after[: len(before)] != before), after
    assert 0 < changes <= 8


def test_older_tasks_are_left_out_whole_before_the_kept_ones_are_touched(start, speaker):
    agent = start(speaker, max_context_tokens=3_000)
    older = [m for number in range(4) for m in speaker.user(f"{number}?") + speaker.answer(bulk(400))]
    kept = speaker.task("kept", bulk(800)) + speaker.user("Go.") + speaker.round(bulk(800))
    agent.append(older + kept)
    assert agent.request()[1:] == older[4:] + kept
    assert "Messages #1 to #4 are left out" in agent.memory()


def test_the_built_in_summariser_takes_over_what_is_left_out_during_an_outage(start, rig):
    agent, rig.summarizer.failure = start(max_context_tokens=2_000), Outage("connection", "down")
    agent.play([message for number in range(12) for message in talk(f"topic_{number}", 300)])
    assert rig.checkpoints(agent.id)[0].summarizer == "builtin"
    assert "topic_0" in agent.memory()


def test_a_task_of_thousands_of_rounds_keeps_its_request_verbatim(start, rig, speaker):
    agent, asked = start(speaker, max_context_tokens=8_000), speaker.user("Migrate every row.  Keep\tthe ids.")
    agent.append(asked)
    for _ in range(40):
        assert agent.append(speaker.round(bulk(40)) * 50).usage.context_tokens <= 8_000
        rig.settle()
    assert agent.request()[1:2] == asked


def test_the_bridge_is_the_first_three_user_messages_the_latest_and_the_checkpoints_last_round(start, rig):
    agent, asks = start(max_context_tokens=3_000, window_tokens=600), [user(f"Rule {n}.") for n in range(6)]
    agent.play(asks + tool_round(300) * 10)
    last_covered = rig.memory_last_sequence(agent.id)
    assert agent.request()[1:5] == [*asks[:3], asks[5]]
    assert agent.sequences()[4:6] == [last_covered - 1, last_covered]


def test_the_bridge_is_thinned_rather_than_fail(start):
    agent = start(max_context_tokens=1_000)
    agent.append([user("Sort these."), user(bulk(400)), user(bulk(400)), user("By date."), user(bulk(400))])
    assert agent.sequences() == [1, 4, 5]


def test_a_huge_output_is_clipped_in_the_middle_and_small_ones_beside_it_are_not(start, speaker):
    agent = start(speaker, max_context_tokens=2_000)
    outputs = {"a": f"BEGIN{bulk(50_000)} END", "b": bulk(100)}
    agent.append(speaker.user("Go.") + speaker.calls("a", "b") + speaker.results(outputs))
    text = json.dumps(agent.request())
    assert re.search(r"BEGIN lorem.*\[Clipped here; all 50\d{3} tokens in message #\d\.\].*lorem END", text)
    assert f'"{bulk(100)}"' in text


def test_an_output_that_must_be_clipped_anyway_does_not_cost_the_history(start):
    agent, history = start(max_context_tokens=4_000), [*task("a", 300), user("Go."), *tool_round(300)]
    agent.play(history + tool_round(50_000))
    assert agent.request()[:-2] == history


def test_a_large_output_that_fits_does_not_cost_history_that_fits_beside_it(start):
    agent = start(max_context_tokens=4_000)
    agent.append([user("Go."), *tool_round(1_000), answer(bulk(200)), *tool_round(3_400)])
    assert agent.sequences() == [1, 2, 4, 5, 6]


def test_an_image_that_does_not_fit_leaves_its_caption_whole(start):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    agent = start(max_context_tokens=1_000)
    agent.append([user("Look."), calls("a"), result("a", [{"type": "text", "text": "The login page."}, image])])
    assert agent.request()[-1]["content"].startswith("The login page.\n[Clipped")


def test_memory_is_cut_last_and_comes_back_with_the_end_of_its_cause(start):
    agent = start(max_context_tokens=2_000, dream_tokens=0)
    agent.play([message for number in range(30) for message in task(f"mark{number}x")])
    whole = agent.context().usage.memory_tokens
    agent.play([user(bulk(1_750))])
    assert agent.request()[-1] == user(bulk(1_750))
    assert agent.context().usage.memory_tokens < 250 < whole
    agent.play([answer("Noted."), *task("next")])
    assert agent.context().usage.memory_tokens > 250


def test_a_shortening_ends_when_its_task_is_the_only_one_kept(start):
    agent, second = start(max_context_tokens=3_000), [user("Go."), *tool_round(900) * 2, *tool_round(900)]
    agent.append([*talk("a", 1_500), *second])
    agent.append([answer("Done.")])
    assert agent.messages()[1:] == [*second, answer("Done.")]


def test_nothing_is_left_out_if_saying_so_would_take_more(start):
    agent = start(max_context_tokens=200)
    agent.append([*task("a"), user(bulk(110)), *tool_round(300)])
    assert agent.request()[:3] == [*task("a"), user(bulk(110))]


def test_a_huge_message_that_is_never_served_costs_no_history_after_a_restart(start, rig):
    agent = start(max_context_tokens=1_000)
    agent.append([*task("a"), user("Why?"), answer(None) | {"reasoning_content": bulk(5_000)}, user("Well?")])
    rig.start(rig.database)
    assert agent.sequences() == [1, 2, 3, 5]


def test_a_commit_never_takes_away_a_context_that_fits(start, rig):
    agent = start(max_context_tokens=200, dream_tokens=0)
    agent.append(task("a") + talk("b", 160))
    rig.settle()
    assert agent.sequences() == [1, 2, 3, 4]


def test_what_cannot_fit_is_stored_and_says_where_to_rewind_to(start, speaker):
    agent = start(speaker, max_context_tokens=1_000)
    agent.play(speaker.task("a"))
    written = agent.append(speaker.user("Write it out.") + speaker.answer(bulk(2_000)))
    assert (written.last_sequence, written.overflow[1]) == (4, 2)
    with pytest.raises(WrongState, match=r"has 2\d\d\d tokens.* budget is 1000"):
        agent.context()
    agent.rewind(2)
    assert agent.request() == speaker.task("a")


def test_after_the_budget_shrinks_the_rewind_point_is_the_latest_that_fits(start):
    agent = start()
    agent.append([system(bulk(450)), *task("a")])
    for name in "xyz":
        agent.append([system(bulk(400) + name)], pin=name)
    agent.update(max_context_tokens=1_000)
    assert agent.append([user("Hello?")]).overflow[1] == 4
    agent.rewind(4)
    assert agent.sequences() == [1, 4, 2, 3]


def test_max_tokens_holds_for_one_read_and_changes_nothing(start, speaker):
    agent = start(speaker)
    agent.play(speaker.task("a", bulk(900)) + speaker.user("Go.") + speaker.round(bulk(900)))
    before = agent.context()
    assert agent.request(max_tokens=500) != agent.request()
    assert agent.context(max_tokens=500).usage.context_tokens <= 500
    assert agent.context() == before


@pytest.mark.parametrize(("max_tokens", "refusal"), [(200, WrongState), (-1, InvalidInput)])
def test_an_impossible_max_tokens_is_refused(start, max_tokens, refusal):
    agent = start()
    agent.append([system(bulk(300))])
    with pytest.raises(refusal):
        agent.context(max_tokens=max_tokens)
