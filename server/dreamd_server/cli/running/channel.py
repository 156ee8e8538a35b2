"""What a run and the holder say to each other. Each door has a connection of its own, and ends with it."""

import socket
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

_LENGTH_BYTES = 4


class Hello(Struct, tag=True):
    """Comes with the door's listening socket. Without one, it only keeps the holder alive."""

    settings: dict[str, str] | None = None  # digests by name, which must be the holder's; None takes any
    openai_upstream: str = ""
    anthropic_upstream: str = ""
    labels: dict[str, str] = {}
    prefix: str = ""


class Refused(Struct, tag=True):
    reason: str


class Counts(Struct, tag=True):
    """Of one door, since its Hello. The first says that the door is open."""

    calls: int = 0
    compacted: int = 0
    fell_back: int = 0
    tokens_left_out: int = 0
    outgrown: bool = False  # a conversation may no longer fit its model without dreamd
    lacks_vocabulary: bool = False

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.calls + other.calls,
            self.compacted + other.compacted,
            self.fell_back + other.fell_back,
            self.tokens_left_out + other.tokens_left_out,
            self.outgrown or other.outgrown,
            self.lacks_vocabulary or other.lacks_vocabulary,
        )


Message = Hello | Refused | Counts


def _framed(message: Message) -> bytes:
    data = msgspec.json.encode(message)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def send(channel: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    data = _framed(message)
    sent = socket.send_fds(channel, [data], descriptors) if descriptors else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def offer(channel: socket.socket, counts: Counts) -> None:
    """Never waits. A run that is stopped may miss some counts, but each supersedes those before."""
    with suppress(OSError):
        channel.send(_framed(counts), socket.MSG_DONTWAIT)


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    """Raises OSError once the other side has gone."""
    length, descriptors, _, _ = socket.recv_fds(channel, _LENGTH_BYTES, 1)
    data, size = b"", int.from_bytes(length)
    while len(data) < size and (more := channel.recv(size - len(data))):
        data += more
    try:
        return msgspec.json.decode(data, type=Message), descriptors
    except msgspec.DecodeError:
        raise ConnectionResetError from None
