"""What the scenario cannot show: lost answers and pages."""

import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api.methods import users_data
from tests.chat import user


def test_a_fork_and_a_note_whose_answers_are_lost_happen_once(connect, wire):
    session = connect(wire.address).session("a", system="Be brief.")
    session.append(user("Hi."))
    wire.lose_answer = {"AddNote": lambda: None, "ForkSession": lambda: None}
    note = session.note("She is called Ida.")
    fork = session.fork("b")
    assert not wire.lose_answer
    assert fork.info().notes == [note] == [dreamd.Note("note.1", "She is called Ida.", 2)]


def test_a_fork_that_has_vanished_is_noticed_and_opens_anew_with_its_settings(client):
    session = client.session("a", system="Be brief.", labels={"user": "u7"})
    session.append(user("Hi."))
    fork = session.fork("b")
    client.session("b").delete()
    with pytest.raises(dreamd.NotFound):
        fork.append(user("More."))
    assert fork.append(user("More.")).messages[0]["content"] == "Be brief."
    assert fork.info().labels == {"user": "u7"}


def test_redact_and_delete_go_through_all_pages(sidecar):
    labels, ids = {"user": "u7"}, [f"s{n:04}" for n in range(users_data._SESSIONS_IN_A_PAGE + 1)]
    with dreamd.Client(sidecar.address) as client:
        for session_id in ids:
            messages = [pb.Message(role="user", content="PIN 9027")] * (session_id == ids[-1])
            client.rpc(
                "AppendMessage", pb.AppendMessageRequest(session_id=session_id, labels=labels, messages=messages)
            )
        assert client.redact("9027", labels=labels) == [dreamd.Removal(ids[-1], messages=1)]
        assert [removal.session_id for removal in client.delete(labels=labels)] == ids
