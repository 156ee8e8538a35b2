"""A private sidecar for the length of one command: in memory, on free ports, behind a random token."""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dreamd_server.errors import CannotStart

if TYPE_CHECKING:
    import dreamd

_STOP_SECONDS = 10
_FLAGS = ("--store", "memory", "--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0")
_HARMLESS_VARIABLES = {"DREAMD_TOKENIZER"}


@contextmanager
def temporary_sidecar(*flags: str) -> Iterator["dreamd.Client"]:
    """Yields its client. `flags` are those of `dreamd serve`; the user's DREAMD_* settings do not reach it."""
    token = secrets.token_urlsafe(32)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("DREAMD_") or name in _HARMLESS_VARIABLES
    }
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "serve", *_FLAGS, *flags],
            env=environment | {"DREAMD_TOKEN": token},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # Ctrl-C reaches only the command, which then stops the sidecar in good order
        ) as process,
    ):
        try:
            import dreamd  # while the sidecar starts

            assert process.stdout
            ready = re.match(r"dreamd listening on (\S+)", process.stdout.readline())
            if not ready:
                log.seek(0)
                last_words = log.read().strip().rpartition("\n")[2]
                raise CannotStart(f"the temporary sidecar did not start: {last_words}")
            with dreamd.Client(
                ready[1], token=token, tls_ca="", tls_client_cert="", tls_client_key="", retry_seconds=1
            ) as client:
                yield client
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            finally:
                process.kill()


def _stop_with_parent() -> None:
    """Standard input is a pipe from the parent, so it ends however the parent does, kill -9 included."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from dreamd_server.cli import main

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    main()
