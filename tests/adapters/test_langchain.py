import asyncio
import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import dreamd
from tests.chat import bulk
from tests.media import png
from tests.needs import require

require(
    find_spec("langchain") and find_spec("langgraph.checkpoint.sqlite"), "needs langchain and a SQLite checkpointer"
)

from langchain.agents.middleware import before_model, dynamic_prompt, wrap_model_call  # noqa: E402
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage, messages_from_dict  # noqa: E402
from langchain_core.runnables import RunnableConfig  # noqa: E402
from langchain_core.tools import tool  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from langgraph.checkpoint.sqlite import SqliteSaver  # noqa: E402
from langgraph.graph import START, MessagesState, StateGraph  # noqa: E402

from dreamd.adapters.langchain import _conversation, _keys  # noqa: E402
from tests.adapters.langchain_rig import BUDGET, Rig, call, memories, texts, thinking  # noqa: E402

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png(1280, 800)}}


@pytest.fixture(scope="module")
def client(sidecar):
    with dreamd.Client(sidecar.address) as client:
        yield client


@pytest.fixture
def rig(client, session_id):
    return Rig(client, session_id)


@pytest.fixture
def run_tasks(sidecar, session_id):
    def run_tasks(rig, count):
        for number in range(count):
            messages = rig.run(f"Check host-{number}.", call(tokens=600), f"Checked {number}.")
            sidecar.settle(session_id)
        return messages

    return run_tasks


@pytest.fixture
def log(sidecar, session_id):
    return lambda: [json.loads(message.json)["content"] for message in sidecar.history(session_id)]


def signatures(messages):
    blocks = [block for message in messages if isinstance(message.content, list) for block in message.content]
    return [block["signature"] for block in blocks if "signature" in block]


def assert_valid(messages):
    calls = [call["id"] for message in messages if message.type == "ai" for call in message.tool_calls]
    assert calls == [message.tool_call_id for message in messages if message.type == "tool"]
    assert len(memories(messages)) <= 1
    assert "".join(texts(messages)).count(" lorem") <= BUDGET


@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "astream"])
def test_the_model_gets_one_memory_and_the_graphs_own_recent_messages(rig, sidecar, session_id, log, is_async):
    async def stream(question):
        return [event async for event in rig.agent.astream({"messages": question}, rig.config, stream_mode="messages")]

    for number in range(6):
        rig.script(call(tokens=600), f"Checked {number}.")
        asyncio.run(stream(f"Check host-{number}.")) if is_async else rig.run(f"Check host-{number}.")
        sidecar.settle(session_id)
    state = rig.agent.get_state(rig.config).values["messages"]
    for messages in rig.inputs:
        assert_valid(messages)
    assert len({memory for messages in rig.inputs for memory in memories(messages)}) >= 3
    memory, *rest = rig.inputs[-1]
    assert (memory.type, "Check host-0." in memory.text) == ("human", True)
    assert rest == state[16:23]  # with their ids, artifacts and metadata
    assert texts(state) == log()


def test_a_carried_image_comes_back_as_the_graphs_own_block(client, session_id, run_tasks):
    rig = Rig(client, session_id, policy={"max_context_tokens": 20_000})
    rig.run([HumanMessage([{"type": "text", "text": "Like this."}, IMAGE])], "I see.")
    run_tasks(rig, 3)
    carried, memory, *_ = rig.inputs[-1]
    assert carried.type == "human" and IMAGE in carried.content and memories([memory])


def test_one_long_run_stays_within_the_budget(rig):
    rig.run("Read it all.", *(call(tokens=700) for _ in range(12)), "Done.")
    for messages in rig.inputs:
        assert_valid(messages)
        assert "Read it all." in texts(messages)


def test_a_shortened_output_keeps_all_but_its_text(rig):
    state = rig.run("Read.", call(tokens=9_000), "Done.")
    shortened = rig.inputs[-1][-1]
    assert "Clipped here" in shortened.text
    assert shortened.model_copy(update={"content": bulk(9_000)}) == state[2]
    assert shortened.artifact == {"size": 9_000}


def test_abandoned_and_invalid_calls_get_results(rig):
    invalid = AIMessage("", invalid_tool_calls=[{"name": "read", "args": "{", "id": "bad", "error": "not JSON"}])
    rig.run([HumanMessage("Read."), call(tokens=1), HumanMessage("Stop."), invalid], "Stopped.")
    assert [message.type for message in rig.inputs[0]] == ["human", "ai", "tool", "human", "ai", "tool"]
    filler, answer = rig.inputs[0][2], rig.inputs[0][5]
    assert (filler.status, filler.tool_call_id) == ("error", rig.inputs[0][1].tool_calls[0]["id"])
    assert (answer.status, answer.tool_call_id) == ("error", "bad")


def test_runs_that_end_on_a_tool_are_tasks_of_their_own(client, sidecar, session_id):
    rig = Rig(client, session_id, policy={"max_context_tokens": 100_000})
    for number in range(4):
        rig.run(f"Check host-{number}.", call("submit", tokens=600))
        sidecar.settle(session_id)
    memory, *questions = texts(rig.inputs[-1], "human")
    assert ("Check host-0." in memory, questions) == (True, ["Check host-2.", "Check host-3."])


def test_recall_reads_back_a_compacted_message(rig, run_tasks):
    run_tasks(rig, 3)
    rig.script(call("recall", sequence=3, neighbours=0), call("recall", sequence="many"), "Done.")
    asyncio.run(rig.agent.ainvoke({"messages": "What was read first?"}, rig.config))
    found, advice = texts(rig.inputs[-1], "tool")[-2:]
    assert found.startswith("#3\n") and bulk(600) in found
    assert "whole number" in advice


def test_recall_labels_let_the_model_into_those_sessions(client, session_id):
    client.session(f"{session_id}-before", labels={"user": session_id}).append({"role": "user", "content": "A walrus."})
    rig = Rig(client, session_id, policy={"recall_labels": {"user": session_id}})
    rig.run(
        "Which animal?", call("recall", query="walrus"), call("recall", session=f"{session_id}-before", sequence=1), ""
    )
    found, read = texts(rig.inputs[-1], "tool")
    assert f"{session_id}-before" in found and "A walrus." in read


def test_the_model_cannot_choose_recalls_labels(client, session_id):
    client.session(f"{session_id}-other", labels={"team": session_id}).append({"role": "user", "content": "A walrus."})
    rig = Rig(client, session_id, policy={"recall_labels": {"user": session_id}})
    rig.run("Which animal?", call("recall", query="walrus", labels={"team": session_id}), "")
    assert texts(rig.inputs[-1], "tool")[0].startswith("No message matches")


def test_the_next_step_runs_in_another_process(client, sidecar, session_id, run_tasks, tmp_path, log):
    with SqliteSaver.from_conn_string(database := str(tmp_path / "graph.db")) as saver:
        rig = Rig(client, session_id, checkpointer=saver)
        run_tasks(rig, 3)
        rig.script(call(content=thinking("s"), tokens=5))
        rig.agent.invoke({"messages": "One more."}, rig.config, interrupt_before=["tools"])
    committed = sidecar.checkpoints(session_id)
    command = [sys.executable, "-m", "tests.adapters.langchain_rig", sidecar.address, session_id, database]
    messages = messages_from_dict(json.loads(subprocess.check_output(command)))
    assert texts(messages) == [*texts(rig.inputs[-1]), "", bulk(5)]
    assert (len(memories(messages)), signatures(messages), log()[-1]) == (1, ["s"], "Done.")
    assert sidecar.checkpoints(session_id)[: len(committed)] == committed


def test_a_step_hashes_and_converts_only_what_is_new(rig, run_tasks, monkeypatch):
    run_tasks(rig, 3)
    used = []
    for module, name in ((_keys, "digest"), (_conversation, "to_chat")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *values, real=real: used.append(real) or real(*values))
    rig.run("One more.", call(tokens=1), "Done.")
    assert len(used) == 2 * 4


@pytest.mark.parametrize("index", [0, 4])
def test_an_edit_that_keeps_its_id_leaves_the_memory_too(rig, run_tasks, sidecar, session_id, log, index):
    old = run_tasks(rig, 4)[index]
    rig.agent.update_state(rig.config, {"messages": [HumanMessage("Check the printer.", id=old.id)]})
    for _ in range(2):
        state = rig.run("Go on.", "Going.")
        sidecar.settle(session_id)
        assert old.text not in "".join(texts(rig.inputs[-1]))
    assert "Check the printer." in memories(rig.inputs[-1])[0]
    assert log() == texts(state)


def test_a_hook_that_edits_a_message_in_place_is_followed(client, session_id, log):
    @before_model
    def redact(state, runtime):
        if len(state["messages"]) > 1:
            state["messages"][0].content = "[redacted]"

    Rig(client, session_id, before=[redact]).run("Secret.", call(tokens=1), "Done.")
    assert log()[0] == "[redacted]"


def test_a_fork_from_an_earlier_checkpoint_rewinds_the_log(rig, log):
    rig.run("One.", "1")
    earlier = rig.agent.get_state(rig.config).config
    rig.run("Two.", "2")
    rig.config = earlier
    rig.run("Three.", "3")
    assert log() == ["One.", "1", "Three.", "3"]


def test_the_system_prompt_counts_and_may_change_without_a_rewind(client, sidecar, session_id, run_tasks):
    prompts = ["Be brief."]
    rig = Rig(client, session_id, before=[dynamic_prompt(lambda request: prompts[-1])])
    run_tasks(rig, 3)
    committed = sidecar.checkpoints(session_id)
    prompts.append(bulk(1_000))
    rig.run("Read.", call(tokens=2_400), "Done.")
    assert texts(rig.inputs[-1], "system") == [bulk(1_000)]
    assert_valid(rig.inputs[-1])
    assert sidecar.checkpoints(session_id)[: len(committed)] == committed


def test_a_merged_memory_keeps_the_users_image(client, sidecar, session_id):
    rig = Rig(client, session_id, policy={"memory_role": "merged", "max_context_tokens": 20_000})
    for number in range(4):
        rig.run([HumanMessage([{"type": "text", "text": f"See {number}."}, IMAGE])], "Seen.")
        sidecar.settle(session_id)
    assert [message.type for message in rig.inputs[-1]] == ["human", "ai", "human"]
    assert re.search("<memory>.*See 0.", rig.inputs[-1][0].text, re.DOTALL)
    assert rig.inputs[-1][0].content[-2:] == [{"type": "text", "text": "See 2."}, IMAGE]


def test_dreamds_own_memory_is_not_stored_when_it_comes_back(rig, run_tasks, log):
    run_tasks(rig, 4)
    rig.run([rig.inputs[-1][0], HumanMessage("Go on.")], "Going.")
    assert len(memories(rig.inputs[-1])) == 1
    assert not any(text.startswith("<memory>") for text in log())


def test_thinking_is_replayed_only_behind_what_it_was_made_from(client, sidecar, session_id):
    prompts = ["Be brief."]
    rig = Rig(client, session_id, before=[dynamic_prompt(lambda request: prompts[-1])])
    for number in range(6):
        prompts.append("Be kind." if number else "Be brief.")
        step = len(rig.inputs)  # a signature names the input that it was made from
        replies = [call(content=thinking(step + at), tokens=900) for at in range(1 + number % 3)]
        rig.run(f"Check {number}.", *replies, [*thinking(step + len(replies)), "Checked."])
        sidecar.settle(session_id)
    for messages in rig.inputs:
        for index, message in enumerate(messages):
            for step in signatures([message]):
                assert [m.content for m in messages[:index]] == [m.content for m in rig.inputs[step]]
    replayed = [signatures(messages) for messages in rig.inputs]
    assert replayed[:5] == [[], [0], [], [2], [2, 3]]
    assert any(memories(messages) and signatures(messages) for messages in rig.inputs)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "s"}},
        {"type": "non_standard", "value": {"type": "redacted_thinking", "data": "x"}},
        {"type": "reasoning_content", "reasoning_content": {"text": "Hm.", "signature": "s"}},
    ],
)
def test_thinking_from_before_dreamd_stays_until_something_ahead_of_it_changes(rig, block):
    unsigned = {"type": "reasoning", "id": "rs_1", "summary": []}
    first = call(tokens=2_500)
    result = {"role": "tool", "tool_call_id": first.tool_calls[0]["id"], "content": bulk(2_500)}
    rig.run(["Read.", first, result, AIMessage([block, unsigned, "Read."]), "More."], call(tokens=1_000), "Done.")
    assert rig.inputs[0][3].content == [block, unsigned, "Read."]
    assert [message.content for message in rig.inputs[1] if message.text == "Read." and message.type == "ai"] == [
        [unsigned, "Read."]
    ]


def test_a_run_without_a_thread_id_is_refused(client):
    rig = Rig(client, None, checkpointer=None)
    with pytest.raises(dreamd.InvalidInput, match="thread_id"):
        rig.run("Hello.", "Hello.")


def test_without_a_checkpointer_only_the_whole_list_is_taken(client, session_id, log):
    rig = Rig(client, session_id, checkpointer=None)
    state = rig.run("One.", "1")
    with pytest.raises(dreamd.Conflict, match="checkpointer"):
        rig.run("One.")
    assert log() == ["One.", "1"]
    rig.run([*state, "Two."], "2")
    rig.run([("user", "One."), ("assistant", "1"), ("user", "Two."), ("assistant", "2"), ("user", "Three.")], "3")
    assert log() == ["One.", "1", "Two.", "2", "Three.", "3"]


@pytest.mark.parametrize("removed", [slice(0, 4), slice(1, 8), slice(None)], ids=["front", "middle", "all"])
def test_a_trimmed_state_is_refused_unless_history_may_go(client, session_id, run_tasks, log, removed):
    saver = InMemorySaver()
    state = run_tasks(Rig(client, session_id, checkpointer=saver), 3)
    rig = Rig(client, session_id, checkpointer=saver)
    with pytest.raises(dreamd.Conflict, match="may_drop_history"):
        rig.run([*(RemoveMessage(message.id) for message in state[removed]), "Go on."])
    assert log() == texts(state)
    state = Rig(client, session_id, checkpointer=saver, policy={"may_drop_history": True}).run("Do.", "Done.")
    assert log() == texts(state)


def test_a_middleware_that_trims_the_request_must_come_after(client, session_id, log):
    trim = wrap_model_call(lambda request, handler: handler(request.override(messages=request.messages[-1:])))
    saver = InMemorySaver()
    rig = Rig(client, session_id, after=[trim], checkpointer=saver)
    rig.run("One.", "1")
    rig.run("Two.", "2")
    with pytest.raises(dreamd.InvalidInput, match="ahead of it"):
        Rig(client, session_id, before=[trim], checkpointer=saver).run("Three.")
    assert log() == ["One.", "1", "Two.", "2"]


@pytest.mark.parametrize("hands_on_its_config", [False, True])
def test_agents_inside_a_tool_get_sessions_of_their_own(client, session_id, log, hands_on_its_config):
    inner = Rig(client, session_id, checkpointer=None)

    @tool
    def ask(question: str, config: RunnableConfig):
        """Asks."""
        inner.script(call(tokens=9_000), call("recall", sequence=1, neighbours=0), "Because.")
        return inner.agent.invoke({"messages": question}, config if hands_on_its_config else None)["messages"][-1].text

    Rig(client, session_id, tools=[ask]).run("Go.", call("ask", question="Why?"), call("ask", question="How?"), "Done.")
    assert log() == ["Go.", "", "Because.", "", "Because.", "Done."]
    assert texts(inner.inputs[3]) == ["How?"]
    assert "How?" in inner.inputs[-1][-1].text
    assert_valid(inner.inputs[-1])
    assert len(list(client.sessions(labels={"thread_id": session_id}))) == 3


def test_a_second_agent_cannot_take_over_a_thread(client, rig, session_id, log):
    rig.run("One.", "1")
    with pytest.raises(dreamd.Conflict, match="thread_id of its own"):
        Rig(client, session_id).run("Other.")
    assert log() == ["One.", "1"]


def test_an_agent_that_is_a_node_keeps_one_session_from_turn_to_turn(client, sidecar, session_id):
    rig = Rig(client, session_id, checkpointer=None)
    graph = StateGraph(MessagesState).add_node("agent", rig.agent).add_edge(START, "agent").compile(InMemorySaver())
    for number in range(4):
        rig.script(call(tokens=600), "Checked.")
        graph.invoke({"messages": f"Check host-{number}."}, rig.config)
        (session,) = client.sessions(labels={"thread_id": session_id})
        sidecar.settle(session.session_id)
    assert "Check host-0." in memories(rig.inputs[-1])[0]


def test_a_session_that_has_vanished_is_refilled(rig, run_tasks, client, session_id, log):
    run_tasks(rig, 3)
    client.session(session_id).delete()
    state = rig.run("Go on.", "Going.")
    assert log() == texts(state)


def test_an_oversized_paste_stops_no_turn_and_stays_whole_in_the_log(rig, run_tasks, log, warnings):
    run_tasks(rig, 3)
    paste = f"Start.{bulk(9_000)} End."
    rig.run(paste, call(tokens=5), "Read.")
    assert "Check host-0." in memories(rig.inputs[-1])[0]
    assert re.fullmatch(r"(?s)Start\..*in message #13.* End\.", texts(rig.inputs[-1], "human")[-1])
    run_tasks(rig, 3)
    for messages in rig.inputs:
        assert_valid(messages)
    assert paste in log() and not warnings()


@pytest.mark.parametrize("texts", [[bulk(30_000)], [bulk(50)] * 600], ids=["one block", "many blocks"])
def test_a_clipped_paste_keeps_the_rest_of_its_message(client, session_id, texts):
    rig = Rig(client, session_id, policy={"max_context_tokens": 24_000})  # raw bytes count as the largest image
    image = {"type": "image", "data": b"PNG", "mime_type": "image/png"}
    rig.run([HumanMessage([image, *texts, "Why?"], id="paste", name="ada")], "Read.")
    sent = rig.inputs[0][-1]
    assert (sent.id, sent.name, sent.content[0]) == ("paste", "ada", image)
    assert "Clipped here" in sent.text and sent.text.endswith("Why?")


def test_another_process_goes_on_from_the_memory_after_an_oversized_paste(client, session_id, run_tasks):
    saver = InMemorySaver()
    run_tasks(Rig(client, session_id, checkpointer=saver), 8)
    rig = Rig(client, session_id, checkpointer=saver)
    rig.run(bulk(9_000), "Read.")
    assert_valid(rig.inputs[0])
    assert memories(rig.inputs[0]) and "Clipped here" in rig.inputs[0][-1].text


@pytest.mark.parametrize("is_standard", [False, True])
def test_a_custom_tools_shortened_output_keeps_its_item_type(rig, is_standard):
    asking = call(tokens=0)
    item = {"type": "custom_tool_call_output", "output": bulk(9_000)}
    block = {"type": "non_standard", "value": item} if is_standard else item
    rig.run(["Run it.", asking, ToolMessage([block], tool_call_id=asking.tool_calls[0]["id"])], "Done.")
    (block,) = rig.inputs[0][-1].content
    item = block["value"] if is_standard else block
    assert item["type"] == "custom_tool_call_output" and "Clipped here" in item["output"]


def test_a_screenshot_stays_an_image_when_it_is_new_and_when_it_gives_way(rig):
    screen, messages = "data:image/png;base64," + png(1280, 800, 150_000), ["Look."]
    for asking in (call(tokens=0), call(tokens=0), call(tokens=0)):
        marks = {"tool_call_id": asking.tool_calls[0]["id"], "additional_kwargs": {"type": "computer_call_output"}}
        messages += [asking, ToolMessage(screen, **marks)]
    rig.run(messages, "Done.")
    oldest, *_, newest = texts(rig.inputs[0], "tool")
    assert newest == screen != oldest and oldest.startswith("data:image/png;base64,")
