import json
import re

import grpc
import pytest

from tests.chat import answer, user


def test_labels_choose_the_sessions_and_only_the_whole_id_is_exact(sidecar, session_id):
    orders = {"a": "ORD-55555", "b": "ORD-77812", "c": "ORD-778120", "stranger": "ORD-77812"}
    for name, order in orders.items():
        sidecar.append(session_id + name, [user(f"Where is {order}?"), answer("On its way.")])
        sidecar.call("UpdateSession", session_id + name, labels={"customer": session_id + "x" * (name == "stranger")})
    found = sidecar.call("SearchSessions", query="ORD-77812", labels={"customer": session_id})
    assert (found.searched_sessions, found.is_partial) == (3, False)
    assert (found.hits[0].session_id, found.hits[0].sequence, found.hits[0].role) == (session_id + "b", 1, "user")
    assert [hit.exact for hit in found.hits] == [True, False, False]
    logged = sidecar.call("ListMessages", session_id + "b").messages[0]
    assert found.hits[0].create_time == logged.create_time


def test_a_label_without_a_value_is_refused(sidecar):
    with pytest.raises(grpc.RpcError, match="empty value"):
        sidecar.call("SearchSessions", query="x", labels={"customer": ""})


@pytest.fixture
def recall(sidecar, session_id):
    """In a new chat of a customer who has had one before."""
    earlier = [user("My order is ORD-77812."), answer("x" * 9_000)]
    sidecar.append(f"{session_id}-earlier", earlier, labels={"customer": session_id, "app": "shop"})
    sidecar.append(f"{session_id}-stranger", [user("Mine is ORD-77812 too.")], labels={"app": "shop"})
    sidecar.append(session_id, [user("Where is my order, ORD-55555?")])

    def answered(labels=(("customer", session_id), ("app", "shop")), **arguments):
        return sidecar.call("Recall", session_id, arguments=json.dumps(arguments), labels=dict(labels)).text

    return answered


def test_a_scoped_recall_says_which_session_and_when_and_sets_near_misses_apart(recall, session_id):
    _, exact, warning, near = recall(query="ORD-77812").splitlines()
    assert re.fullmatch(rf'#1 user, in session "{session_id}-earlier" \(20\d\d-.* UTC\): My order is ORD-77812.', exact)
    assert "do not match exactly" in warning and near == "#1 user: Where is my order, ORD-55555?"


def test_recall_says_when_nothing_matched_exactly(recall):
    assert "Nothing matched exactly" in recall(labels={}, query="ORD-77812")


def test_a_scoped_recall_reads_on_in_the_other_session(recall, session_id):
    page = recall(session=f"{session_id}-earlier", sequence=2)
    assert "My order is ORD-77812." in page
    rest = recall(**json.loads(page.rpartition("[Read on with ")[2].removesuffix("]")))
    assert "characters 8000 to" in rest and rest.endswith("x" * 1_000)


def test_the_model_cannot_reach_or_detect_a_session_outside_the_scope(sidecar, recall, session_id):
    unknown = recall(session="nobody", sequence=1)
    assert recall(session=f"{session_id}-stranger", sequence=1) == recall(session="\0" * 999, sequence=1) == unknown
    assert recall(labels={}, session=f"{session_id}-earlier", sequence=1) == unknown
    assert "Mine" not in recall(session=f"{session_id}-stranger", query="mine ORD-77812")
    forged = json.dumps({"query": "ORD-77812", "labels": {"app": "shop"}})
    assert "ORD-77812" not in sidecar.call("Recall", session_id, arguments=forged).text


def test_only_the_scoped_definition_has_a_session_and_neither_has_labels(sidecar):
    tools = (json.loads(sidecar.call("GetRecallTool", across_sessions=across).json) for across in (False, True))
    plain, scoped = (tool["function"]["parameters"]["properties"].keys() for tool in tools)
    assert scoped - plain == {"session"} and "labels" not in scoped
