"""The holder: a sidecar on the user's store, which serves the doors of all runs and ends after the last."""

import gc
import os
import signal
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from importlib import import_module

import click

from dreamd_server import logs
from dreamd_server.api.server import Serving, serving
from dreamd_server.cli import counting
from dreamd_server.cli.commands import serve
from dreamd_server.cli.running import variables
from dreamd_server.cli.running.channel import Counts, Hello, Refused, offer, receive, send
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import Door, Tally
from dreamd_server.settings import Settings


class _Holder:
    def __init__(self, sidecar: Serving, settings: dict[str, str], run_joined: threading.Event) -> None:
        self._sidecar, self._settings, self._run_joined = sidecar, settings, run_joined
        self._channels = 0
        self._lock = threading.Lock()
        self.is_done = threading.Event()

    def admit(self, channel: socket.socket) -> None:
        """Once the last channel has closed, none is admitted. Its run then starts the next holder."""
        with self._lock:
            if self.is_done.is_set():
                channel.close()
                return
            self._channels += 1
        threading.Thread(target=self._serve, args=[channel], daemon=True).start()

    def admit_all(self, control: socket.socket) -> None:
        while True:
            with suppress(ConnectionAbortedError):
                self.admit(control.accept()[0])

    def _counts(self, tally: Tally) -> Counts:
        left_out = tally.history_tokens - tally.context_tokens
        lacks_vocabulary = counting.is_fallback(self._sidecar.tokenizer)
        return Counts(tally.calls, tally.compacted, tally.fell_back, left_out, tally.is_outgrown, lacks_vocabulary)

    def _serve(self, channel: socket.socket) -> None:
        try:
            with ExitStack() as door, channel, suppress(OSError):  # the run does not wait for its door to drain
                try:
                    tally = self._open(channel, door)
                    send(channel, self._counts(tally))
                    channel.recv(1)  # until the run has finished
                    send(channel, self._counts(tally))
                except CannotStart as error:
                    send(channel, Refused(str(error)))
        finally:
            with self._lock:
                self._channels -= 1
                if not self._channels:
                    self.is_done.set()

    def _open(self, channel: socket.socket, held: ExitStack) -> Tally:
        hello, descriptors = receive(channel)
        sockets = [held.enter_context(socket.socket(fileno=descriptor)) for descriptor in descriptors]
        assert isinstance(hello, Hello)
        if hello.settings is not None and (differing := hello.settings.items() ^ self._settings.items()):
            raise CannotStart(f"a run in progress has another {', '.join(sorted({name for name, _ in differing}))}")
        if not sockets:
            return Tally()
        self._run_joined.set()
        door = Door(
            hello.openai_upstream,
            hello.anthropic_upstream,
            labels=hello.labels,
            other_paths=Provider.ANTHROPIC if hello.anthropic_upstream else Provider.OPENAI,
            prefix=hello.prefix,
            on_tally=lambda tally: offer(channel, self._counts(tally)),  # so that the counts outlive this process
        )
        opened = self._sidecar.open_door(sockets[0], door)
        held.callback(opened.close)
        # This takes a second, which the agent would spend waiting for its MCP servers.
        threading.Thread(target=import_module, args=["dreamd_server.proxy.recall_server"], daemon=True).start()
        return opened.tally


def main(first: socket.socket, control: socket.socket, lock: int, flags: list[str]) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a run's threads block most signals
    os.write(lock, b"%d\n" % os.getpid())
    logs.configure()
    serve.share_the_gil()
    settings = variables.digests(os.environ)
    # Nothing expires before that: a command that only looks at the store may lack the TTL that the user gives runs.
    run_joined = threading.Event()
    with ExitStack() as held:
        try:
            values = serve.command.make_context("serve", flags).params
            sidecar = held.enter_context(serving(Settings(**values), expire_after=run_joined))
        except (CannotStart, click.ClickException) as error:
            receive(first)
            send(first, Refused(error.format_message() if isinstance(error, click.ClickException) else str(error)))
            return
        gc.freeze()
        holder = _Holder(sidecar, settings, run_joined)
        holder.admit(first)
        threading.Thread(target=holder.admit_all, args=[control], daemon=True).start()
        holder.is_done.wait()
        threading.Timer(serve.STOP_SECONDS, os._exit, [0]).start()


if __name__ == "__main__":
    _first, _control, _lock = map(int, sys.argv[1:4])
    main(socket.socket(fileno=_first), socket.socket(fileno=_control), _lock, sys.argv[4:])
    os._exit(0)  # a normal exit would wait for every handler thread
