"""The messages of a context as they are put together, in an order that the provider takes."""

from bisect import bisect_left

from msgspec.structs import replace

from dreamd_server.core.cursors import chained
from dreamd_server.core.incoming import Count
from dreamd_server.core.layout import markers, serving
from dreamd_server.core.layout.markers import Kept, Marked
from dreamd_server.core.layout.serving import Kind, Served
from dreamd_server.formats import Dialect, Placing, Role, cache_markers, dump, parse

OPENER = "[The conversation begins.]"
SEPARATOR = "[The settings change again.]"


class MessageList:
    """`system` and `messages` have only the cache markers that are kept.

    The digests are of the messages with all of their markers, since thinking stays valid when one is taken off.
    """

    def __init__(self, dialect: Dialect, count: Count, has_summary: bool = False) -> None:
        self.system: list[Served] = []
        self.messages: list[Served] = []
        self.tokens = 0
        self.digests = [b""]  # of the system messages with the first N of `messages`
        self._dialect, self._count, self._has_summary = dialect, count, has_summary
        self._turn: Role | None = None  # of the last message that is no system message
        self._waiting: list[Served] = []  # state that can be sent only after the user's next turn
        self._laid: list[Served] = []  # `system` and then `messages`, with all of their markers
        self._marked: dict[bool, list[Marked]] = {True: [], False: []}  # by whether the message is a leading pin
        self._kept: Kept = {}

    @property
    def needs_opener(self) -> bool:
        """Whether a reply would get a filler ahead of it."""
        return self._dialect.takes_system_apart and not (self._turn or self._has_summary)

    def add_to_system(self, served: Served) -> None:
        """It goes ahead of all `messages`, so their digests change with it."""
        later = self._pop_all()
        self.system.append(served)
        self.digests[0] = chained(self.digests[0], served.sequence, served.json)
        self._note(served)
        for message in later:
            self._push(message)

    def add_first(self, served: Served) -> None:
        for message in (served, *self._pop_all()):
            self._push(message)

    def add(self, served: Served) -> None:
        if self._dialect.takes_system_apart:
            self._add_in_turn(served)
            return
        if self.messages and self._placing(served) is Placing.APART is self._placing(self._laid[-1]):
            self._push(serving.filler(Role.SYSTEM, SEPARATOR, self._dialect, self._count))
        self._push(served)

    def merge(self, served: Served) -> None:
        """Adds it to the last message if they have one role, so that roles alternate."""
        last = self._laid[-1] if self.messages else None
        is_alike = last and last.role is served.role and self._placing(last) is Placing.AS_TEXT is self._placing(served)
        if last and is_alike and (both := self._dialect.merged(parse(last.json), parse(served.json))):
            kind = Kind.MEMORY if Kind.MEMORY in (last.kind, served.kind) else last.kind
            sequence, tokens = last.sequence or served.sequence, self._pop().tokens + served.tokens
            served = replace(served, json=dump(both), sequence=sequence, tokens=tokens, kind=kind, leads=last.leads)
        self.add(served)

    def unchanged_since(self, length: int) -> int:
        """How many of `messages` have the markers that they had when there were so many."""
        if not self._kept:
            return length
        end, history = len(self.system) + length, self._marked[False]
        upto = bisect_left(history, end, key=lambda each: each.position)
        then = markers.kept(self._marked[True], history[max(upto - cache_markers.MOST, 0) : upto])
        changed = (at for at in {*then, *self._kept} if at >= len(self.system) and then.get(at) != self._kept.get(at))
        return min([end, *changed]) - len(self.system)

    def _placing(self, served: Served) -> Placing:
        return self._dialect.placing(parse(served.json)) if served.role is Role.SYSTEM else Placing.AS_TEXT

    def _add_in_turn(self, served: Served) -> None:
        """The user speaks first, and system messages stand between the user and the model."""
        if served.role is Role.ASSISTANT:
            if self.needs_opener:
                self._add_in_turn(serving.filler(Role.USER, OPENER, self._dialect, self._count))
            self._push(served)
        elif served.role is not Role.SYSTEM:
            self._add_from_the_user(served)
        elif (placing := self._placing(served)) is Placing.ANYWHERE or self._turn in (Role.USER, Role.TOOL):
            self._push(served)
        elif placing is Placing.AFTER_THE_USER:
            self._waiting.append(served)
        else:
            self._add_from_the_user(serving.from_the_user(served, self._dialect))

    def _add_from_the_user(self, served: Served) -> None:
        """The system messages that it follows are then not ahead of the model. State moves behind it."""
        systems, states = [], []
        while self.messages and self.messages[-1].role is Role.SYSTEM:
            systems.append(self._pop())
        for system in reversed(systems):
            if (placing := self._placing(system)) is Placing.AFTER_THE_USER:
                states.append(system)
            else:
                self._push(system if placing is Placing.ANYWHERE else serving.from_the_user(system, self._dialect))
        for message in (served, *states, *self._waiting):
            self._push(message)
        self._waiting = []

    def _push(self, served: Served) -> None:
        self.messages.append(served)
        self.digests.append(chained(self.digests[-1], served.sequence, served.json))
        if served.role is not Role.SYSTEM:
            self._turn = served.role
        self._note(served)

    def _note(self, served: Served) -> None:
        self.tokens += served.tokens
        self._laid.append(served)
        if found := markers.marked(position := len(self._laid) - 1, served.json):
            self._marked[served.leads] += found
            self._kept[position] = {each.number: each.marker for each in found}
            self._choose_markers()

    def _pop(self) -> Served:
        self.digests.pop()
        self.messages.pop()
        served = self._laid.pop()
        self.tokens -= served.tokens
        position, marked = len(self._laid), self._marked[served.leads]
        if marked and marked[-1].position == position:
            del marked[bisect_left(marked, position, key=lambda each: each.position) :]
            self._kept.pop(position, None)
            self._choose_markers()
        return served

    def _pop_all(self) -> list[Served]:
        return [self._pop() for _ in range(len(self.messages))][::-1]

    def _choose_markers(self) -> None:
        before, self._kept = self._kept, markers.kept(self._marked[True], self._marked[False])
        for position in {*before, *self._kept}:
            if before.get(position) != (kept := self._kept.get(position, {})):
                laid, at = self._laid[position], position - len(self.system)
                (self.system if at < 0 else self.messages)[at] = replace(laid, json=markers.with_only(laid.json, kept))
