"""Which conversation a request continues, and what it can never get from another."""

import json
import time

import pytest

from dreamd_server.errors import WrongState
from dreamd_server.formats import Format
from dreamd_server.sessions import expiry
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store import branches
from tests.chat import bulk, user
from tests.conversations.world import Agent
from tests.looking import look_at

pytestmark = pytest.mark.parametrize("world", ["memory", "postgres"], indirect=True)
BLANK = "[Old tool result content cleared]"


def branch_count(world, session_id):
    return look_at(world.sessions, session_id, lambda held: len(branches.every(held.archive)))


def blanked(history, through):
    return [m | {"content": BLANK} if m["role"] == "tool" and at < through else m for at, m in enumerate(history)]


@pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
def test_side_requests_and_retries_are_branches_that_cost_the_conversation_nothing(world, other_world, format):
    agent, undisturbed = Agent(world, format), Agent(other_world, format)
    for number in range(9):
        undisturbed.task(f"part{number}.py")
        agent.task(f"part{number}.py")
        side = [agent.ask(user("Give this chat a title.")) for _ in range(2)]
        assert not any(result.error or len(result.bodies) > 1 for result in side)
    last = agent.task("end", rounds=2)
    assert len(world.records()) == 1 and "title" not in last.text and last.outcome == "compacted"
    assert len(last.messages) == len(undisturbed.task("end", rounds=2).messages)
    assert world.summarizer.drafts <= other_world.summarizer.drafts + 1


@pytest.mark.parametrize("header", ["", "a"])
@pytest.mark.parametrize("shape", ["decorated", "trailing"])
def test_an_agent_that_changes_or_drops_its_last_message_each_time_is_compacted_all_the_same(world, header, shape):
    agent = Agent(world, header=header)
    for number in range(36):
        question = f"Question {number}."
        last = [user(f"Sources: {number}\n{question}")] if shape == "decorated" else [user(question), user("Be brief.")]
        result = agent.ask(*last, text=bulk(3_000))
        agent.history += [user(question), *result.reply]
        world.settle()
    assert result.text.count(" lorem") < 36_000 and "Question 0." in result.text
    assert len(world.records()) == 1


def test_side_requests_that_come_before_the_reply_start_no_other_session(world):
    agent = Agent(world).tasks(3)
    for number in range(6):
        agent.say(f"Question {number}.")
        result = agent.ask(text=f"Answer {number}.{bulk(3_000)}")
        agent.ask(user("Give this chat a title."))
        agent.history += result.reply
    assert len(world.records()) == 1


def test_a_reply_keeps_its_thinking_when_a_side_request_came_in_between(world):
    agent = Agent(world, Format.ANTHROPIC).tasks(6)
    agent.say("Go on.")
    main = agent.ask(tool="call_a")
    agent.ask(user("Is that safe?"))
    agent.history += [*main.reply, agent.output("call_a", "read")]
    for restarts in (False, True):
        if restarts:
            world.start(world.database)
        assert main.reply[0] in agent.ask().messages


def test_a_sub_agent_that_inherits_the_history_gets_its_own_session_with_the_memory_at_once(world):
    parent = Agent(world, header="parent").tasks(8)
    world.sessions.update(parent.results[-1].session_id, {}, {"customer": "a"})
    drafts = world.summarizer.drafts
    child = Agent(world, header="child", history=parent.history)
    child.say("Look at terns.")
    first = child.step("tern_output")
    assert first.outcome == "compacted" and first.session_id != parent.results[-1].session_id
    assert world.summarizer.drafts == drafts and sorted(map(len, (r.labels for r in world.records()))) == [0, 1]

    assert "terns" not in parent.task("gulls").text
    world.sessions.delete(parent.results[-1].session_id)
    last = child.tasks(3, "child").results[-1]
    assert last.session_id == first.session_id and "part0.py" in last.text and "gulls" not in last.text
    assert "part1.py_output_3" in world.recall(last.handles[0], query="part1.py_output_3")


@pytest.mark.parametrize("header", ["", "guessed"])
def test_a_stranger_who_opens_with_the_same_words_gets_only_what_he_sent(world, header):
    opening = [user(f"Read this.{bulk(33_000)}")]
    owner, stranger = (Agent(world, header=header, history=opening) for _ in range(2))
    owner.step(text="It is private.")
    owner.tasks(6, "secret")
    stranger.step(text="It is long.")
    last = stranger.tasks(6, "own").results[-1]
    assert last.outcome == "compacted" and not any("secret" in result.text for result in stranger.results)
    assert (last.session_id == owner.results[-1].session_id) == bool(header)
    assert "secret" not in world.recall(last.handles[0], query="secret0.py") + world.recall(last.handles[0], sequence=3)
    assert "secret0.py" in owner.task("again").text


def test_a_handle_reads_its_prefix_and_no_more(world):
    agent = Agent(world).tasks(6)
    (early,) = agent.results[-1].handles
    agent.tasks(4, "later")
    assert "part0.py_output_2" in world.recall(early, query="part0.py_output_2")
    assert "later" not in world.recall(early, query="later1.py") + world.recall(early, query="lorem")
    end = next(n for n in range(1, len(agent.history)) if "no message" in world.recall(early, sequence=n + 1))
    assert f"#{end + 1}" not in world.recall(early, sequence=end, neighbours=3)
    assert "later1.py" in world.recall(agent.results[-1].handles[0], query="later1.py")
    assert agent.system not in world.recall(early, sequence=1)
    for handle, tenant in ((early, "other"), ("0" * 32, "default"), ("", "default"), ("../x", "default")):
        assert "No messages have that handle" in world.recall(handle, tenant, sequence=1)


def test_another_tenant_or_store_has_other_sessions_and_handles(world, other_world):
    agent = Agent(world).tasks(6)
    handles = set(agent.ask(user("More.")).handles)
    for twin in (Agent(world, history=agent.history, tenant="other"), Agent(other_world, history=agent.history)):
        assert twin.task("twin", rounds=1).outcome == "whole"
        assert twin.task("again", rounds=1).handles and handles.isdisjoint(twin.results[-1].handles)


def test_the_same_opening_in_another_format_is_another_conversation(world):
    for format in Format:
        assert Agent(world, format).tasks(6).results[-1].outcome == "compacted"
    assert len(world.records()) == len(Format)


def test_recall_is_named_only_to_an_agent_that_has_it(world):
    agent = Agent(world).tasks(6)
    assert "recall" not in agent.ask(user("More.")).text and "Keep that handle" in agent.results[-1].text
    assert "recall tool" in agent.ask(user("More."), tools=[{"name": "mcp__dreamd__recall"}]).text


def test_blanked_outputs_still_match_behind_a_reply_that_dreamd_saw(world):
    agent = Agent(world).tasks(9)
    agent.history = blanked(agent.history, through=len(agent.history) - 40)
    for _ in range(2):
        result = agent.task("more", rounds=2, tokens=8_000)
        world.start(world.database)
        assert result.outcome == "compacted" and result.session_id == world.records()[0].id
    assert len(world.records()) == 1 and not branch_count(world, result.session_id)


def test_blanks_without_such_a_reply_unlock_nothing(world):
    owner = Agent(world).tasks(9)
    guesser = Agent(world, history=[*blanked(owner.history[:17], through=17), user(bulk(33_000))])
    guesser.step()
    last = guesser.tasks(5, "own").results[-1]
    assert "part0.py_output" not in world.recall(last.handles[0], query="part0.py_output_1")
    assert BLANK in world.recall(last.handles[0], sequence=3)


def test_a_reply_that_was_altered_is_no_proof(world):
    agent = Agent(world).tasks(9)
    history = json.loads(
        json.dumps(blanked(agent.history, through=10)).replace('"arguments": "{}"', '"arguments": "[]"')
    )
    assert Agent(world, history=history).ask(user("More.")).outcome == "whole"


def test_any_other_edit_branches(world):
    agent = Agent(world, header="a").tasks(9)
    agent.history[14] = agent.history[14] | {"content": "something else"}
    result = agent.task("more", rounds=1)
    assert "something else" in result.text and branch_count(world, result.session_id) == 2


def test_a_changed_reminder_still_matches_and_its_new_rules_reach_the_model(world):
    def opening(rule):
        return user(f"<system-reminder>\nContents of /app/CLAUDE.md:\n\n- {rule}\n</system-reminder>\nHello.")

    agent = Agent(world, history=[opening("Indent with tabs.")])
    agent.step()
    session_id = agent.tasks(7).results[-1].session_id
    agent.history[0] = opening("Indent with spaces.")
    result = agent.task("more", rounds=1)
    assert (result.outcome, result.session_id) == ("compacted", session_id)
    assert result.text.index("with spaces") > result.text.index("with tabs")
    agent.history[0] = user("Hello.")
    assert "from /app/CLAUDE.md no longer apply" in agent.task("last", rounds=1).text


def test_an_app_that_sends_a_sliding_window_starts_no_job_and_is_forgotten_in_a_day(world, monkeypatch):
    kept, history = Agent(world).tasks(5), []
    drafts = world.summarizer.drafts
    for number in range(12):
        history += [user(f"Question {number}.{bulk(9_000)}"), {"role": "assistant", "content": "Yes."}]
        assert number < 4 or Agent(world, history=history[-10:-1]).step().outcome == "whole"
    assert world.summarizer.drafts == drafts and len(world.records()) > 5

    now = time.time()
    for days, left in ((0.9, len(world.records())), (1.1, 1), (31, 0)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86_400)
        expiry.sweep(world.sessions, 30 * 86_400)
        assert len(world.records()) == left
    assert "No messages have" in world.recall(kept.results[-1].handles[0], sequence=1)


def test_a_branch_that_nothing_extended_is_erased_after_a_day(world, monkeypatch):
    agent = Agent(world).tasks(6)
    aside = Agent(world, history=agent.history[:-12])
    session_id = aside.ask(user(f"An aside.{bulk(40_000)}")).session_id
    agent.task("more")
    assert branch_count(world, session_id) == 2
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert expiry.sweep(world.sessions, None) == 1 and branch_count(world, session_id) == 1
    assert "An aside." in aside.ask(user(f"An aside.{bulk(40_000)}")).text
    assert agent.tasks(2, "last").results[-1].outcome == "compacted"


def test_grpc_cannot_add_to_a_conversation(world):
    session_id = Agent(world).tasks(5).results[-1].session_id
    with pytest.raises(WrongState, match="proxy"):
        world.sessions.write(Write(session_id=session_id, messages=[Posted(json.dumps(user("Hi.")), pin="note")]))


def test_a_handle_is_of_no_use_to_a_tenant_with_a_session_of_the_same_id(world):
    last = Agent(world).tasks(6).results[-1]
    mine = [Posted(json.dumps(user("Mine.")))] * 100
    world.sessions.of("other").write(Write(session_id=last.session_id, messages=mine))
    assert "part0.py" in world.recall(last.handles[0], sequence=1)
    assert "No messages have that handle" in world.recall(last.handles[0], "other", sequence=1)
