import json
import re
import sqlite3
from contextlib import closing

import pytest
from anthropic.types import ToolParam
from openai.types.chat import ChatCompletionFunctionToolParam
from openai.types.responses import FunctionToolParam
from pydantic import TypeAdapter

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format
from dreamd_server.search import recall as tool
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.sqlite.database import open_file
from tests.chat import answer, calls, result, task, user
from tests.polyglot import recall_definitions

HUGE = "".join(f'row {number}: "値" \\ ok\n' for number in range(2000))


@pytest.fixture
def recall(sidecar, session_id, tmp_path):
    def answered(given, id=session_id):
        with (
            closing(sqlite3.connect(sidecar.folder / "dreamd.db")) as store,
            closing(sqlite3.connect(tmp_path / "copy")) as copy,
        ):
            store.backup(copy)
        with closing(open_file(tmp_path / "copy")) as database:
            return tool.answer(database, DEFAULT_TENANT, id, given if isinstance(given, str) else json.dumps(given))

    return answered


def asking(*names, query):
    message = calls(*names, arguments=json.dumps({"query": query}))
    message["tool_calls"][0]["function"] = message["tool_calls"][0]["function"] | {"name": "recall"}
    return message


def numbers(text):
    return [int(number) for number in re.findall(r"(?m)^#(\d+)", text)]


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        (Format.OPENAI_CHAT, ChatCompletionFunctionToolParam),
        (Format.OPENAI_RESPONSES, FunctionToolParam),
        (Format.ANTHROPIC, ToolParam),
    ],
)
def test_definition_fits_the_type_in_the_providers_sdk(format, shape):
    definition = json.loads(tool.tool_definition(format))
    assert TypeAdapter(shape).validate_python(definition).keys() == definition.keys()
    assert definition.get("function", definition)["name"] == "recall"


def test_each_client_ships_the_current_definitions():
    for path, text in recall_definitions.files().items():
        assert path.read_text() == text, "run `make proto`"


def test_search_finds_compacted_history_and_no_call_or_result_of_recall(sidecar, session_id, recall):
    sidecar.append(session_id, [user("The serial is zq0x."), answer("Noted."), *task("lamps"), *task("desks")])
    sidecar.call("CompactSession", session_id, wait=True)
    echoes = [m for n in range(20) for m in (asking(f"r{n}", query="zq0x"), result(f"r{n}", "#1 user: zq0x"))]
    sidecar.append(session_id, [user("Which serial?"), *echoes])
    assert numbers(recall({"query": "zq0x"})) == [1]


def test_what_stands_beside_a_call_of_recall_is_found_for_its_own_words_only(sidecar, session_id, recall):
    both = asking("r", "c", query="walrus") | {"content": "The heron comes first."}
    both["tool_calls"][1]["function"]["arguments"] = "{}"
    sidecar.append(session_id, [user("Go."), both, result("r", "walrus"), result("c", "one walrus")])
    assert (numbers(recall({"query": "walrus"})), numbers(recall({"query": "heron"}))) == ([4], [2])


def test_read_shows_neighbours_in_short(sidecar, session_id, recall):
    sidecar.append(session_id, [user("Read it."), calls("c"), result("c", HUGE)])
    text = recall({"sequence": "#2"})
    assert numbers(text) == [1, 2, 3] and "Read it." in text and len(text) < 1000
    assert numbers(recall({"sequence": 2, "neighbours": 0})) == [2]


def test_every_character_of_a_huge_message_is_reachable_in_bounded_pages(sidecar, session_id, recall):
    sidecar.append(session_id, [user("Read it."), calls("c"), result("c", HUGE)])
    pages, arguments = [], {"sequence": 3, "neighbours": 0}
    while arguments:
        text = recall(arguments)
        assert len(text) < 8200
        page, _, more = text.partition("\n")[2].partition("\n[Read on with ")
        pages.append(page)
        arguments = more.removesuffix("]")
    assert HUGE in "".join(pages)


def test_query_with_a_sequence_jumps_into_a_long_message(sidecar, session_id, recall):
    sidecar.append(session_id, [user("Read it."), calls("c"), result("c", HUGE)])
    assert "row 1777:" in recall({"sequence": 3, "query": "ROW 1777:"})[:1000]


def test_media_and_signatures_are_left_out(sidecar, session_id, recall):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}
    reply = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "U0lH"},
        {"type": "tool_use", "id": "t", "name": "sign", "input": {"signature": "Ada"}},
    ]
    messages = [{"role": "user", "content": [image]}, {"role": "assistant", "content": reply}]
    sidecar.append(session_id, messages, format=pb.FORMAT_ANTHROPIC)
    assert [word in recall({"sequence": 2}) for word in ("QUJD", "U0lH", "Hmm.", "Ada")] == [False, False, True, True]


def test_bad_arguments_get_help_and_never_raise(sidecar, session_id, recall):
    assert "no earlier messages" in recall({"query": "x"})
    sidecar.append(session_id, [user("Hi \ud83d")])
    wrong = [-1, 1.5, True, [1], "one", 10**30, float("nan"), 99]
    for arguments in ["", "{", "[" * 5000, None, [], {}, {"query": None}, *({"sequence": n} for n in wrong)]:
        assert 'Call recall with {"query"' in recall(arguments), arguments
    assert "has only" in recall({"sequence": 1, "offset": 500})
    assert recall({"sequence": 1.0}).endswith("Hi \\ud83d")
    assert "No message matches" in recall({"query": '\ud83e" OR *' * 9000, "sequence": 0})


def test_a_bad_session_id_is_the_callers_mistake_and_raises(recall):
    with pytest.raises(InvalidInput, match="session_id"):
        recall({"query": "x"}, id="")
