"""`dreamd note`, `dreamd unpin` and `dreamd fork`."""

import pytest

from tests.chat import user


@pytest.fixture
def session(client):
    session = client.session("a", system="Ship parcels.", labels={"user": "u7"})
    session.append(user("I live in Oslo."), user("Hurry."))
    return session


def test_a_note_is_listed_as_text_until_it_is_unpinned(run, run_json, session):
    assert run("note", "a", "[bold]Bergen\x1b[2J, not Oslo.").stdout == "note.1\n"
    page = run("show", "a").output
    assert "Pins: system\nnote.1: [bold]Bergen\\x1b[2J, not Oslo." in page
    assert "\x1b" not in page
    assert run_json("show", "a")["session"]["notes"][0]["name"] == "note.1"
    assert "it has system, note.1" in run("unpin", "a", "note.2", exit_code=1).output

    run("unpin", "a", "note.1")
    run("unpin", "a", "system")
    assert session.context().messages == [user("I live in Oslo."), user("Hurry.")]


def test_a_fork_takes_the_log_up_to_a_message(run, client, session):
    assert run("fork", "a", "b", "--at", 2).output == "Made 'b', with 2 messages.\n"
    assert client.session("b").context().messages == session.context().messages[:2]
    assert "already a session 'b'" in run("fork", "a", "b", exit_code=1).output
