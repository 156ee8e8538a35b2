"""What to send to the model, and how a context is rebuilt from its difference to an earlier one."""

import json
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

from ._messages import decode
from ._values import KINDS, Call, ContextEntry, Kind, Usage, value_of
from .v1 import memory_pb2 as pb


class Parsed:
    """A context's messages, parsed once, never changed and never handed out.

    Every dict and list in them is a row of one flat table, parents first. So a deep copy is a single loop
    without recursion or type checks, and it shares the strings, which are nearly all of the bytes.
    """

    def __init__(self, messages: Sequence[pb.Message], base: "Parsed | None" = None, reused: int = 0) -> None:
        # Of each message: its sequence, kind and tokens, and the end of its rows.
        self.facts: list[tuple[int, int, int, int]] = base.facts[:reused] if base else []
        # Of each container: its parent's row (from 1), its key there, and itself.
        self._rows: list[tuple[int, Any, Any]] = base._rows[: self.facts[-1][3]] if base and self.facts else []
        facts, rows = self.facts, self._rows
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

    def copy_of(self, index: int) -> Any:
        """One message alone."""
        return deepcopy(self._rows[self.facts[index - 1][3] if index else 0][2])

    def copy(self) -> list[Any]:
        messages: list[Any] = [None] * len(self.facts)
        copies = [messages]
        for parent, key, container in self._rows:
            copies[parent][key] = copy = container.copy()
            copies.append(copy)
        return messages


class Context:
    """What to send to the model. Its objects are its own: edit them freely, and no other context changes."""

    def __init__(self, difference: pb.Context, base: "Context | None" = None) -> None:
        self._difference = difference
        self._foreseen: tuple[list[str], Parsed, list[Any]] | None = None
        if not (base and (reused := difference.reused)):
            return
        texts, parsed, copy = vars(base).pop("_foreseen", None) or (None, None, [])  # one thread alone gets it
        if parsed and reused == len(base._parsed.facts) and texts == [m.json for m in difference.messages]:
            guessed = zip(difference.messages, parsed.facts[reused:], strict=True)
            parsed.facts[reused:] = [(m.sequence, m.kind, m.tokens, facts[3]) for m, facts in guessed]
            self._parsed, self.messages = parsed, copy
        else:
            self._parsed = Parsed(difference.messages, base._parsed, reused)

    def _foresee(self, messages: Sequence[pb.Message]) -> None:
        """While the sidecar stores them, parses and copies the likeliest answer: this context and these messages."""
        parsed = Parsed(messages, self._parsed, len(self._parsed.facts))
        self._foreseen = [message.json for message in messages], parsed, parsed.copy()

    @cached_property
    def _parsed(self) -> Parsed:
        return Parsed(self._difference.messages)

    # These two are lists of Any, so that type checkers let them into any SDK.
    @cached_property
    def messages(self) -> list[Any]:
        """Ready for `messages=`, or for `input=` with Responses."""
        if "_parsed" not in vars(self) and all(texts := [message.json for message in self._difference.messages]):
            return list(json.loads(f"[{','.join(texts)}]"))  # a stateless handler never needs the table
        return self._parsed.copy()

    @cached_property
    def system(self) -> list[Any]:
        """Anthropic's text blocks, ready for `system=`. Empty in the other formats."""
        blocks: list[Any] = []
        for message in self._difference.system:
            content = decode(message)["content"]
            blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
        return blocks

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
        return value_of(Usage, self._difference.usage)

    @property
    def last_sequence(self) -> int:
        """The end of the log that this context reflects."""
        return self._difference.last_sequence

    @property
    def cursor(self) -> str:
        """Names this context, for `rewind(cursor=...)`."""
        return self._difference.cursor

    def __repr__(self) -> str:
        return f"<Context of {len(self._parsed.facts)} messages, {self._difference.usage.context_tokens} tokens>"


class PastContext(Context):
    """The context of an earlier call, built again. Its cursor is empty."""

    def __init__(self, response: pb.GetCallResponse) -> None:
        super().__init__(response.context)
        self.call = value_of(Call, response.call)
        self.is_exact = response.is_exact  # it is what was served; False once its memory has been built again

    @property
    def entries(self) -> list[ContextEntry]:
        """The messages behind `system`, and then `messages`, each with what dreamd knows of it."""
        return [value_of(ContextEntry, message) for message in (*self._difference.system, *self._difference.messages)]
