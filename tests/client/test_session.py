import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from tests.client.chat import answer, system, task, tasks, tool_round, user


def logged(session):
    return [entry.message for entry in session.log()]


def test_append_returns_the_context_with_its_facts(client):
    session = client.session("s", system="Be brief.")
    session.append(user("Hi"))
    context = session.append(answer())
    assert context.messages == [system("Be brief."), user("Hi"), answer()]
    assert (context.sequences, context.kinds, context.last_sequence) == ([1, 2, 3], ["verbatim"] * 3, 3)
    assert context.usage.context_tokens == sum(context.tokens) > 0


def test_a_step_is_one_call_that_carries_only_the_difference(connect, wire):
    session = connect(wire.address).session("s", system="Be brief.", keep_tasks=2, labels={"a": "b"})
    session.append(*task(1))
    assert len(session.append(user("Next")).messages) == 6
    _, (_, request, response) = wire.calls
    assert (len(request.messages), response.context.reused, len(response.context.messages)) == (1, 5, 1)


def test_edits_stay_in_their_own_context(client):
    session, message = client.session("s"), user([{"type": "text", "text": "Hi"}])
    edited = session.append(message)
    edited.messages[0]["content"][0]["cache_control"] = {"type": "ephemeral"}
    assert "cache_control" in edited.messages[0]["content"][0]
    assert session.context().messages == [message]


def test_big_integers_key_order_and_lone_surrogates_survive(client):
    message = {"z": 2**80 + 1, "role": "user", "content": "日本語 \ud83d \x00 😀 \\\udc00", "a": [None, 0.1]}
    session = client.session("s")
    assert json.dumps(session.append(message).messages) == json.dumps(logged(session)) == json.dumps([message])


def test_message_above_the_default_grpc_limit_goes_both_ways(client):
    message = user([{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 5_000_000}}])
    assert client.session("s").append(message).messages == [message]


def test_anthropic_system_is_ready_to_send(client):
    block = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    session = client.session("s", format="anthropic", system=[block])
    session.pin("plan", "Step one.")
    context = session.append(user("Hi"))
    assert context.system == [block, {"type": "text", "text": "Step one."}]
    assert (context.messages, context.system_sequences) == ([user("Hi")], [1, 2])


def test_stateless_handler_stores_its_system_prompt_once_and_can_change_it(client):
    for _ in range(2):
        client.session("s", system="Old.").append(user("Hi"), answer())
    assert logged(client.session("s")).count(system("Old.")) == 1
    assert client.session("s", system="New.").context().messages == [system("New."), *[user("Hi"), answer()] * 2]


@pytest.mark.parametrize("first_call", ["append", "context"])
def test_policy_that_differs_takes_effect_in_the_first_context(client, first_call):
    client.session("s", keep_tasks=3).append(user("Hi"))
    session = client.session("s", max_context_tokens=5000, memory_role="merged")
    assert getattr(session, first_call)().usage.max_context_tokens == 5000
    assert session.info().policy.items() >= {"keep_tasks": 3, "memory_role": "merged"}.items()


def test_update_outlasts_the_settings_that_the_session_was_opened_with(client):
    session = client.session("s", max_context_tokens=5000, labels={"a": "1", "b": "2"})
    session.append(user("Hi"))
    session.update(max_context_tokens=7000, labels={"a": ""})
    session.rewind(0)
    assert session.append(user("Hi")).usage.max_context_tokens == 7000
    assert session.info().labels == {"b": "2"}


@pytest.mark.parametrize("arguments", [(), (None,)])
def test_rewind_without_a_target_is_refused_and_keeps_the_log(client, arguments):
    session = client.session("s")
    session.append(user("Hi"))
    with pytest.raises(dreamd.InvalidInput, match="the last sequence to keep"):
        session.rewind(*arguments)
    assert logged(session) == [user("Hi")]


def test_system_prompt_comes_back_after_a_rewind_or_a_delete(client):
    session, expected = client.session("s", system="Be brief."), [system("Be brief."), user("Hi")]
    session.append(user("Hi"))
    assert session.rewind(0) == 0
    assert session.append(user("Hi")).messages == expected
    assert (session.delete(), session.delete()) == (True, False)
    assert session.append(user("Hi")).messages == expected


def test_session_that_vanished_under_its_object_is_an_error_once_and_then_opens_anew(client):
    session = client.session("s", system="Be brief.", labels={"user": "u7"})
    session.append(user("Hi"), answer())
    client.session("s").delete()
    with pytest.raises(dreamd.NotFound):
        session.append(user("Still there?"))
    assert session.append(user("Still there?")).messages == [system("Be brief."), user("Still there?")]
    assert session.info().labels == {"user": "u7"}


@pytest.mark.parametrize(
    "meet",
    [
        lambda session: session.update(keep_tasks=2),
        lambda session: session.rewind(1),
        lambda session: session.compact(),
        lambda session: list(session.log()),
        lambda session: list(session.export_lines()),
    ],
)
def test_a_vanished_session_is_reported_only_by_the_call_that_meets_it(client, meet):
    session = client.session("s")
    session.append(user("Hi"), answer())
    client.session("s").delete()
    with pytest.raises(dreamd.NotFound):
        meet(session)
    assert session.append(user("Again")).messages == [user("Again")]


def test_a_missing_branch_is_not_taken_for_a_vanished_session(client):
    session = client.session("s", system="Be brief.")
    session.pin("system", "Be long.")
    with pytest.raises(dreamd.NotFound):
        session.rewind(branch=7)
    assert session.append(user("Hi")).messages == [system("Be long."), user("Hi")]


def test_the_spec_is_sent_once_and_again_only_when_another_caller_has_changed_it(connect, wire):
    client = connect(wire.address)
    session = client.session("s", system="Mine.")
    session.append(user("Hi"))
    session.context()
    client.session("s", system="Theirs.").context()
    assert session.append(answer()).messages == [system("Mine."), user("Hi"), answer()]
    sent = [getattr(request, "append", request) for _, request, _ in wire.calls]
    assert [request.spec.system for request in sent] == ["Mine.", "", "Theirs.", "", "Mine."]


def test_what_a_rewind_sets_aside_can_be_listed_searched_read_and_gone_back_to(client):
    session = client.session("s")
    session.append(user("Which bird?"), answer("A heron."))
    session.rewind(1)
    session.append(answer("An egret."))
    (branch,) = session.branches()
    assert (branch.first_sequence, branch.last_sequence, session.search("heron")) == (2, 2, [])
    assert [hit.branch for hit in session.search("heron", set_aside=True)] == [branch.branch]
    assert [entry.message for entry in session.log(2, branch=branch.branch)] == [answer("A heron.")]
    assert session.rewind(branch=branch.branch) == 2
    assert session.context().messages == [user("Which bird?"), answer("A heron.")]


def test_over_budget_says_that_the_messages_are_stored_and_where_to_rewind(client):
    session = client.session("s", max_context_tokens=500)
    session.append(user("Hi"), answer())
    with pytest.raises(dreamd.OverBudget, match="are stored") as raised:
        session.append(answer("word " * 2000))
    assert session.info().last_sequence == 3
    with pytest.raises(dreamd.OverBudget):
        session.context()
    session.rewind(pickle.loads(pickle.dumps(raised.value)).rewind_to)
    assert session.context().messages == [user("Hi"), answer()]


def test_one_off_budget_leaves_the_next_context_whole(client):
    session = client.session("s")
    whole = session.append(*task(1, 300), user("Next")).messages
    assert session.context(max_tokens=1000).usage.context_tokens <= 1000
    assert session.context().messages == whole


def test_refusals_are_typed(client):
    session = client.session("s")
    with pytest.raises(dreamd.NotFound):
        session.info()
    with pytest.raises(dreamd.InvalidInput, match="robot"):
        session.append({"role": "robot", "content": ""})
    stale = session.append(user("Hi"), expected_sequence=0)
    with pytest.raises(dreamd.Conflict):
        session.append(answer(), expected_sequence=0)
    session.append(answer())
    with pytest.raises(dreamd.Conflict):
        session.rewind(0, cursor=stale.cursor)
    with pytest.raises(dreamd.WrongState):
        session.sync([("k", user("Hi"))])


def test_misspelt_settings_are_refused_before_any_call():
    with pytest.raises(TypeError, match="max_tokens"):
        dreamd.Client().session("s", max_tokens=1)
    with pytest.raises(dreamd.InvalidInput, match="openai_chat or openai_responses or anthropic"):
        dreamd.Client().session("s", format="claude")
    with pytest.raises(dreamd.InvalidInput, match="not valid Unicode"):
        dreamd.Client().session("\udcff")


def test_compaction_shows_in_the_context_the_checkpoints_and_the_info(client):
    session = client.session("s")
    session.append(*tasks(3))
    (checkpoint,) = session.compact()
    assert (checkpoint.state, checkpoint.first_sequence, checkpoint.last_sequence) == ("committed", 1, 8)
    assert list(session.checkpoints()) == [checkpoint]
    context = session.context()
    assert (context.kinds[0], context.messages[1:]) == ("memory", task(2))
    assert session.info().memory == context.messages[0]["content"]
    assert session.search("zq0x")[0].sequence == 3


def test_iterators_read_every_page(client, monkeypatch):
    monkeypatch.setattr("dreamd._steps._PAGE_SIZE", 2)
    for name in "abcde":
        client.session(name, labels={"vowel": str(name in "ae")}).append(*tasks(2, lines=1))
    assert [info.session_id for info in client.sessions(labels={"vowel": "False"})] == ["b", "c", "d"]
    assert [entry.sequence for entry in client.session("a").log(2, 6)] == [2, 3, 4, 5, 6]


def test_watch_follows_appends(client):
    session = client.session("s")
    session.append(user("Hi"))
    with closing(session.watch()) as events:
        assert next(events).last_sequence == 1
        usage = session.append(answer()).usage
        assert next(event for event in events if event.last_sequence == 2).usage == usage


def test_session_of_typed_messages_reads_as_chat(connect, wire):
    call = pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="c", name="read", arguments="{}")])
    typed = [pb.Message(role="user", content="Hi"), call, pb.Message(role="tool", tool_call_id="c", content="ok")]
    append = wire.channel.unary_unary("/dreamd.v1.MemoryService/AppendMessage")
    append(pb.AppendMessageRequest(session_id="s", messages=typed).SerializeToString())
    calling, result = tool_round("ok")
    assert connect(wire.address).session("s").context().messages == [user("Hi"), calling | {"content": None}, result]


def test_threads_that_share_a_session_each_get_a_true_context(sidecar):
    with dreamd.Client(sidecar.address) as client, ThreadPoolExecutor(8) as pool:
        session = client.session("s", system="Be brief.")
        contexts = list(pool.map(lambda number: session.append(user(str(number))), range(80)))
        log = logged(session)
    assert len(log) == 81
    assert all(context.messages == log[: context.last_sequence] for context in contexts)


def test_exported_lines_import_as_the_same_session(client):
    session = client.session("s", system="Be brief.")
    session.append(*tasks(2))
    before, lines = list(session.log()), list(session.export_lines())
    session.delete()
    client.import_lines(lines, dry_run=True)
    assert list(client.sessions()) == []
    assert client.import_lines(iter(lines)) == dreamd.Imported("s", True, 9)
    assert list(session.log()) == before


def test_a_refused_system_pin_leaves_the_one_before(client):
    session = client.session("s", system="Be brief.")
    with pytest.raises(dreamd.InvalidInput, match="unknown role"):
        session.pin("system", {"role": "sistem", "content": "Be long."})
    with pytest.raises(dreamd.InvalidInput, match="message 1 "):
        session.append({"role": "usr", "content": "Hi"})
    assert session.append(user("Hi")).messages == [system("Be brief."), user("Hi")]
