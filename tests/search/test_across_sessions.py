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
