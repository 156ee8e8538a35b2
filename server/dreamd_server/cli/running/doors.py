"""A run's doors: a loopback socket for each upstream, which the run keeps for its whole life.

While no holder serves a door, new connections wait in its backlog, so a restart fails only the calls in flight.
"""

import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dreamd_server.cli.running import variables
from dreamd_server.cli.running.channel import Counts, Hello, receive
from dreamd_server.cli.running.command import in_background
from dreamd_server.cli.running.folder import Folder, passing_folder, users_folder
from dreamd_server.cli.running.joining import join
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import Door

_BACKLOG = 1024
_RETRY_SECONDS = 1
_LAST_COUNTS_SECONDS = 2


@dataclass
class _Lent:
    hello: Hello
    listening: socket.socket
    channel: socket.socket | None = None
    watcher: threading.Thread | None = None
    counts: list[Counts] = field(default_factory=list)  # the latest from each holder


class Doors:
    def __init__(self, scratch: Path, labels: dict[str, str]) -> None:
        self.scratch = scratch  # a private folder that lasts as long as the run
        self.why_apart = ""  # the reason that this run has a holder of its own, if it has
        self._labels = labels
        self._doors: dict[tuple[str, str], _Lent] = {}
        self._environment: variables.Variables | None = None
        self._lock = threading.RLock()
        self._is_closing = threading.Event()

    def url(self, provider: Provider, upstream: str) -> str:
        """The base URL that stands for this one. Raises CannotStart."""
        upstream = upstream.rstrip("/")
        upstreams = (upstream, "") if provider is Provider.OPENAI else ("", upstream)
        try:
            Door(*upstreams)
        except CannotStart:
            raise CannotStart("its base URL is not a plain http:// or https:// one") from None
        return self._url(upstreams) + ("/v1" if provider is Provider.OPENAI else "")

    def recall_url(self) -> str:
        return self._url(("", "")) + "/mcp"

    def _url(self, upstreams: tuple[str, str]) -> str:
        with self._lock:
            if upstreams not in self._doors:
                listening = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
                # A child that outlives this run keeps the URL, while its port may go to a run with another upstream.
                prefix = f"/{secrets.token_hex(8)}"
                door = _Lent(Hello(None, *upstreams, self._labels, prefix), listening)
                if self._environment is not None:
                    self._lend(door)
                self._doors[upstreams] = door
            door = self._doors[upstreams]
            return f"http://127.0.0.1:{door.listening.getsockname()[1]}{door.hello.prefix}"

    def open(self, environment: variables.Variables) -> None:
        """Has the doors served, and from now on each new one at once. Raises CannotStart."""
        with self._lock:
            self._environment = environment
            for door in self._doors.values():
                self._lend(door)

    def _lend(self, door: _Lent) -> None:
        door.channel = self._join(door)
        door.watcher = in_background(partial(self._watch, door))

    def _join(self, door: _Lent) -> socket.socket:
        """If the user's store is not to be had, one in memory does nearly as well: the agent holds the history."""
        assert self._environment is not None
        environment = self._environment
        door.hello.settings = variables.digests(environment)

        def through(folder: Folder) -> socket.socket:
            return join(folder, environment, door.hello, [door.listening.fileno()])

        with self._lock:
            why_apart = self.why_apart
            if not why_apart:
                try:
                    return through(users_folder())
                except CannotStart as error:
                    why_apart = str(error)
            channel = through(passing_folder(self.scratch))
            self.why_apart = why_apart
            return channel

    def _watch(self, door: _Lent) -> None:
        while door.channel:
            door.counts.append(Counts())
            with door.channel, suppress(OSError):
                while isinstance(counts := receive(door.channel)[0], Counts):
                    door.counts[-1] = counts
            door.channel = None
            while not (door.channel or self._is_closing.is_set()):
                try:
                    door.channel = self._join(door)
                except CannotStart:
                    self._is_closing.wait(_RETRY_SECONDS)

    def close(self) -> Counts:
        """Returns what went through all doors."""
        self._is_closing.set()
        doors = list(self._doors.values())
        for door in doors:
            if (channel := door.channel) and door.watcher:
                with suppress(OSError):
                    channel.shutdown(socket.SHUT_WR)
                door.watcher.join(_LAST_COUNTS_SECONDS)
        return sum((counts for door in doors for counts in door.counts), Counts())
