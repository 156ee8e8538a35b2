"""What to send to the model, and how a context is rebuilt from its difference to an earlier one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from ._messages import decode, decode_all
from ._values import KINDS, Kind, Usage, usage_of
from .v1 import memory_pb2 as pb

T = TypeVar("T")


def _taken(slot: list[T]) -> T | None:
    try:
        return slot.pop()
    except IndexError:
        return None


class Parsed:
    """A context's messages, parsed once, never changed and never handed out.

    Every dict and list in them is a row of one flat table, parents first. So a deep copy is a single loop
    without recursion or type checks, and it shares the strings, which are nearly all of the bytes.
    """

    __slots__ = ("_containers", "_foreseen", "_spares", "cursor", "facts")

    def __init__(self) -> None:
        self.cursor = ""
        self.facts: list[tuple[int, int, int, int]] = []  # of each message: sequence, kind, tokens, end of its rows
        self._containers: list[tuple[int, Any, Any]] = []  # the parent's row (from 1), the key there, the container
        # Each holds one item at most, which one thread can take.
        self._foreseen: list[tuple[list[str], Parsed]] = []
        self._spares: list[list[Any]] = []

    def foresee(self, messages: Sequence[pb.Message]) -> None:
        """While the sidecar stores them, parses and copies the likeliest answer: this context and these messages."""
        likely = self.extended(len(self.facts), messages)
        likely._spares.append(likely.copy())
        self._foreseen[:] = [([message.json for message in messages], likely)]

    def followed_by(self, difference: pb.Context) -> "Parsed":
        reused, messages = difference.reused, difference.messages
        texts, new = _taken(self._foreseen) or (None, None)
        if new and reused == len(self.facts) and texts == [message.json for message in messages]:
            guessed = zip(messages, new.facts[reused:], strict=True)
            new.facts[reused:] = [(m.sequence, m.kind, m.tokens, facts[3]) for m, facts in guessed]
        else:
            new = self.extended(reused, messages)
        new.cursor = difference.cursor
        return new

    def extended(self, reused: int, messages: Sequence[pb.Message]) -> "Parsed":
        new = Parsed()
        facts = new.facts = self.facts[:reused]
        rows = new._containers = self._containers[: facts[-1][3] if facts else 0]
        for message in messages:
            visited = len(rows)
            rows.append((0, len(facts), decode(message)))
            while visited < len(rows):
                container = rows[visited][2]
                visited += 1
                for key, child in container.items() if type(container) is dict else enumerate(container):
                    if type(child) is dict or type(child) is list:
                        rows.append((visited, key, child))
            facts.append((message.sequence, message.kind, message.tokens, visited))
        return new

    def copy(self) -> list[Any]:
        if spare := _taken(self._spares):
            return spare
        messages: list[Any] = [None] * len(self.facts)
        copies = [messages]
        for parent, key, container in self._containers:
            copies[parent][key] = copy = container.copy()
            copies.append(copy)
        return messages


class Unparsed:
    """A session object's first context, or none yet.

    A stateless handler asks for no second one, so this is parsed straight into the caller's objects, and again only
    when another context builds on it.
    """

    def __init__(self, whole: pb.Context) -> None:
        self.cursor = whole.cursor
        self._whole = whole

    @cached_property
    def facts(self) -> list[tuple[int, int, int]]:
        return [(message.sequence, message.kind, message.tokens) for message in self._whole.messages]

    def foresee(self, messages: Sequence[pb.Message]) -> None:
        if self.cursor:
            self._parsed.foresee(messages)

    def followed_by(self, difference: pb.Context) -> "Parsed | Unparsed":
        return self._parsed.followed_by(difference) if self.cursor else Unparsed(difference)

    def copy(self) -> list[Any]:
        return decode_all(self._whole.messages)

    @cached_property
    def _parsed(self) -> Parsed:
        return Parsed().extended(0, self._whole.messages)


class Context:
    """What to send to the model. Its objects are its own: edit them freely, and no other context changes."""

    def __init__(self, parsed: Parsed | Unparsed, difference: pb.Context) -> None:
        self._parsed = parsed
        self._difference = difference
        # Lists of Any, so that type checkers let them into any SDK.
        self._messages: list[Any] | None = None
        self._system: list[Any] | None = None

    @property
    def messages(self) -> list[Any]:
        """Ready for `messages=`, or for `input=` with Responses."""
        if self._messages is None:
            self._messages = self._parsed.copy()
        return self._messages

    @property
    def system(self) -> list[Any]:
        """Anthropic's text blocks, ready for `system=`. Empty in the other formats."""
        if self._system is None:
            self._system = []
            for message in self._difference.system:
                content = decode(message)["content"]
                self._system += [{"type": "text", "text": content}] if isinstance(content, str) else content
        return self._system

    @property
    def sequences(self) -> list[int]:
        """Each message's place in the log; 0 for fillers and for a memory message of its own."""
        return [facts[0] for facts in self._parsed.facts]

    @property
    def system_sequences(self) -> list[int]:
        """The places in the log of the messages that make up `system`."""
        return [message.sequence for message in self._difference.system]

    @property
    def kinds(self) -> list[Kind]:
        """How each message relates to the log."""
        return [KINDS.word_of[facts[1]] for facts in self._parsed.facts]

    @property
    def tokens(self) -> list[int]:
        """Each message's size."""
        return [facts[2] for facts in self._parsed.facts]

    @property
    def usage(self) -> Usage:
        return usage_of(self._difference.usage)

    @property
    def last_sequence(self) -> int:
        """The end of the log that this context reflects."""
        return self._difference.last_sequence

    @property
    def cursor(self) -> str:
        """Names this context, for `rewind(cursor=...)`."""
        return self._parsed.cursor

    def __repr__(self) -> str:
        return f"<Context of {len(self._parsed.facts)} messages, {self._difference.usage.context_tokens} tokens>"
