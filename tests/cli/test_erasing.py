"""`dreamd redact` and `dreamd delete`, from a script and at a terminal."""

import os
import pty
import select
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.chat import user
from tests.sidecar import clean_environment

CARD = "4111 1111 1111 1111"
QUESTION = "[y/N] "
# A process gets its controlling terminal by opening one as the leader of a new session.
ON_A_TERMINAL = "import os; os.close(os.open(os.ttyname(2), os.O_RDWR)); from dreamd_server.cli import main; main()"


class Terminal:
    def __init__(self, arguments, piped):
        self.screen = ""
        self._keyboard, device = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-c", ON_A_TERMINAL, *arguments],
            stdin=subprocess.PIPE if piped else device,
            stdout=device,
            stderr=device,
            env=clean_environment(),
            start_new_session=True,
        )
        os.close(device)
        if piped:
            with self.process.stdin as pipe:
                pipe.write(piped.encode())

    def _read(self):
        assert select.select([self._keyboard], [], [], 60)[0], self.screen
        with suppress(OSError):  # the command has ended
            self.screen += (shown := os.read(self._keyboard, 4096).decode(errors="replace"))
            return shown

    def wait_for(self, text):
        while text not in self.screen:
            assert self._read(), self.screen

    def answer(self, prompt, keys):
        self.wait_for(prompt)
        os.write(self._keyboard, keys.encode())

    def exit_code(self):
        while self._read():
            pass
        return self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._keyboard)


@pytest.fixture
def terminal(sidecar):
    opened = []

    def terminal(*arguments, piped=""):
        opened.append(Terminal([*arguments, "--address", sidecar.address], piped))
        return opened[-1]

    yield terminal
    for each in opened:
        each.close()


@pytest.fixture
def add(client):
    return lambda session_id, owner="u7": client.session(session_id, labels={"user": owner}).append(
        user(f"Pay with {CARD}."), user("Now.")
    )


@pytest.fixture(autouse=True)
def sessions(add):
    add("a")
    add("b")
    add("stranger", "u8")


@pytest.fixture
def with_card(client):
    """The ids of the sessions that still have it."""
    return lambda: [
        each.session_id for each in client.sessions() if CARD in "".join(client.session(each.session_id).export_lines())
    ]


@pytest.mark.parametrize("saved", ["{}", "{}\n", "\ufeff{}\r\n", "{} \t\n\n"])
def test_the_text_comes_from_stdin_or_a_file_however_it_was_saved(run, client, tmp_path, saved):
    (tmp_path / "text").write_bytes(data := saved.format(CARD).encode())
    for session_id, result in {
        "a": run("redact", "a", input=data),
        "b": run("redact", "b", "--file", tmp_path / "text"),
    }.items():
        assert result.output == "Redacted 1 message in 1 session.\n"
        assert client.session(session_id).context().messages[0] == user("Pay with [redacted].")


@pytest.mark.parametrize("saved", ["\n", "\r\n"])
@pytest.mark.parametrize("stored", ["\n", "\r\n"])
def test_a_text_of_several_lines_is_found_with_either_line_end(run, client, saved, stored):
    client.session("a").append(user(f"To Elm St 4{stored}Oslo, please."))
    run("redact", "a", input=f"Elm St 4{saved}Oslo{saved}".encode())
    assert client.session("a").context().messages[-1] == user("To [redacted], please.")


@pytest.mark.parametrize(
    ("arguments", "input", "cause"),
    [
        ([], CARD, "name a session"),
        (["a"], "\n", "is empty"),
        (["a"], CARD.encode("utf-16"), "UTF-8"),
        (["a"], CARD.encode("utf-16-le"), "UTF-8"),
        (["a"], CARD * 1000, "8,192 bytes"),
        (["a", *CARD.split()], "", "in quotes"),
        (["a", CARD, "--message", 1], "", "one TEXT"),
        (["--label", "user=u7", "--message", 1], "", "one session"),
        (["a", "--branch", 1], CARD, "--branch with --message"),
        (["a", "--message", 3], "", "3"),
        (["nobody"], CARD, "'nobody'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_without_the_text(run, with_card, arguments, input, cause):
    output = run("redact", *arguments, input=input, exit_code=1).output
    assert cause in output
    assert "1111" not in output
    assert with_card() == ["a", "b", "stranger"]


def test_a_script_counts_and_redacts_by_label_without_being_asked(run, client, with_card):
    client.session("a").note(f"Not {CARD}.")
    counted = run("redact", "--label", "user=u7", "--dry-run", input=CARD)
    assert (counted.stdout, counted.stderr) == ("a\nb\n", "Would redact 2 messages and 1 note in 2 sessions.\n")
    assert with_card() == ["a", "b", "stranger"]
    run("redact", "--label", "user=u7", CARD)
    assert with_card() == ["stranger"]
    assert "Found nothing" in run("redact", "a", CARD).output


def test_messages_are_emptied_by_number_on_a_branch(run, client):
    client.session("a").rewind(1)
    run("redact", "a", "--message", 2, "--branch", 1)
    assert [entry.message["content"] for entry in client.session("a").log(branch=1)] == [
        f"Pay with {CARD}.",
        "[redacted]",
    ]


def test_a_typed_text_is_never_shown_and_only_the_confirmed_sessions_change(terminal, add, with_card):
    redacting = terminal("redact", "--label", "user=u7")
    redacting.answer("(not shown): ", f"{CARD}\n")
    redacting.wait_for("Redact 2 messages in 2 sessions?")
    add("late")
    redacting.answer(QUESTION, "y\n")
    assert redacting.exit_code() == 0
    assert "1111" not in redacting.screen
    assert with_card() == ["late", "stranger"]


def test_a_person_who_pipes_the_text_is_still_asked(terminal, with_card):
    redacting = terminal("redact", "a", piped=f"{CARD}\n")
    redacting.wait_for(QUESTION)
    assert "a" in with_card()
    redacting.answer(QUESTION, "yes\n")
    assert (redacting.exit_code(), with_card()) == (0, ["b", "stranger"])


def test_a_message_that_took_the_number_meanwhile_is_not_emptied(terminal, client):
    redacting = terminal("redact", "a", "--message", "2")
    redacting.wait_for(QUESTION)
    client.session("a").rewind(1)
    client.session("a").append(user("Tomorrow."))
    redacting.answer(QUESTION, "y\n")
    assert redacting.exit_code() == 1
    assert client.session("a").context().messages[-1] == user("Tomorrow.")


@pytest.mark.parametrize("keys", ["\n", "\x03", "\x04"], ids=["enter", "ctrl-c", "ctrl-d"])
def test_anything_but_yes_erases_nothing(terminal, with_card, keys):
    deleting = terminal("delete", "a")
    deleting.answer(QUESTION, keys)
    assert (deleting.exit_code(), with_card()) == (1, ["a", "b", "stranger"])


def test_only_the_confirmed_sessions_are_deleted(terminal, add, with_card):
    deleting = terminal("delete", "--label", "user=u7")
    deleting.wait_for("Erase 2 sessions, with 4 messages?")
    add("late")
    deleting.answer(QUESTION, "y\n")
    assert (deleting.exit_code(), with_card()) == (0, ["late", "stranger"])


@pytest.mark.parametrize("arguments", [("delete", "a"), ("redact", "a", CARD)], ids=["delete", "redact"])
def test_yes_asks_nothing(terminal, with_card, arguments):
    assert (terminal(*arguments, "--yes").exit_code(), with_card()) == (0, ["b", "stranger"])
