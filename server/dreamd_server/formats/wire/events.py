"""Server-sent events. The parsers in HTTP libraries pull from a response of their own; this one is handed bytes."""

from collections.abc import Iterator


class EventParser:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._ended_in_return = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each event that this chunk completes. Every provider repeats an event's name in its data."""
        lines = chunk.removeprefix(b"\n") if self._ended_in_return else chunk
        if chunk:
            self._ended_in_return = chunk.endswith(b"\r")
        for part in lines.splitlines(keepends=True):
            self._line += part
            if not part.endswith((b"\n", b"\r")):
                return
            line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                data, self._data = b"\n".join(self._data), []
                yield data
