import json
import re

import pytest
from anthropic.types import ToolParam
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

import dreamd
from tests.client.chat import tasks, tool_round, user

HUGE = "".join(f'row {number}: "値" \\ ok\n' for number in range(2000))


@pytest.fixture
def session(sidecar):
    with dreamd.Client(sidecar.address) as client:
        yield client.session("s")


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("openai_chat", ChatCompletionFunctionToolParam),
        ("openai_responses", FunctionToolParam),
        ("anthropic", ToolParam),
    ],
)
def test_definition_fits_the_type_in_the_providers_sdk(format, shape):
    tool = dreamd.recall_tool(format)
    assert TypeAdapter(shape).validate_python(tool).keys() == tool.keys()
    assert tool.get("function", tool)["name"] == "recall"


def test_search_finds_compacted_history_and_not_its_own_call(client):
    session, arguments = client.session("s"), '{"query": "zq0x"}'
    session.append(*tasks(3))
    session.compact()
    session.append(user("Which serial?"), tool_round("", "recall", arguments)[0])
    assert 14 in [hit.sequence for hit in session.search("zq0x")]
    hits = re.findall(r"(?m)^#\d+ \w+", session.recall(arguments))
    assert hits[0] == "#3 tool" and "#14 assistant" not in hits


def test_read_shows_neighbours_in_short(session):
    session.append(user("Read it."), *tool_round(HUGE))
    text = session.recall({"sequence": "#2"})
    assert re.findall(r"(?m)^#\d+", text) == ["#1", "#2", "#3"]
    assert "Read it." in text and "name: read" in text and len(text) < 1000
    assert re.findall(r"(?m)^#\d+", session.recall({"sequence": 2, "neighbours": 0})) == ["#2"]


def test_every_character_of_a_huge_message_is_reachable_in_bounded_pages(session):
    session.append(user("Read it."), *tool_round(HUGE))
    pages, arguments = [], {"sequence": 3, "neighbours": 0}
    while arguments:
        text = session.recall(arguments)
        assert len(text) < 8200
        page, _, more = text.partition("\n")[2].partition("\n[Read on with ")
        pages.append(page)
        arguments = more.removesuffix("]")
    assert "".join(pages).endswith(HUGE)


def test_query_with_a_sequence_jumps_into_a_long_message(session):
    session.append(user("Read it."), *tool_round(HUGE))
    assert "row 1777:" in session.recall({"sequence": 3, "query": "ROW 1777:"})[:1000]


def test_media_and_signatures_are_left_out(sidecar):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}
    reply = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "U0lH"},
        {"type": "tool_use", "id": "t", "name": "sign", "input": {"signature": "Ada"}},
    ]
    with dreamd.Client(sidecar.address) as client:
        session = client.session("s", format="anthropic")
        session.append(user([image]), {"role": "assistant", "content": reply})
        text = session.recall({"sequence": 2})
    assert [word in text for word in ("QUJD", "U0lH", "Hmm.", "Ada")] == [False, False, True, True]


def test_bad_arguments_get_help_and_never_raise(session):
    assert "no earlier messages" in session.recall({"query": "x"})
    session.append(user("Hi"))
    numbers = [-1, 1.5, True, [1], "one", 10**30, float("nan"), 99]
    for arguments in ["", "{", "[" * 5000, None, [], {}, {"query": None}, *({"sequence": n} for n in numbers)]:
        assert 'Call recall with {"query"' in session.recall(arguments), arguments
    assert "has only" in session.recall({"sequence": 1, "offset": 500})
    assert "No message matches" in session.recall(json.dumps({"query": '\ud83d" OR *' * 9000, "sequence": 0}))
