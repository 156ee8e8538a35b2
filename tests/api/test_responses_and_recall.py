"""What the server does so that no client has to."""

import json

from dreamd.v1 import memory_pb2 as pb
from tests.chat import task, user
from tests.core.speakers import RESPONSES
from tests.sidecar import refused

ITEMS = RESPONSES.calls("a", "b")
RESPONSE = pb.Message(json=json.dumps({"object": "response", "id": "resp_1", "output": ITEMS}), is_response=True)
SPEC = {"format": "FORMAT_OPENAI_RESPONSES"}


def test_a_response_is_stored_as_its_items_and_only_once(sidecar, session_id):
    for _ in range(2):
        assert sidecar.append(session_id, [user("Go."), RESPONSE], spec=SPEC, request_id="r").last_sequence == 3
    assert sidecar.prompt(session_id) == [user("Go."), *ITEMS]


def test_an_error_behind_a_response_has_the_callers_number(sidecar, session_id):
    with refused("INVALID_ARGUMENT", "message 2 is a result"):
        sidecar.append(session_id, [RESPONSE, *RESPONSES.results({"nobody": "x"})], spec=SPEC | {"system": "Hi."})


def test_a_key_of_a_sync_cannot_name_several_items(sidecar, session_id):
    with refused("INVALID_ARGUMENT", "message 1 is a response of 2 messages"):
        sidecar.call("SyncSession", session_id, keys=["k"], messages=[RESPONSE], spec=SPEC)


def test_a_response_that_is_not_marked_as_one_is_refused_with_the_way_out(sidecar, session_id):
    with refused("INVALID_ARGUMENT", "message 2 is a provider's whole response; give its message or items, or set"):
        sidecar.append(session_id, [user("Go."), json.loads(RESPONSE.json)], spec=SPEC)


def test_the_recall_tool_comes_in_the_providers_shape(sidecar):
    assert "function" in json.loads(sidecar.call("GetRecallTool").json)
    assert "input_schema" in json.loads(sidecar.call("GetRecallTool", format="FORMAT_ANTHROPIC").json)


def test_recall_answers_from_the_log(sidecar, session_id):
    sidecar.append(session_id, [*task("kraken"), *task("lamps")])
    assert "Please check kraken." in sidecar.call("Recall", session_id, arguments='{"query": "kraken"}').text
