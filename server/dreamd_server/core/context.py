"""The context that a view gives: pins, memory, bridge and raw tail. It follows the log at a cost of one round."""

from collections.abc import Iterable
from itertools import groupby

from dreamd_server.core import serving
from dreamd_server.core.cursors import Cursor, chained
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import MESSAGE_TOKENS, Count
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Memory, memory_text
from dreamd_server.core.policy import MemoryRole, Policy
from dreamd_server.core.rounds import Round
from dreamd_server.core.serving import Kind, Served
from dreamd_server.core.view import View, bridged
from dreamd_server.formats import Role, dump, parse

_OPENER = "[The conversation begins.]"


class Context:
    def __init__(self, log: Log, view: View, policy: Policy, count: Count) -> None:
        self.log, self.view, self.policy, self.count = log, view, policy, count
        self.system: list[Served] = []
        self.messages: list[Served] = []
        self.tokens = 0
        self.memory = ""
        self.memory_tokens = 0
        self._dialect = log.dialect
        self._digests = [b""]  # of the system messages with the first N of `messages`
        self._leading_pins = 0
        self._newest_round = (0, 0, 0)  # its first sequence, and the messages and tokens before it
        self._lay_head()
        self.catch_up()

    def of(self, view: View) -> "Context":
        return self if view == self.view else Context(self.log, view, self.policy, self.count)

    @property
    def fits(self) -> bool:
        return self.tokens <= self.policy.max_context_tokens

    @property
    def history(self) -> list[Served]:
        """The bridge and the tail."""
        return [s for s in self.messages[self._leading_pins :] if s.sequence or s.kind is not Kind.MEMORY]

    @property
    def digest(self) -> bytes:
        return self._digests[-1]

    def cursor(self, epoch: int) -> Cursor:
        pins = self._leading_pins
        return Cursor(epoch, self.log.last_sequence, len(self.messages), self.digest, pins, self._digests[pins])

    def reused(self, cursor: Cursor) -> int:
        """How many leading messages of that context still stand."""
        for length, digest in ((cursor.messages, cursor.digest), (cursor.pins, cursor.pins_digest)):
            if 0 <= length < len(self._digests) and self._digests[length] == digest:
                return length
        return 0

    def catch_up(self) -> None:
        """Takes in what the log has gained. The newest round is laid again, since what follows can close it."""
        sequence, length, self.tokens = self._newest_round
        del self.messages[length:], self._digests[length + 1 :]
        newest = self.log.end.round
        for start, entries in groupby(self.log.entries(sequence, self.log.last_sequence), lambda e: e.place.round):
            round = [entry for entry in entries if not entry.pin or entry.sequence > self.view.pins_through]
            self._newest_round = (max(start, sequence), len(self.messages), self.tokens)
            self._lay_round(round, is_closed=start != newest)

    def _add(self, messages: Iterable[Served | None]) -> None:
        for served in filter(None, messages):
            self.messages.append(served)
            self._digests.append(chained(self._digests[-1], served.sequence, served.json))
            self.tokens += served.tokens

    def _add_to_system(self, served: Served) -> None:
        self.system.append(served)
        self._digests[0] = chained(self._digests[0], served.sequence, served.json)
        self.tokens += served.tokens

    def _lay_head(self) -> None:
        log, view, dialect = self.log, self.view, self._dialect
        pins = [log[sequence] for sequence in view.pins]
        apart = [pin for pin in pins if pin.facts.role is Role.SYSTEM and dialect.takes_system_apart]
        served = {pin.sequence: self._serve(pin, pin.facts.bound_thinking_tokens > 0) for pin in pins}
        self.pinned_tokens = sum(pin.tokens for pin in served.values() if pin)
        self._write_memory()

        role = self.policy.memory_role or (MemoryRole.USER if dialect.takes_system_apart else MemoryRole.SYSTEM)
        memory = self._memory_message("system" if role == MemoryRole.SYSTEM else "user")
        for system in filter(None, (served.pop(pin.sequence) for pin in apart)):
            self._add_to_system(system)
        if memory and role == MemoryRole.SYSTEM and dialect.takes_system_apart:
            self._add_to_system(memory)
            memory = None
        for sequence, message in served.items():
            self._let_the_user_speak_first(log[sequence])
            self._add([message])
        self._leading_pins = len(self.messages)

        start = view.start
        asks = [serving.as_ask(log[sequence], dialect, self.count) for sequence in bridged(view, log)]
        if memory and role == MemoryRole.MERGED:
            first = log[start] if start <= log.last_sequence else None
            if first and first.facts.role is Role.USER and not first.pin:
                asks.append(self._serve(first))
                start += 1
            self._add([self._merged(memory, list(filter(None, asks)))])
        else:
            self._add([memory, *asks])
        self._newest_round = (start, len(self.messages), self.tokens)

    def _write_memory(self) -> None:
        view, left_out = self.view, self.view.left_out
        if not (view.checkpoint.number or left_out):
            return
        notice = (
            f"Messages #{left_out[0]} to #{left_out[-1]} are left out to fit the context, and not summarised here. "
            "They can still be searched, and read by number."
            if left_out
            else ""
        )
        limit = self.policy.memory_limit(view.checkpoint.covered_tokens, self.pinned_tokens)
        if view.memory_limit is not None:
            limit = min(limit, view.memory_limit)
        memory = self.log.archive.memory(view.checkpoint.number) if view.checkpoint.number else Memory()
        self.memory, tokens = memory_text(memory, limit - MESSAGE_TOKENS, self.count, notice)
        self.memory_tokens = tokens + MESSAGE_TOKENS

    def _memory_message(self, role: str) -> Served | None:
        if not self.memory:
            return None
        return Served(dump(self._dialect.text_message(role, self.memory)), 0, self.memory_tokens, Kind.MEMORY)

    def _merged(self, memory: Served, asks: list[Served]) -> Served:
        """The whole bridge goes in too, since two user messages in a row would break alternation."""
        if not asks:
            return memory
        message = self._dialect.merged(self.memory, [parse(ask.json) for ask in asks])
        return Served(dump(message), asks[0].sequence, memory.tokens + sum(ask.tokens for ask in asks), Kind.MEMORY)

    def _let_the_user_speak_first(self, entry: Entry) -> None:
        if not self.messages and self._dialect.takes_system_apart and entry.facts.role is not Role.USER:
            opener = dump(self._dialect.text_message("user", _OPENER))
            self._add([Served(opener, 0, MESSAGE_TOKENS + self.count(_OPENER), Kind.FILLER)])

    def _serve(self, entry: Entry, thinking_is_stale: bool = False, spans: Iterable[str] = ()) -> Served | None:
        return serving.serve(entry, self.view, self._dialect, self.count, thinking_is_stale, set(spans))

    def _lay_round(self, entries: list[Entry], is_closed: bool) -> None:
        dialect = self._dialect
        round = Round(dialect)
        abandoned_spans = _open_spans(entries) if is_closed else ()
        asides: list[Entry] = []  # pins and late results wait, so as not to part a call from its result
        reasoning: list[Entry] = []  # waits for the item that it belongs to
        for entry in entries:
            facts = entry.facts
            if entry.pin or (round.open_calls and facts.outputs and all(output.is_late for output in facts.outputs)):
                asides.append(entry)
            elif facts.is_reasoning:
                reasoning.append(entry)
            else:
                self._let_the_user_speak_first(entry)
                self._add(serving.fillers(round.add(facts), dialect, self.count))
                if facts.role is Role.ASSISTANT:
                    self._add(map(serving.verbatim, reasoning))
                reasoning = []
                is_stale = facts.bound_thinking_tokens > 0 and entry.basis != self.digest
                self._add([self._serve(entry, is_stale, abandoned_spans)])
        if is_closed:
            self._add(serving.fillers(round.open_calls, dialect, self.count))
        if is_closed or not round.open_calls:
            self._add(map(self._aside, asides))

    def _aside(self, entry: Entry) -> Served | None:
        served = self._serve(entry, entry.facts.bound_thinking_tokens > 0)
        if served and entry.facts.role is Role.SYSTEM and self._dialect.takes_system_apart:
            # Not every model takes a system message among the others.
            return Served(dump(parse(served.json) | {"role": "user"}), served.sequence, served.tokens)
        return served


def _open_spans(entries: list[Entry]) -> set[str]:
    opened = {span for entry in entries for span in entry.facts.opens_spans}
    return opened and opened.difference(*(entry.facts.closes_spans for entry in entries))
