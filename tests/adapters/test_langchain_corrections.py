"""What another client does to a LangChain agent's session."""

from importlib.util import find_spec

import pytest

import dreamd
from tests.media import png
from tests.needs import require

require(
    find_spec("langchain") and find_spec("langgraph.checkpoint.sqlite"), "needs langchain and a SQLite checkpointer"
)

from langchain_core.messages import AIMessage, HumanMessage  # noqa: E402
from langchain_core.tools import tool  # noqa: E402

from tests.adapters.langchain_rig import Rig, call, texts, thinking  # noqa: E402

CARD = "4111-1111-1111-1111"


@pytest.fixture
def client(sidecar):
    with dreamd.Client(sidecar.address) as client:
        yield client


@pytest.fixture
def other(sidecar, session_id):
    with dreamd.Client(sidecar.address) as client:
        yield client.session(session_id)


def assert_forgotten(rig, other):
    assert CARD not in repr(rig.inputs[-1])
    assert CARD not in "".join(other.export_lines())
    assert not list(other.branches())


def test_the_graphs_copy_of_a_redacted_text_is_neither_sent_nor_stored(client, session_id, other):
    rig, image = Rig(client, session_id), {"type": "image", "base64": png(8, 8), "mime_type": "image/png"}
    paying = call(content=[*thinking("s"), {"type": "text", "text": f"Trying {CARD}."}], tokens=5, label=CARD)
    paying.additional_kwargs["tool_calls"] = [{"function": {"arguments": CARD}}]
    rig.run([HumanMessage([f"Pay with {CARD}.", image])], paying, f"Paid with {CARD}.")
    assert other.redact(CARD).messages == 4
    other.note("The order was cancelled.")

    state = rig.run("Thanks.", call(tokens=5), "Bye.")
    assert_forgotten(rig, other)
    note, question, asking, result, answer, *_ = rig.inputs[-1]
    assert "The order was cancelled." in note.text
    assert question.content == [{"type": "text", "text": "Pay with [redacted]."}, image]
    assert [(each["id"], each["args"]["label"]) for each in asking.tool_calls] == [(result.tool_call_id, "[redacted]")]
    assert (answer.type, answer.text) == ("ai", "Paid with [redacted].")
    assert CARD in state[0].text


def test_a_run_goes_on_after_its_messages_were_emptied(client, session_id, other):
    @tool
    def forget():
        """Forgets."""
        return str(other.redact(sequences=[1, 2, 3]).messages)

    rig = Rig(client, session_id, tools=[forget])
    rig.run(f"Pay with {CARD}.", call(tokens=5, label=CARD), call("forget"), "Done.")
    assert_forgotten(rig, other)
    assert texts(rig.inputs[-1], "tool") == ["[redacted]", "3"]
    assert rig.inputs[-1][1].tool_calls[0]["args"] == {}


def test_a_list_that_the_application_rebuilds_still_continues_the_log(client, session_id, other):
    rig = Rig(client, session_id, checkpointer=None)
    rig.run(f"Pay with {CARD}.", "Paid.")
    other.redact(CARD)
    rig.run([HumanMessage(f"Pay with {CARD}."), AIMessage("Paid."), HumanMessage("Thanks.")], "Bye.")
    assert_forgotten(rig, other)
    assert texts(rig.inputs[-1]) == ["Pay with [redacted].", "Paid.", "Thanks."]
