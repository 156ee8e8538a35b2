"""The messages of a context as they are put together, in an order that the provider takes."""

from msgspec.structs import replace

from dreamd_server.core import serving
from dreamd_server.core.cursors import chained
from dreamd_server.core.incoming import Count
from dreamd_server.core.serving import Kind, Served
from dreamd_server.formats import Dialect, Role, dump, parse

OPENER = "[The conversation begins.]"


class Request:
    def __init__(self, dialect: Dialect, count: Count) -> None:
        self.system: list[Served] = []
        self.messages: list[Served] = []
        self.tokens = 0
        self.digests = [b""]  # of the system messages with the first N of `messages`
        self._dialect, self._count = dialect, count

    def add_to_system(self, served: Served) -> None:
        """It goes ahead of all `messages`, so their digests change with it."""
        later = [self._pop() for _ in range(len(self.messages))]
        self.system.append(served)
        self.digests[0] = chained(self.digests[0], served.sequence, served.json)
        self.tokens += served.tokens
        for message in reversed(later):
            self._push(message)

    def add(self, served: Served) -> None:
        self._push(self._made_room_for(served) if self._dialect.takes_system_apart else served)

    def merge(self, served: Served) -> None:
        """Adds it to the last message if they have one role, so that roles alternate."""
        last = self.messages[-1] if self.messages else None
        if last and last.role is served.role and (both := self._dialect.merged(parse(last.json), parse(served.json))):
            kind = Kind.MEMORY if Kind.MEMORY in (last.kind, served.kind) else last.kind
            sequence, tokens = last.sequence or served.sequence, self._pop().tokens + served.tokens
            served = replace(served, json=dump(both), sequence=sequence, tokens=tokens, kind=kind)
        self.add(served)

    def _made_room_for(self, served: Served) -> Served:
        """The user speaks first, and a system message can stand only between the user and the model."""
        if not self.messages and served.role is Role.ASSISTANT:
            self._push(serving.user_filler(OPENER, self._dialect, self._count))
        if self.messages and self.messages[-1].role is Role.SYSTEM and served.role is not Role.ASSISTANT:
            self._push(serving.from_the_user(self._pop()))
        if served.role is Role.SYSTEM and (not self.messages or self.messages[-1].role is Role.ASSISTANT):
            return serving.from_the_user(served)
        return served

    def _push(self, served: Served) -> None:
        self.messages.append(served)
        self.digests.append(chained(self.digests[-1], served.sequence, served.json))
        self.tokens += served.tokens

    def _pop(self) -> Served:
        self.digests.pop()
        self.tokens -= self.messages[-1].tokens
        return self.messages.pop()
