"""The exit code, the streams, the signals and the terminal are the command's."""

import fcntl
import json
import os
import pty
import shlex
import signal
import struct
import subprocess
import sys
import termios

import pytest

from tests.run.rig import PUPPET, RUN


def test_the_exit_code_and_the_output_are_the_commands(user):
    ran = user.dreamd("run", "sh", "-c", 'echo "$@"; echo oops >&2; exit 7', "sh", "--help", "--", "-x")
    assert (ran.returncode, ran.stdout) == (7, "--help -- -x\n")
    assert ran.stderr.splitlines() == [
        "oops",
        "dreamd: no model call came through. If sh made any, they went straight to its provider.",
    ]


def test_a_command_that_cannot_run_exits_as_in_a_shell(user):
    (user.home / "plain").write_text("exit 5\n")
    missing, refused = user.dreamd("run", "--", "no-such\x1bagent"), user.dreamd("run", "--", "./plain")
    assert (missing.returncode, missing.stderr) == (127, "dreamd: no-such\\x1bagent: command not found\n")
    assert (refused.returncode, refused.stderr) == (126, "dreamd: ./plain: Permission denied\n")
    (user.home / "plain").chmod(0o700)
    assert user.dreamd("run", "--", "./plain").returncode == 5


def test_the_command_inherits_the_users_descriptors_and_signal_state_and_no_more(user):
    look = "grep SigBlk /proc/self/status; trap -p; ls /proc/self/fd; echo ${GRPC_VERBOSITY-unset}"

    def seen(*wrapper):
        line = f"trap '' HUP; exec 7</dev/null; exec {shlex.join([*wrapper, 'bash', '-c', look])}"
        return subprocess.check_output(["bash", "-c", line], env=user.environment, text=True)

    assert seen(*RUN) == seen()


def test_signals_to_the_run_reach_the_command_which_decides(user):
    run = user.start()
    numbers = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGWINCH]
    run.ask(f"note_signals(*{list(map(int, numbers))})")
    for number in numbers:
        run.process.send_signal(number)
        assert run.ask("next_signal()") == number
    assert run.ask("chat()")
    run.finish()
    assert run.process.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_run_dies_of_the_signal_that_ended_the_command(user, number):
    run = user.start()
    run.ask("chat()")
    os.kill(run.ask("os.getpid()"), number)
    assert (run.finish(), run.process.returncode) == ("dreamd: nothing was saved in 1 model call.\n", -number)


class Terminal:
    """A shell with job control on a terminal of its own."""

    def __init__(self, user, script):
        self.keys, theirs = pty.openpty()
        modes = termios.tcgetattr(theirs)
        modes[3] &= ~termios.ECHO
        modes[3] |= termios.NOFLSH
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        shell = ["setsid", "--ctty", "env", "--default-signal", "bash", "-mc", script]
        self.shell = subprocess.Popen(shell, env=user.environment, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.screen = os.fdopen(self.keys)

    def type(self, text):
        os.write(self.keys, text.encode())

    def ask(self, expression):
        self.type(f"'=' + json.dumps({expression}, default=list)\n")
        return json.loads(json.loads(self.line_with('"='))[1:])

    def line_with(self, text):
        return next(line for line in self.screen if text in line)


@pytest.fixture
def terminal(user):
    made = Terminal(user, f"{shlex.join([*RUN, *PUPPET])}; echo status $?; fg; echo status $?")
    yield made
    made.screen.close()
    made.shell.wait()


def test_the_terminals_signals_reach_the_command_once_and_spare_the_holder(user, terminal):
    assert terminal.ask("os.tcgetpgrp(0) == os.getpgrp()")
    terminal.ask("note_signals(signal.SIGINT, signal.SIGWINCH)")
    holder = user.holder.pid
    terminal.type("\x03")
    assert terminal.ask("next_signal()") == signal.SIGINT
    fcntl.ioctl(terminal.keys, termios.TIOCSWINSZ, struct.pack("4H", 31, 99, 0, 0))
    assert terminal.ask("[next_signal(), os.get_terminal_size()]") == [signal.SIGWINCH, [99, 31]]
    assert terminal.ask("chat()")
    assert (terminal.ask("signal.sigpending()"), user.holder.pid) == ([], holder)


@pytest.mark.parametrize("stop", ["\x1a", "os.kill(os.getpid(), signal.SIGSTOP)\n"], ids=["ctrl-z", "by itself"])
def test_a_stopped_command_gives_the_shell_its_terminal_and_comes_back(terminal, stop):
    terminal.ask("chat()")
    terminal.type(stop)
    assert terminal.line_with("status") == f"status {128 + signal.SIGTSTP}\n"
    assert terminal.ask("chat()")
    terminal.type("sys.exit(3)\n")
    assert terminal.line_with("dreamd:") == "dreamd: nothing was saved in 2 model calls.\n"
    assert terminal.line_with("status") == "status 3\n"


def test_a_ctrl_z_that_is_still_pending_stops_the_run_only_once():
    script = """
import os, signal
from dreamd_server.cli.running import command
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTSTP})
os.kill(os.getpid(), signal.SIGTSTP)
command._take(signal.SIGTSTP)
"""
    stops = 0
    with subprocess.Popen([sys.executable, "-c", script], process_group=0) as run:
        while os.WIFSTOPPED(status := os.waitpid(run.pid, os.WUNTRACED)[1]):
            stops += 1
            os.kill(run.pid, signal.SIGCONT)
    assert (stops, status) == (1, 0)
