"""What another client does to the session of an Agents SDK run."""

from importlib.util import find_spec

import pytest

import dreamd
from tests.needs import require

require(find_spec("agents"), "needs openai-agents")

from agents import Runner, function_tool  # noqa: E402

from tests.adapters.agents_rig import Rig, assert_valid, both_ways, call, questions, say  # noqa: E402

pytestmark = pytest.mark.anyio
CARD = "4111-1111-1111-1111"


@pytest.fixture
async def client(sidecar):
    async with dreamd.AsyncClient(sidecar.address) as client:
        yield client


@pytest.fixture
def rig(client, session_id):
    return Rig(client, session_id)


@pytest.fixture
def other(sidecar, session_id):
    with dreamd.Client(sidecar.address) as client:
        yield client.session(session_id)


def assert_corrected(rig, other):
    assert_valid(rig.last_input)
    assert CARD not in repr(rig.last_input)
    assert CARD not in "".join(other.export_lines())
    assert "The order was cancelled." in repr(rig.last_input)


@both_ways
async def test_changes_during_a_run_show_in_its_next_call(rig, other, streamed):
    @function_tool
    def correct() -> str:
        other.redact(CARD)
        other.note("The order was cancelled.")
        other.unpin("plan")
        return "done"

    rig.agent.tools.append(correct)
    await rig.run("Hello.", [say("Hi.")])
    other.pin("plan", "Ship on Monday.")
    steps = [call(tokens=5, label=CARD)], [call("correct")], [say("Done.")]
    await rig.run(f"Pay with {CARD}.", *steps, streamed=streamed)
    assert_corrected(rig, other)
    assert "Monday" not in repr(rig.last_input)
    assert "pin was removed" not in repr(rig.last_input)

    await rig.run("Thanks.", [say("Bye.")], streamed=streamed)
    assert_corrected(rig, other)


@both_ways
@pytest.mark.parametrize("target", [{"text": CARD}, {"sequences": [1, 2, 3]}], ids=["text", "sequences"])
async def test_a_saved_runs_copy_is_neither_sent_nor_stored(rig, client, session_id, other, target, streamed):
    paused = await rig.run(f"Pay with {CARD}.", [call(tokens=5, label=CARD)], [call("deploy")], streamed=streamed)
    assert other.redact(**target).messages == 3
    other.note("The order was cancelled.")
    resumed = Rig(client, session_id)
    await resumed.approve(paused.to_state().to_string(), [call(tokens=5)], [say("Done.")], streamed=streamed)
    assert_corrected(resumed, other)
    assert CARD not in repr(resumed.inputs)


async def test_a_removed_pin_and_its_record_are_no_history(rig, other):
    await rig.run("Hello.", [say("Hi.")])
    before = await rig.session.get_items()
    other.pin("plan", "Ship on Monday.")
    other.unpin("plan")
    assert await rig.session.get_items() == await rig.session.get_items(2) == before


async def test_pop_item_passes_over_an_unpin_and_leaves_it_standing(rig, other):
    await rig.run("Hello.", [say("Hi.")])
    other.pin("plan", "Ship on Monday.")
    await rig.run("More.", [say("Sure.")])
    other.unpin("plan")
    assert "Sure." in repr(await rig.session.pop_item())
    assert other.info().pins == []
    assert questions([await rig.session.pop_item()]) == ["More."]


async def test_a_run_that_was_stopped_between_turns_goes_on_without_the_text(rig, other):
    rig.model.extend([[call(tokens=5, label=CARD)]])
    stopped = Runner.run_streamed(rig.agent, f"Pay with {CARD}.", **rig.options())
    async for event in stopped.stream_events():
        if event.type == "run_item_stream_event":
            stopped.cancel(mode="after_turn")
    other.redact(CARD)
    other.note("The order was cancelled.")
    await rig.run(stopped.to_state(), [say("Done.")])
    assert_corrected(rig, other)
