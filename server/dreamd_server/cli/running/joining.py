"""Reaches the holder of a folder, and starts it if there is none."""

import fcntl
import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from dreamd_server.cli.running import variables
from dreamd_server.cli.running.channel import Hello, Refused, receive, send
from dreamd_server.cli.running.command import in_background
from dreamd_server.cli.running.folder import Folder
from dreamd_server.errors import CannotStart

_PATIENCE_SECONDS = 20
_RETRY_SECONDS = 0.02
_LOG_BYTES = 1 << 20


def join(folder: Folder, environment: variables.Variables, hello: Hello, door: Sequence[int] = ()) -> socket.socket:
    """Returns a channel that the holder has admitted. The holder lives at least until that is closed."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            started = _start(folder, environment)
        except OSError as error:
            raise CannotStart(f"cannot start dreamd in {folder.data}: {error.strerror}") from None
        with ExitStack() as held, suppress(OSError):
            channel = held.enter_context(started or socket.socket(socket.AF_UNIX))
            channel.settimeout(_PATIENCE_SECONDS)
            if not started:
                channel.connect(folder.control)
            send(channel, hello, door)
            answer, _ = receive(channel)
            if isinstance(answer, Refused):
                raise CannotStart(answer.reason)
            channel.settimeout(None)
            held.pop_all()
            return channel
        if started:
            last_words = folder.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CannotStart(f"dreamd did not start: {last_words}")
        time.sleep(_RETRY_SECONDS)  # the holder is about to listen, or about to end
    raise CannotStart(f"the process that has {folder.lock} does not answer")


def _start(folder: Folder, environment: variables.Variables) -> socket.socket | None:
    """Returns a channel to the new holder, or None if there is a holder. The lock passes to it with no gap."""
    with open(folder.lock, "ab", opener=_private) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        lock.truncate(0)
        Path(folder.control).unlink(missing_ok=True)
        ours, theirs = socket.socketpair()
        with theirs, socket.socket(socket.AF_UNIX) as control, open(folder.log, "ab", opener=_private) as log:
            if log.tell() > _LOG_BYTES:
                log.truncate(0)
            control.bind(folder.control)
            control.listen()
            descriptors = [theirs.fileno(), control.fileno(), lock.fileno()]
            flags = ["--store", folder.store, "--listen", folder.grpc_address, "--ops-listen", ""]
            holder = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.holder", *map(str, descriptors), *flags],
                env=variables.for_holder(environment),
                cwd=folder.data,
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                umask=0o077,
                start_new_session=True,  # out of reach of the terminal's signals
            )
    in_background(holder.wait)
    return ours


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
