"""The LangChain adapter while its sidecar is down."""

import asyncio
import json
from importlib.util import find_spec

import pytest

import dreamd
from tests.needs import require

require(
    find_spec("langchain") and find_spec("langgraph.checkpoint.sqlite"), "needs langchain and a SQLite checkpointer"
)

from langchain_core.messages import HumanMessage  # noqa: E402
from langchain_core.tools import tool  # noqa: E402

from tests.adapters.langchain_rig import Rig, call, memories, texts  # noqa: E402


@pytest.mark.parametrize("is_async", [False, True], ids=["invoke", "ainvoke"])
def test_without_a_sidecar_the_model_gets_the_whole_list(dead_address, is_async, warnings):
    with dreamd.Client(dead_address, retry_seconds=0) as client:
        rig = Rig(client, "chat")
        rig.script(call(tokens=5), "Done.")
        invoke = (lambda *given: asyncio.run(rig.agent.ainvoke(*given))) if is_async else rig.agent.invoke
        state = invoke({"messages": "Hello."}, rig.config)["messages"]
    assert rig.inputs[-1] == state[:-1]
    (warning,) = warnings()
    assert f"dreamd at {dead_address} is unavailable" in warning and "Hello" not in warning


@pytest.mark.parametrize("store", ["dreamd.db", "memory"])
def test_a_run_outlives_its_sidecar_and_the_log_catches_up(start_sidecar, warnings, pauses, store):
    sidecar = start_sidecar(store=store)

    @tool
    def crash():
        """Kills the sidecar."""
        sidecar.kill()
        return "killed"

    with dreamd.Client(sidecar.address, retry_seconds=1) as client:
        rig = Rig(client, "chat", tools=[crash])
        for number in range(4):
            rig.run(f"Check host-{number}.", call(tokens=600), "Checked.")
            sidecar.settle("chat")
        state = rig.run("Go.", call("crash"), call(tokens=5), call("recall", sequence=1), "Done.")
        assert memories(rig.inputs[-4]) and rig.inputs[-1] == [*rig.inputs[-4], *state[-7:-1]]
        assert "cannot be read just now" in state[-2].text
        assert (len(warnings()), len(pauses)) == (1, 1)

        sidecar.start()
        state = rig.run("Back?", "Yes.")
        assert [json.loads(message.json)["content"] for message in sidecar.history("chat")] == texts(state)
        rig.run("Again.", call("crash"), "Done.")
        assert len(warnings()) == 2


def test_an_edit_during_an_outage_is_not_hidden_by_the_last_context(start_sidecar):
    sidecar = start_sidecar()
    with dreamd.Client(sidecar.address, retry_seconds=0) as client:
        rig = Rig(client, "chat")
        first, _ = rig.run("Secret.", "Noted.")
        sidecar.kill()
        rig.run([HumanMessage("Public.", id=first.id), "More."], "Done.")
    assert texts(rig.inputs[-1]) == ["Public.", "Noted.", "More."]


def test_a_wrong_token_is_no_outage(start_sidecar):
    sidecar = start_sidecar(token="a-token-that-is-long-enough")
    with dreamd.Client(sidecar.address, token="wrong") as client, pytest.raises(dreamd.Unauthenticated):
        Rig(client, "chat").run("Hello.", "Hello.")
