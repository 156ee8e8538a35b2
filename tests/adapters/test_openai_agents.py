import asyncio
import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

import dreamd
from tests.chat import bulk
from tests.needs import require

require(find_spec("agents"), "needs openai-agents")

from agents import Agent, Runner, handoff  # noqa: E402
from agents.extensions.handoff_filters import remove_all_tools  # noqa: E402
from agents.run_internal.session_persistence import rewind_session_items  # noqa: E402

from dreamd.adapters.openai_agents import DreamdSession  # noqa: E402
from tests.adapters.agents_rig import (  # noqa: E402
    BUDGET,
    Rig,
    assert_valid,
    both_ways,
    bulk_in,
    call,
    memories,
    outputs,
    questions,
    read,
    say,
    think,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
async def client(sidecar):
    async with dreamd.AsyncClient(sidecar.address) as client:
        yield client


@pytest.fixture
def rig(client, session_id):
    return Rig(client, session_id)


@pytest.fixture
def run_tasks(rig, sidecar, session_id):
    async def run_tasks(count, **options):
        for number in range(count):
            await rig.run(f"Check host-{number}.", [think(), call(tokens=600)], [say(f"Checked {number}.")], **options)
            sidecar.settle(session_id)

    return run_tasks


@both_ways
async def test_the_model_gets_one_memory_the_last_task_and_the_new_question(rig, run_tasks, streamed):
    await run_tasks(6, streamed=streamed)
    for number, items in enumerate(rig.inputs[::2]):
        assert_valid(items)
        assert items[-1] == {"role": "user", "content": f"Check host-{number}."}
    assert len({memory for items in rig.inputs for memory in memories(items)}) >= 3
    assert "Check host-0." in memories(rig.last_input)[0]
    assert questions(rig.last_input) == ["Check host-4.", "Check host-5."]
    assert [item["encrypted_content"] for item in rig.last_input if item.get("type") == "reasoning"] == ["opaque"] * 2
    assert len(await rig.session.get_items(1_000)) == 6 * 5


@both_ways
async def test_one_long_run_stays_within_the_budget(rig, streamed):
    await rig.run("Read it all.", *([call(tokens=700)] for _ in range(12)), [say("Done.")], streamed=streamed)
    for items in rig.inputs:
        assert_valid(items)
        assert questions(items) == ["Read it all."]
    assert outputs(rig.last_input)[-1] == bulk(700)


async def test_run_sync_works(sidecar, session_id):
    def run_twice():
        rig = Rig(dreamd.AsyncClient(sidecar.address), session_id)
        rig.model.extend([[call(tokens=9_000)], [say("Long.")], [say("Yes.")]])
        for question in ("Read.", "Sure?"):
            Runner.run_sync(rig.agent, question, **rig.options())
        return rig.last_input

    items = await asyncio.to_thread(run_twice)
    assert_valid(items)
    assert questions(items) == ["Read.", "Sure?"]


async def test_a_streamed_question_that_repeats_an_unanswered_one_is_not_taken_for_it(rig):
    with pytest.raises(TimeoutError):
        await rig.run("Go on.", TimeoutError(), streamed=True)
    await rig.run("Go on.", [say("Going.")], streamed=True)
    assert questions(rig.last_input) == ["Go on.", "Go on."]


async def test_a_streamed_question_counts_before_it_is_stored(rig):
    await rig.run("Read.", [call(tokens=2_500)], [say("Done.")])
    await rig.run(bulk(1_000), [say("Noted.")], streamed=True)
    assert_valid(rig.last_input)
    assert questions(rig.last_input)[-1] == bulk(1_000)


async def test_instructions_count_against_the_budget_and_may_change(rig, sidecar, session_id):
    for instructions in (bulk(1_000), "Be brief."):
        rig.agent.instructions = instructions
        await rig.run("Read.", [call(tokens=2_400)], [say("Done.")])
        assert rig.model.last_call.system_instructions == instructions
        assert bulk_in([instructions, rig.last_input]) <= BUDGET
    assert outputs(rig.last_input)[-1] == bulk(2_400)
    assert len(sidecar.history(session_id)) == 8


async def test_runs_that_stop_on_a_tool_are_tasks_of_their_own(client, sidecar, session_id):
    for number in range(5):
        rig = Rig(client, session_id, max_context_tokens=100_000)
        rig.agent.tool_use_behavior = "stop_on_first_tool"
        await rig.run(f"Check host-{number}.", [call(tokens=600)])
        sidecar.settle(session_id)
    assert "Check host-0." in memories(rig.last_input)[0]
    # The last run's start cuts host-2 off, and that checkpoint may commit before the question arrives.
    kept = ["Check host-3.", "Check host-4."]
    assert questions(rig.last_input) in (kept, ["Check host-2.", *kept])


@both_ways
@pytest.mark.parametrize("is_same_object", [True, False])
async def test_an_approved_run_goes_on_within_the_budget(rig, run_tasks, client, session_id, streamed, is_same_object):
    await run_tasks(3)
    before = [call(tokens=900)], [call(tokens=900)]
    paused = await rig.run("Ship it.", *before, [think(), call("deploy"), call(tokens=5)], streamed=streamed)
    rig = rig if is_same_object else Rig(client, session_id)
    after = [[call(tokens=900)] for _ in range(4)]
    await rig.approve(paused.to_state().to_string(), *after, [say("Shipped.")], streamed=streamed)
    assert outputs(rig.inputs[-5]).count("deployed") == 1
    for items in rig.inputs:
        assert_valid(items)
    log = await rig.session.get_items(1_000)
    assert [item.get("name") for item in log].count("deploy") == outputs(log).count("deployed") == 1


async def test_a_run_is_resumed_in_another_process(rig, run_tasks, sidecar, session_id):
    await run_tasks(3)
    paused = await rig.run("Ship it.", [call("deploy")])
    command = [sys.executable, "-m", "tests.adapters.agents_rig", sidecar.address, session_id]
    inputs = json.loads(subprocess.check_output(command, input=paused.to_state().to_string(), text=True))
    assert outputs(inputs[0])[-1] == "deployed"
    for items in inputs:
        assert_valid(items)
        assert "Ship it." in questions(items)
        assert "Check host-0." in memories(items)[0]


async def test_a_resume_whose_write_lost_its_answer_does_not_write_twice(rig, run_tasks, monkeypatch):
    await run_tasks(3)
    state = (await rig.run("Ship it.", [call(tokens=9_000), call("deploy")])).to_state()
    state.approve(state.get_interruptions()[0])
    add_items = rig.session.add_items

    async def lose_the_answer(items, *, wrapper=None):
        await add_items(items)
        raise dreamd.Unavailable("lost")

    with monkeypatch.context() as patch, pytest.raises(dreamd.Unavailable):
        patch.setattr(rig.session, "add_items", lose_the_answer)
        await rig.run(state)
    await rig.run(state, [say("Shipped.")])
    assert outputs(await rig.session.get_items(1_000))[-2:] == [bulk(9_000), "deployed"]
    assert_valid(rig.last_input)


@both_ways
async def test_a_call_that_was_never_approved_leaves_a_valid_request(rig, streamed):
    await rig.run("Ship it.", [think(), call("deploy")])
    await rig.run("No, read first.", [call(tokens=9)], [say("Done.")], streamed=streamed)
    for items in rig.inputs:
        assert_valid(items)
    assert rig.inputs[1][-1]["content"] == "No, read first."
    assert "interrupted" in outputs(rig.last_input)[0]


async def test_a_limit_reads_the_log_and_pop_item_rewinds_it(rig, sidecar, session_id):
    assert (await rig.session.get_items(3), await rig.session.pop_item()) == ([], None)
    await rig.run("Read.", [call(tokens=9_000)], [say("Wrong.")])
    assert outputs(await rig.session.get_items(2)) == [bulk(9_000)] != outputs(await rig.session.get_items())
    assert await rig.session.get_items(0) == []
    assert (await rig.session.pop_item())["content"][0]["text"] == "Wrong."
    await rewind_session_items(rig.session, await rig.session.get_items(2))  # as the runner does before a retry
    await rig.run("Again.", [say("Right.")])
    assert [item["content"] for item in rig.last_input] == ["Read.", "Again."]
    await rig.session.clear_session()
    assert sidecar.prompt(session_id) == []


async def test_recall_reads_back_a_shortened_output(rig):
    steps = [call(tokens=1_200, label="port-7431")], [call(tokens=2_400)], [call("recall", query="port-7431")]
    await rig.run("Read.", *steps, [call("recall", sequence=3, neighbours=0)], [say("Done.")])
    assert not any("port-7431" in output for output in outputs(rig.inputs[2]))
    assert "#3 tool: port-7431" in outputs(rig.inputs[3])[-1]
    assert "port-7431" + bulk(1_200) in outputs(rig.last_input)[-1]


async def test_recall_labels_let_the_model_into_those_sessions(client, session_id):
    before = client.session(f"{session_id}-before", labels={"user": session_id})
    await before.append({"role": "user", "content": "A walrus."})
    rig = Rig(client, session_id, recall_labels={"user": session_id})
    await rig.run("Which animal?", [call("recall", query="walrus")], [say("Done.")])
    assert "A walrus." in outputs(rig.last_input)[-1]
    assert "session" in rig.session.recall_tool.params_json_schema["properties"]


async def test_the_model_cannot_choose_recalls_labels(client, session_id):
    other = client.session(f"{session_id}-other", labels={"team": session_id})
    await other.append({"role": "user", "content": "A walrus."})
    rig = Rig(client, session_id, recall_labels={"user": session_id})
    await rig.run("Which animal?", [call("recall", query="walrus", labels={"team": session_id})], [say("Done.")])
    assert outputs(rig.last_input)[-1].startswith("No message matches")


async def test_an_agent_that_runs_as_a_tool_gets_none_of_the_session(rig, run_tasks):
    await run_tasks(3)
    rig.agent.tools.append(Agent("inner", model=rig.model).as_tool("ask", "Asks."))
    await rig.run("Why?", [call("ask", input="Why?")], [say("Because.")], [call(tokens=9_000)], [say("Done.")])
    assert rig.inputs[-3] == [{"role": "user", "content": "Why?"}]
    assert_valid(rig.last_input)


async def test_a_handoff_keeps_the_budget(rig):
    rig.agent.handoffs = [Agent("next", model=rig.model, tools=[read])]
    await rig.run("Read.", [call("transfer_to_next")], [call(tokens=9_000)], [say("Done.")])
    assert_valid(rig.last_input)


async def test_what_a_handoff_filter_hides_stays_hidden(rig):
    rig.agent.handoffs = [handoff(Agent("next", model=rig.model, tools=[read]), input_filter=remove_all_tools)]
    steps = [call(tokens=1, label="secret")], [call("transfer_to_next")], [call(tokens=1)], [say("Done.")]
    await rig.run("Read.", *steps)
    assert ["secret" in json.dumps(items) for items in rig.inputs] == [False, True, False, False]


async def test_outputs_keep_to_the_budget_after_a_filtered_handoff_which_is_said_once(rig, warnings):
    rig.agent.handoffs = [handoff(Agent("next", model=rig.model, tools=[read]), input_filter=remove_all_tools)]
    steps = [call(tokens=1, label="secret")], [call("transfer_to_next")], [call(tokens=9_000)]
    await rig.run("Read.", *steps, *([call(tokens=700)] for _ in range(12)), [say("Done.")])
    for items in rig.inputs[2:]:
        assert_valid(items)
        assert "secret" not in json.dumps(items)
    assert outputs(rig.last_input)[-1] == bulk(700)
    pointed_at = int(re.search(r"#(\d+)", outputs(rig.last_input)[0])[1])
    assert (await rig.session.get_items(100))[pointed_at - 1]["output"] == bulk(9_000)
    assert len(warnings()) == 1


async def test_a_budget_without_the_filter_is_refused_before_the_model_is_called(rig):
    with pytest.raises(dreamd.InvalidInput, match="without the session's filter"):
        await Runner.run(rig.agent, "Hello.", session=rig.session)
    assert rig.inputs == []


async def test_a_later_run_that_forgets_the_filter_is_refused_and_loses_nothing(rig):
    await rig.run("One.", [say("1")])
    rig.model.extend([[call(tokens=5)], [say("2")]])
    with pytest.raises(dreamd.InvalidInput, match="without the session's filter"):
        await Runner.run(rig.agent, "Two.", session=rig.session)
    assert outputs(await rig.session.get_items(10)) == [bulk(5)]


async def test_a_subclass_may_wrap_the_filter(rig, client, session_id):
    class Own(DreamdSession):
        async def filter(self, data):
            return await super().filter(data)

    rig.session = Own(client, session_id, max_context_tokens=BUDGET)
    await rig.run("Read.", [call(tokens=9_000)], [say("Done.")])
    assert_valid(rig.last_input)


async def test_without_a_budget_no_filter_is_needed(client, session_id):
    rig = Rig(client, session_id, max_context_tokens=None)
    rig.model.extend([[call(tokens=5)], [say("Done.")]])
    assert (await Runner.run(rig.agent, "Read.", session=rig.session)).final_output == "Done."


async def test_a_session_that_has_vanished_is_an_error_once(rig, client, session_id):
    await rig.run("One.", [say("1")])
    await client.session(session_id).delete()
    with pytest.raises(dreamd.NotFound):
        await rig.run("Two.")
    await rig.run("Two.", [say("2")])
    assert questions(rig.last_input) == ["Two."]


async def test_a_result_whose_call_has_vanished_is_only_on_the_error(rig, client, session_id):
    await rig.session.add_items([{"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"}])
    await client.session(session_id).delete()
    assert await rig.session.get_items(5) == []
    result = {"type": "function_call_output", "call_id": "c", "output": "paid"}
    with pytest.raises(dreamd.NotFound) as raised:
        await rig.session.add_items([result])
    assert (raised.value.unsent, await rig.session.get_items(5)) == ([result], [])


async def test_omitting_reasoning_ids_covers_what_was_stored_before(rig):
    await rig.run("One.", [think(), say("Yes.")])
    await rig.run("Two.", [think(), call(tokens=9_000)], [say("Yes.")], reasoning_item_id_policy="omit")
    for items in rig.inputs[1:]:
        assert {"id" in item for item in items if item.get("type") == "reasoning"} == {False}
        assert_valid(items)


async def test_a_question_over_the_budget_is_clipped_until_the_budget_is_raised(rig, client, session_id):
    await rig.run("Hello.", [say("Hello.")])
    await rig.run(bulk(5_000), [say("Read.")])
    assert "Clipped here" in questions(rig.last_input)[-1]
    rig = Rig(client, session_id, max_context_tokens=10_000)
    await rig.run("Well?", [say("Fine.")])
    assert questions(rig.last_input)[-2:] == [bulk(5_000), "Well?"]


async def test_a_reply_over_the_budget_is_stored_and_can_be_popped(rig):
    await rig.run("Write it out.", [say(bulk(5_000))])
    with pytest.raises(dreamd.OverBudget):
        await rig.session.get_items()
    assert bulk(5_000) in str(await rig.session.pop_item())
