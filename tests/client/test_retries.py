import threading

import pytest

import dreamd
from tests.client.chat import answer, system, user


def nothing():
    pass


@pytest.mark.parametrize("loss", ["lose_request", "lose_answer"])
def test_append_is_stored_once_whatever_was_lost(connect, wire, loss):
    getattr(wire, loss)["AppendMessage"] = nothing
    assert connect(wire.address).session("s").append(user("Hi")).messages == [user("Hi")]
    assert not getattr(wire, loss)


def test_own_request_id_can_be_repeated_from_any_session_object(client):
    session = client.session("s", system="Be brief.")
    for each in (session, session, client.session("s", system="Be brief.")):
        assert each.append(user("Hi"), request_id="r1").messages == [system("Be brief."), user("Hi")]


@pytest.mark.parametrize("loss", ["lose_request", "lose_answer"])
def test_guarded_rewind_succeeds_whatever_was_lost(connect, wire, loss):
    session = connect(wire.address).session("s")
    context = session.append(user("Hi"), answer())
    getattr(wire, loss)["RewindSession"] = nothing
    assert session.rewind(1, cursor=context.cursor) == 1
    assert session.context().messages == [user("Hi")]


def test_repeated_rewind_never_drops_what_another_writer_appended_since(connect, wire, sidecar):
    session = connect(wire.address).session("s")
    session.append(user("Hi"), answer("Wrong."))
    with dreamd.Client(sidecar.address) as other:
        wire.lose_answer["RewindSession"] = lambda: other.session("s").append(answer("Right."))
        session.rewind(1)
    assert session.context().messages == [user("Hi"), answer("Right.")]


def test_absent_sidecar_is_unavailable_by_address(connect, tmp_path):
    client = connect(f"unix:{tmp_path}/none", retry_seconds=0.05)
    session = client.session("s")
    for call in (session.context, lambda: list(session.watch()), lambda: client.import_lines(["{}"])):
        with pytest.raises(dreamd.Unavailable, match=f"{tmp_path}/none is unavailable"):
            call()


def test_call_without_an_answer_ends_at_its_deadline(connect, wire):
    release = threading.Event()
    wire.lose_request["GetContext"] = release.wait
    try:
        with pytest.raises(dreamd.DeadlineExceeded):
            connect(wire.address, timeout=0.2).session("s").context()
    finally:
        release.set()


def test_closed_client_says_so(client):
    client.close()
    with pytest.raises(dreamd.DreamdError, match="closed"):
        client.session("s").context()
