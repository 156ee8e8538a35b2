"""The Agents SDK adapter when its sidecar goes down or its session vanishes during a run."""

import asyncio
from importlib.util import find_spec

import pytest

import dreamd
from tests.chat import bulk
from tests.needs import require

require(find_spec("agents"), "needs openai-agents")

from agents import function_tool  # noqa: E402

from tests.adapters.agents_rig import (  # noqa: E402
    Rig,
    assert_valid,
    both_ways,
    call,
    memories,
    outputs,
    questions,
    say,
)

pytestmark = pytest.mark.anyio


@both_ways
async def test_a_run_that_has_no_context_to_go_on_with_is_stopped_by_an_outage(dead_address, streamed):
    async with dreamd.AsyncClient(dead_address, retry_seconds=0) as client:
        rig = Rig(client, "chat")
        with pytest.raises(dreamd.Unavailable, match=f"dreamd at {dead_address} is unavailable"):
            await rig.run("Hello.", [say("Hello.")], streamed=streamed)
    assert rig.inputs == []


@both_ways
@pytest.mark.parametrize("is_same_object", [True, False])
async def test_a_run_outlives_its_sidecar_and_the_log_catches_up(
    start_sidecar, warnings, pauses, streamed, is_same_object
):
    sidecar = start_sidecar()

    @function_tool
    async def crash() -> str:
        sidecar.kill()
        return "killed"

    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        rig = Rig(client, "chat")
        rig.agent.tools.append(crash)
        for number in range(4):
            await rig.run(f"Check host-{number}.", [call(tokens=600)], [say("Checked.")])
            sidecar.settle("chat")
        steps = [call("crash")], [call(tokens=5)], [call("recall", sequence=1)], [say("Done.")]
        await rig.run("Go.", *steps, streamed=streamed)
        await rig.run("More.", [say("Still here.")], streamed=streamed)
        assert_valid(rig.last_input)
        assert memories(rig.last_input) and questions(rig.last_input)[-2:] == ["Go.", "More."]
        assert outputs(rig.last_input)[-3:-1] == ["killed", bulk(5)]
        assert (len(warnings()), len(pauses)) == (1, 1)
        with pytest.raises(dreamd.Unavailable):
            await rig.session.flush()

        since = rig.last_input[-9:]
        sidecar.start()
        rig = rig if is_same_object else Rig(client, "chat")
        await rig.run("Back?", [say("Yes.")], streamed=streamed)
        log = await rig.session.get_items(1_000)
        assert (log[16:25], len(log), questions(log)[-1]) == (since, 28, "Back?")


async def test_a_run_catches_up_as_soon_as_the_sidecar_is_back_and_holds_the_budget_again(start_sidecar):
    sidecar = start_sidecar()

    @function_tool
    async def switch(on: bool) -> str:
        sidecar.start() if on else sidecar.kill()
        return str(on)

    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        rig = Rig(client, "chat")
        rig.agent.tools.append(switch)
        steps = [call("switch", on=False)], [call(tokens=9_000)], [call("switch", on=True)], [say("Done.")]
        await rig.run("Go.", *steps)
        assert_valid(rig.last_input)
        assert outputs(await rig.session.get_items(100)) == ["False", bulk(9_000), "True"]


async def test_bad_items_that_an_outage_held_back_raise_once_and_block_nothing(start_sidecar):
    sidecar = start_sidecar()
    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        session = Rig(client, "chat").session
        sidecar.kill()
        for role in ("robot", "user"):
            await session.add_items([{"role": role, "content": "Hello."}])
        sidecar.start()
        with pytest.raises(dreamd.InvalidInput, match="robot"):
            await session.flush()
        assert await session.get_items() == [{"role": "user", "content": "Hello."}]


def rig_with_tool(client, effect):
    @function_tool
    async def pay() -> str:
        await effect()
        return "paid"

    rig = Rig(client, "chat")
    rig.agent.tools.append(pay)
    return rig


async def run_into_an_outage(client, sidecar):
    rig = rig_with_tool(client, lambda: asyncio.to_thread(sidecar.kill))
    await rig.run("Pay.", [call("pay")], [say("Done.")])


async def test_held_back_items_do_not_open_a_vanished_session_unseen(start_sidecar):
    sidecar = start_sidecar()
    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        await run_into_an_outage(client, sidecar)
        sidecar.start()
        await client.session("chat").delete()
        with pytest.raises(dreamd.NotFound, match="is gone") as raised:
            await Rig(client, "chat").run("Paid?")
        assert (len(raised.value.unsent), outputs(raised.value.unsent)) == (3, ["paid"])
        rig = Rig(client, "chat")
        await rig.run("Paid?", [say("Yes.")])
        assert_valid(rig.last_input)
        assert (questions(rig.last_input), outputs(rig.last_input)) == (["Pay.", "Paid?"], ["paid"])


@both_ways
async def test_a_result_outlives_a_session_that_vanished_during_its_tool(start_sidecar, streamed):
    async with dreamd.AsyncClient(start_sidecar().address) as client:
        rig = rig_with_tool(client, client.session("chat").delete)
        with pytest.raises(dreamd.NotFound) as raised:
            await rig.run("Pay.", [call("pay"), call("recall", sequence=1)], streamed=streamed)
        assert outputs(raised.value.unsent)[0] == "paid"
        await rig.run("Paid?", [say("Yes.")], streamed=streamed)
        assert_valid(rig.last_input)
        assert (questions(rig.last_input), outputs(rig.last_input)[:-1]) == (["Pay.", "Paid?"], ["paid"])


@pytest.mark.parametrize("has_vanished", [False, True])
async def test_closing_the_client_stores_what_was_held_back(start_sidecar, warnings, has_vanished):
    sidecar = start_sidecar()
    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        await run_into_an_outage(client, sidecar)
        sidecar.start()
        if has_vanished:
            await client.session("chat").delete()
    assert ["has vanished" in warning for warning in warnings()[1:]] == [True] * has_vanished
    async with dreamd.AsyncClient(sidecar.address) as client:
        log = await Rig(client, "chat").session.get_items(100)
    assert (len(log), questions(log), outputs(log)) == (4, ["Pay."], ["paid"])


async def test_closing_the_client_in_an_outage_says_how_many_items_are_lost(start_sidecar, warnings, pauses):
    sidecar = start_sidecar()
    async with dreamd.AsyncClient(sidecar.address, retry_seconds=1) as client:
        await run_into_an_outage(client, sidecar)
    assert warnings()[-1].endswith("lost: 3")
    assert len(pauses) == 1
