"""A request that works without dreamd works with it, and so does one that has outgrown the model."""

import json
import threading

import pytest

from dreamd_server.errors import Exhausted, Unavailable
from dreamd_server.formats import Format
from dreamd_server.proxy import exchange
from dreamd_server.proxy.conversations import ProxiedConversations
from dreamd_server.sessions.proxied.service import StoredConversations
from tests.agents import rules
from tests.chat import bulk, user
from tests.conversations.world import Agent

every_format = pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
ODD = {"error": {"message": "Odd shape."}}


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def break_store(monkeypatch, database, error):
    """A full store can still be read."""
    for method in ("write",) if isinstance(error, Exhausted) else ("write", "read", "read_each"):
        monkeypatch.setattr(database, method, failing(error))


def refusals(results):
    return sum(len(result.bodies) - 1 for result in results)


@every_format
def test_one_refusal_teaches_a_conversation_its_window_and_others_adopt_in_time(world, format):
    world.window = 70_000
    agent = Agent(world, format)
    agent.task("everything", rounds=45)
    assert refusals(agent.results) == 1
    world.start(world.database)
    agent.task("more", rounds=20)
    assert refusals(agent.results) == 1

    world.window, agent.fields["model"] = 10**9, "larger"
    agent.say(bulk(90_000))
    assert agent.step().text.count(" lorem") >= 90_000


@every_format
def test_another_conversations_refusal_never_cuts_a_request_that_the_provider_would_take(world, format):
    world.window = 200_000
    for tokens, outcome in ((135_000, "compacted"), (130_000, "whole")):
        agent = Agent(world, format, history=[user(f"{tokens}{bulk(tokens)}")])
        assert agent.step().outcome == outcome


def test_a_stub_gives_a_handle_that_reads_its_output(world):
    world.window = 80_000
    agent = Agent(world)
    agent.say("Read it.")
    agent.step(f"{bulk(40_000)} needle {bulk(40_000)}")
    result = agent.step()
    assert "needle" not in result.text and "needle" in world.recall(result.handles[0], sequence=3, query="needle")


@pytest.mark.parametrize("error", [{"type": "request_too_large"}, {"code": "context_length_exceeded"}])
def test_a_refusal_that_no_context_can_meet_is_the_callers_and_teaches_nothing(world, error):
    agent = Agent(world).tasks(5)
    before = agent.ask(user("More."))
    world.refuse = lambda _: {"error": error}
    result = agent.ask(user("More."))
    assert result.error == world.refuse(None) and 1 < len(result.bodies) <= 5
    world.refuse = lambda _: None
    assert agent.ask(user("More.")).messages == before.messages
    assert agent.ask(user(bulk(90_000))).text.count(" lorem") > 90_000


@every_format
def test_a_refused_context_gives_way_to_originals_until_the_next_checkpoint(world, format):
    agent = Agent(world, format).tasks(6)
    world.refuse = lambda body: ODD if "<memory>" in json.dumps(body) else None
    agent.task("gulls", rounds=3)
    first, *later = agent.results[-4:]
    assert [len(result.bodies) for result in (first, *later)] == [2, 1, 1, 1]
    assert all(result.outcome == "original" and "part0.py_output_0" in result.text for result in (first, *later))
    world.refuse = lambda _: None
    assert agent.tasks(3, "next").results[-1].outcome == "compacted" and refusals(agent.results) == 1


def test_a_provider_that_misses_the_thinking_which_a_context_left_out_gets_the_original(world):
    wants_it = {"error": {"message": "Expected `thinking`, but found `tool_use`."}}
    world.refuse = lambda body: wants_it if "<memory>" in json.dumps(body) else None
    result = next(result for result in Agent(world, Format.ANTHROPIC).tasks(5).results if len(result.bodies) > 1)
    assert (result.outcome, len(result.bodies)) == ("original", 2) and "signature" in json.dumps(result.messages[-2])


def test_if_the_original_is_refused_too_the_caller_gets_the_first_error_and_nothing_is_learnt(world):
    agent = Agent(world).tasks(6)
    world.refuse = lambda body: {"error": {"message": f"No, to {len(body['messages'])}."}}
    result = agent.ask(user("More."))
    assert len(result.bodies) == 2 and result.error == world.refuse(result.bodies[0])
    world.refuse = lambda _: None
    assert agent.ask(user("More.")).outcome == "compacted"


def test_an_original_that_cannot_fit_is_not_tried(world):
    world.window = 70_000
    agent = Agent(world)
    agent.task("everything", rounds=45)
    world.refuse = lambda _: ODD
    assert len(agent.ask(user("More.")).bodies) == 1


@every_format
@pytest.mark.parametrize("error", [Unavailable("away"), Exhausted("full"), RuntimeError("a bug")], ids=repr)
def test_a_fault_sends_the_last_context_plus_what_is_new_and_is_caught_up_later(world, monkeypatch, format, error):
    world.window = 110_000
    agent = Agent(world, format).tasks(12)
    last = agent.results[-1]
    with monkeypatch.context() as broken:
        break_store(broken, world.database, error)
        broken.setattr(world, "settle", lambda: None)
        agent.task("gulls", rounds=2)
    for result in agent.results[-3:]:
        assert result.outcome == "failed_open" and result.messages[: len(last.messages) - 1] == last.messages[:-1]
    after = agent.task("terns")
    assert (after.outcome, after.session_id, refusals(agent.results)) == ("compacted", last.session_id, 0)
    assert len(world.log(last.session_id)) == len(agent.history) - len(agent.results[-1].reply)


@every_format
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("error", [Unavailable("away"), Exhausted("full")], ids=repr)
def test_a_long_outage_fails_no_call_though_the_list_has_outgrown_the_model(
    world, monkeypatch, format, restarts, error
):
    world.window = 100_000
    agent = Agent(world, format).tasks(12)
    if restarts:
        world.start(world.database)
    with monkeypatch.context() as broken:
        break_store(broken, world.database, error)
        broken.setattr(world, "settle", lambda: None)
        agent.tasks(8, "outage")
    assert "outage7.py_output_4" in agent.results[-1].text
    if not restarts or isinstance(error, Exhausted):
        assert "part0.py" in agent.results[-1].text
    assert agent.tasks(2, "after").results[-1].outcome == "compacted"


@pytest.mark.parametrize("fault", ["restart", "late write"])
def test_thinking_from_an_outage_does_not_stop_an_outgrown_conversation_afterwards(world, monkeypatch, fault):
    world.window = 110_000
    agent = Agent(world, Format.ANTHROPIC).tasks(12)
    agent.say("Go on.")
    with monkeypatch.context() as broken:
        if fault == "restart":
            world.start(world.database)
            break_store(broken, world.database, Unavailable("away"))
        else:
            take = StoredConversations.take
            broken.setattr(StoredConversations, "take", lambda *given: take(*given) and failing(Unavailable("slow"))())
        assert agent.step("one", settles=False).outcome == "failed_open"
    after = [agent.step("two"), agent.step("three"), agent.step()]
    assert [result.outcome for result in after] == ["compacted"] * 3 and not refusals(after[1:])
    assert after[-1].text.count("signature") >= 2


def test_a_store_that_hangs_holds_up_no_call(world, monkeypatch):
    world.proxy = ProxiedConversations(world.sessions)
    monkeypatch.setattr(exchange, "_STORE_SECONDS", 30)
    agent = Agent(world).tasks(6)
    monkeypatch.setattr(exchange, "_STORE_SECONDS", 0.01)
    released, write = threading.Event(), world.database.write
    monkeypatch.setattr(world.database, "write", lambda *given, **more: released.wait(60) and write(*given, **more))
    try:
        result = agent.ask(user("More."))
    finally:
        released.set()
    assert result.outcome == "failed_open" and "<memory>" in result.text


def test_thinking_bound_to_a_context_that_is_lost_is_dropped(world, other_world):
    agent = Agent(other_world, Format.ANTHROPIC, history=Agent(world, Format.ANTHROPIC).tasks(6).history)
    agent.tasks(4, "after")
    assert refusals(agent.results) == 1 and agent.results[-1].outcome == "compacted"


@pytest.mark.parametrize("odd", [{"role": "model", "parts": []}, {"role": "user", "content": 5}])
def test_a_message_of_an_unknown_shape_goes_on_as_it_is(world, odd):
    young, old = Agent(world), Agent(world).tasks(6)
    young.say(bulk(40_000))
    assert young.ask(odd).outcome == "passed"
    old.history.append(odd)
    result = old.task("more", rounds=1)
    assert odd in result.messages and "<memory>" in result.text


def test_a_result_without_its_call_does_not_stop_compaction_where_the_provider_takes_it(world, monkeypatch):
    monkeypatch.setattr(rules, "refusal", lambda *_: None)
    agent = Agent(world, history=[user("Go."), {"role": "tool", "tool_call_id": "lost", "content": "late"}])
    assert agent.tasks(6).results[-1].outcome == "compacted"


@pytest.mark.parametrize(
    ("message", "is_too_much", "kept"),
    [
        ("Exceeded maximum number of images (12) allowed in the request.", lambda images: images > 12, range(8, 13)),
        ("413 Request Entity Too Large", lambda images: images > 12, range(4, 13)),
    ],
)
def test_old_images_give_way_only_once_the_provider_refuses_them(world, message, is_too_much, kept):
    def refuse(body):
        status = {"code": 413} if "413" in message else {}
        return {"error": {"message": message} | status} if is_too_much(json.dumps(body).count("data:image")) else None

    world.refuse, world.tokens = refuse, lambda _: 50_000
    agent = Agent(world)
    for number in range(25):
        agent.say([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number:04}" + "A" * 60_000}}])
        result = agent.step(settles=False)
        assert f"{number:04}AAAA" in result.text and (number >= 12 or result.text.count("data:image") == number + 1)
    assert result.text.count("data:image") in kept and refusals(agent.results) == 1
