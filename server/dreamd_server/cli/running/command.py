"""Runs the command in this process's group, so that the terminal treats it as if dreamd were not there."""

import errno
import os
import resource
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from signal import SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH
from typing import NoReturn

_FROM_TERMINAL = {SIGINT, SIGQUIT, SIGTSTP, SIGWINCH}  # which sends them to the whole group
_AWAITED = {SIGCHLD, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, *_FROM_TERMINAL}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def in_background(work: Callable[[], object]) -> threading.Thread:
    """Starts a thread that takes none of the command's signals."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _next_signal(child: int) -> tuple[int, bool]:
    """The signal, and whether the child has got it too."""
    if sys.platform == "linux":
        found = signal.sigwaitinfo(_AWAITED)
        is_from_kernel = found.si_code > 0
        return found.si_signo, found.si_pid == child or (is_from_kernel and found.si_signo in _FROM_TERMINAL)
    number = signal.sigwait(_AWAITED)  # it does not tell the sender
    return number, number in _FROM_TERMINAL and _is_in_foreground()


def _take(number: int) -> None:
    """Lets the signal do to this process what it does by default."""
    with suppress(OSError):  # SIGKILL has no handler
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)  # before unblocking, or a Ctrl-Z that is still pending would be a stop of its own
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _spawn(arguments: Sequence[str], environment: Mapping[str, str], mask: set[int]) -> int:
    try:
        return os.posix_spawnp(arguments[0], [*arguments], environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _spawn(["/bin/sh", "-c", 'exec "$@"', "sh", *arguments], environment, mask)  # a script with no #! line


def run(arguments: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit code, or the signal that ended it, negated. From here on, no signal ends this process."""
    signal.signal(SIGCHLD, lambda *_: None)  # some systems discard a signal that has no handler
    child = _spawn(arguments, environment, set(signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)))
    while True:
        number, has_reached_child = _next_signal(child)
        if number != SIGCHLD:
            if not has_reached_child:
                with suppress(PermissionError):
                    os.kill(child, number)
            continue
        changed, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        # The shell waits for this process, so it must stop too. But away from a terminal, SIGSTOP is a debugger's.
        if changed and (os.WSTOPSIG(status) != signal.SIGSTOP or _is_in_foreground()):
            _take(SIGTSTP)
            os.kill(child, signal.SIGCONT)


def end_as(code: int) -> NoReturn:
    """Dies of the command's signal, if any: a shell ends a loop only if its child died of Ctrl-C."""
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _take(-code)
    sys.exit(code if code >= 0 else 128 - code)
