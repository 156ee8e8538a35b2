"""A context as the page shows it: in parts, with a position for each message."""

from collections.abc import Iterator
from typing import NamedTuple

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.inspector.questions import Question
from dreamd_server.inspector.sidecar import Sidecar

_PARTS = {pb.KIND_CARRIED: "carried", pb.KIND_MEMORY: "memory"}


class Shown(NamedTuple):
    messages: list[pb.Message]  # Anthropic's system messages first
    usage: pb.Usage
    call: pb.Call | None  # None for the context as it is now
    is_exact: bool

    def parts(self) -> Iterator[str]:
        """That of each message. The usage says how far the pins reach."""
        pinned = self.usage.pinned_tokens - self.usage.carried_tokens
        for message in self.messages:
            part = _PARTS.get(message.kind, "pinned" if message.sequence and message.tokens <= pinned else "recent")
            pinned = pinned - message.tokens if part == "pinned" else 0 if part == "recent" else pinned
            yield part


def shown(sidecar: Sidecar, asked: Question) -> Shown:
    if asked.call:
        past = sidecar.read("GetCall", session_id=asked.session, number=asked.call)
        context, call, is_exact = past.context, past.call, past.is_exact
    else:
        context, call, is_exact = sidecar.read("GetContext", session_id=asked.session).context, None, True
    return Shown([*context.system, *context.messages], context.usage, call, is_exact)
