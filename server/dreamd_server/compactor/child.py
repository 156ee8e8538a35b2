"""Low-priority child processes for work that is heavy in pure Python, which would hold the GIL against requests.

Each is a bare interpreter on a socket. The executors of multiprocessing and loky would each add a tracker process,
need /dev/shm, and have no way to end a call that hangs.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, ParamSpec, TypeVar

from dreamd_server.errors import Unavailable
from dreamd_server.limits import MIB

P = ParamSpec("P")
T = TypeVar("T")

_IDLE_SECONDS = 60  # after which it exits, and gives its RAM back
_BULKY_BYTES = MIB  # of arguments: about half a second of work, and more than a usual segment has
_BULKY_IDLE_SECONDS = 2
_CALL_SECONDS = 600
_NICENESS = 5  # a third of the usual share; any less, and a busy host would leave it hardly any time


class ChildFailed(Exception):
    """The child process died or hung during this call."""


class Children:
    """An Offload, for functions that are safe to repeat. Bulky calls have their own process, and hold up no others.

    Unavailable means that there is no process to be had, whatever the call.
    """

    def __init__(self, call_seconds: float = _CALL_SECONDS) -> None:
        self._usual, self._bulky = _Child(call_seconds, _IDLE_SECONDS), _Child(call_seconds, _BULKY_IDLE_SECONDS)

    def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = pickle.dumps((function, args, kwargs))
        result: T = (self._bulky if len(call) > _BULKY_BYTES else self._usual).run(call)
        return result

    def close(self) -> None:
        self._usual.close()
        self._bulky.close()


class _Child:
    """Runs one call at a time. The process starts on first use, and again if it dies."""

    def __init__(self, call_seconds: float, idle_seconds: int) -> None:
        self._call_seconds, self._idle_seconds = call_seconds, idle_seconds
        self._calling = threading.Lock()
        self._changing = threading.Lock()  # of the process; `close` must not wait for a call
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._is_closed = False

    def run(self, call: bytes) -> Any:
        with self._calling:
            for _ in range(2):  # it may have left just now, for being idle
                connection = self._connected()
                try:
                    connection.send_bytes(call)
                    if not connection.poll(self._call_seconds):
                        self._discard(connection)
                        raise ChildFailed(f"the child process did not answer within {self._call_seconds:g} s")
                    error, outcome = connection.recv()
                except (EOFError, OSError):
                    self._discard(connection)
                    continue
                if error:
                    raise error
                return outcome
        self._check_open()
        raise ChildFailed("the child process died twice; it may be short of memory")

    def close(self) -> None:
        self._is_closed = True
        self._kill()

    def _check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the server is stopping")

    def _connected(self) -> Connection:
        try:
            return self._connection or self._start()
        except OSError as error:
            raise Unavailable(f"the child process cannot start: {error.strerror}") from None

    def _start(self) -> Connection:
        with self._changing:
            self._check_open()
            ours, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        __name__,
                        *map(str, (theirs.fileno(), os.getpid(), self._idle_seconds)),
                    ],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # a traceback may quote a message
                    process_group=0,  # out of reach of Ctrl-C; its parent stops it
                )
            self._connection = ours
            return ours

    def _discard(self, connection: Connection) -> None:
        self._kill()
        self._connection = None
        connection.close()

    def _kill(self) -> None:
        with self._changing:
            if self._process:
                self._process.kill()
                self._process.wait()


def _exit_with(parent: int) -> None:
    """For when it is too busy to see the socket close."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(0)


def _answer(connection: Connection, niceness: int) -> tuple[Exception | None, Any]:
    try:
        function, args, kwargs = connection.recv()
        os.nice(max(niceness - os.nice(0), 0))  # only now, since unpickling the first call is most of its start-up
        return None, function(*args, **kwargs)
    except Exception as error:
        from dreamd_server.logs import remember_place

        return remember_place(error), None


def _serve(connection: Connection, parent: int, idle_seconds: int) -> None:
    niceness = os.nice(0) + _NICENESS
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    while connection.poll(idle_seconds):
        connection.send(_answer(connection, niceness))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), int(sys.argv[2]), int(sys.argv[3]))
