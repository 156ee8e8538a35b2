"""A network between one client and a loopback port, which can go silent without closing anything."""

import math
import socket
import threading
from contextlib import ExitStack, suppress


class Relay:
    """It passes on so many more `bytes_to_send`, and answers while `answers` holds. The rest is lost."""

    def __init__(self, target_port):
        self.bytes_to_send, self.answers = math.inf, True
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._ends = [self._listener]
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with ExitStack() as ends:
            for end in self._ends:
                with suppress(OSError):
                    ends.enter_context(end).shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                self._ends += [client, server]
                for way in ((client, server, self._sent), (server, client, self._answered)):
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    def _carry(self, source, sink, passed):
        with suppress(OSError):
            while data := source.recv(65_536):
                sink.sendall(passed(data))
        if passed == self._answered:  # the server's hanging up gets through; the client's never does
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def _sent(self, data):
        count = min(len(data), self.bytes_to_send)
        self.bytes_to_send -= count
        return data[:count]

    def _answered(self, data):
        return data if self.answers else b""
