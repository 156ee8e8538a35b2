"""The context that a view gives: pins, what is carried, memory, bridge, tool loads and raw tail.

It follows the log a message at a time.
"""

from dreamd_server.core import serving, tool_loads
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import MESSAGE_TOKENS, Count
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import frame_tokens
from dreamd_server.core.policy import MemoryRole, Policy
from dreamd_server.core.recollection import Recollection
from dreamd_server.core.request import Request
from dreamd_server.core.room import Room
from dreamd_server.core.round_layout import RoundLayout
from dreamd_server.core.serving import Kind, Served
from dreamd_server.core.view import View, bridged
from dreamd_server.formats import Role, dump

_NOTICE = (
    "Messages #{} to #{} are left out to fit the context, and not summarised here. "
    "They can still be searched, and read by number."
)
_HANDLE = "This record ends at {}. Keep that handle in any summary of this conversation."
_RECALL = " With it, dreamd's recall tool searches and reads these messages."


class Context:
    def __init__(
        self, log: Log, view: View, policy: Policy, room: Room, count: Count, recollection: Recollection | None = None
    ) -> None:
        recollection = recollection or Recollection(log, count)
        self.log, self.view, self.policy, self.count = log, view, policy, count
        self.room = room  # no layout depends on it, so it may change
        self._request = Request(log.dialect, count)
        self.system, self.messages = self._request.system, self._request.messages
        self.history: list[Served] = []  # all that follows the memory, before any merging
        self._is_merging = policy.memory_role == MemoryRole.MERGED  # up to the first message of the tail
        self._round = RoundLayout(0, view, log, count)
        self._laid_through = view.start - 1

        self.pinned_tokens = self._lay_pins()
        self._leading_pins = len(self.messages)
        self.carried_tokens = self._lay_carried(recollection)
        self.pinned_tokens += self.carried_tokens
        self.memory, self.memory_tokens = self._memory_text(recollection)
        self._lay_memory()
        self.tool_load_tokens = 0
        self._lay_ahead_of_tail()
        self._lay_tail(self._unlaid())

    def of(self, view: View, recollection: Recollection) -> "Context":
        return self if view == self.view else Context(self.log, view, self.policy, self.room, self.count, recollection)

    def caught_up(self) -> "Context":
        """With what the log has gained."""
        entries = self._unlaid()
        if any(entry.facts.abandons_spans for entry in entries):  # which changes a message that is already laid
            return Context(self.log, self.view, self.policy, self.room, self.count)
        self._lay_tail(entries)
        return self

    @property
    def tokens(self) -> int:
        return self._request.tokens

    @property
    def fits(self) -> bool:
        return self._request.tokens <= self.room.tokens

    @property
    def digest(self) -> bytes:
        return self._request.digests[-1]

    def cursor(self, epoch: int) -> Cursor:
        pins, digests = self._leading_pins, self._request.digests
        return Cursor(epoch, self.log.last_sequence, len(self.messages), self.digest, pins, digests[pins], self.tokens)

    def reused(self, cursor: Cursor) -> int:
        """How many leading messages of that context still stand."""
        digests = self._request.digests
        for length, digest in ((cursor.messages, cursor.digest), (cursor.pins, cursor.pins_digest)):
            if 0 <= length < len(digests) and digests[length] == digest:
                return length
        return 0

    def cost_of_leaving_out(self) -> int:
        """The tokens that it would take to say that messages are left out."""
        if self.view.left_out:
            return 0
        frame = 0 if self.memory else MESSAGE_TOKENS + frame_tokens((), self.count)
        return frame + self.count(_NOTICE.format(self.view.start, self.log.last_sequence))

    def _add(self, served: Served) -> None:
        if self._is_merging:
            self._request.merge(served)
        else:
            self._request.add(served)

    def _add_to_head(self, served: Served) -> None:
        if served.role is Role.SYSTEM and self.log.dialect.takes_system_apart:
            self._request.add_to_system(served)
        else:
            self._add(served)

    def _lay_pins(self) -> int:
        dialect, entries = self.log.dialect, [self.log[sequence] for sequence in self.view.pins]
        pins = [pin for entry in entries for pin in serving.serve(entry, View(), self.log, self.count)]
        if self._is_merging or dialect.takes_system_apart:
            pins.sort(key=lambda pin: pin.role is not Role.SYSTEM)
        for pin in pins:
            self._add_to_head(pin)
        return sum(pin.tokens for pin in pins)

    def _lay_carried(self, recollection: Recollection) -> int:
        view = self.view
        if not (items := recollection.memory(view.checkpoint.number).carried):
            return 0
        limit = self.policy.carried_limit
        if view.carried_limit is not None:
            limit = min(limit, view.carried_limit)
        in_context = {item.sequence for item in items if self._shows_whole(item.sequence)}
        if not (message := recollection.carried(view.checkpoint.number, limit, in_context)):
            return 0
        self._add(message)
        return message.tokens

    def _shows_whole(self, sequence: int) -> bool:
        view, log = self.view, self.log
        if sequence in dict(view.pastes) and view.paste_limit(log[sequence]):
            return False
        if not view.start <= sequence <= log.last_sequence:
            return sequence in bridged(view, log) and not log[sequence].facts.outputs
        entry = log[sequence]
        return all(output.tokens <= view.output_limit(entry, output) for output in entry.facts.outputs)

    def _memory_text(self, recollection: Recollection) -> tuple[str, int]:
        view, left_out = self.view, self.view.left_out
        if not (view.checkpoint.number or left_out):
            return "", 0
        limit = self.policy.memory_limit(view.checkpoint.covered_tokens, self.pinned_tokens)
        if view.memory_limit is not None:
            limit = min(limit, view.memory_limit)
        notices = [_NOTICE.format(left_out[0], left_out[-1])] if left_out else []
        if self.log.state.gives_handles:
            where = self.log.where(max(view.checkpoint.last_sequence, view.start - 1))
            notices.append(_HANDLE.format(where) + _RECALL * self.log.state.names_recall)
        notice = "\n".join(notices)
        text, tokens = recollection.memory_text(view.checkpoint.number, limit - MESSAGE_TOKENS, notice)
        return text, tokens + MESSAGE_TOKENS

    def _lay_memory(self) -> None:
        if self.memory:
            role = Role.SYSTEM if self.policy.memory_role == MemoryRole.SYSTEM else Role.USER
            message = dump(self.log.dialect.text_message(role, self.memory))
            self._add_to_head(Served(message, 0, self.memory_tokens, Kind.MEMORY, role))

    def _lay_ahead_of_tail(self) -> None:
        """The bridge and the rounds that loaded tools, in the order of the log."""
        view, log = self.view, self.log
        loads = {entries[0].sequence: entries for entries in tool_loads.kept_rounds(view, log, self.policy, self.count)}
        asks = set(bridged(view, log)).difference(entry.sequence for entries in loads.values() for entry in entries)
        for sequence in sorted(asks.union(loads)):
            if sequence in asks:
                self._extend(serving.as_ask(log[sequence], view, log, self.count))
                continue
            layout, before = tool_loads.layout_of(loads[sequence], view, log, self.count), self.tokens
            for entry in loads[sequence]:
                self._extend(layout.add(entry, thinking_is_stale=True))
            self._extend(layout.close())
            self.tool_load_tokens += self.tokens - before

    def _extend(self, messages: list[Served]) -> None:
        self.history += messages
        for served in messages:
            self._add(served)

    def _unlaid(self) -> list[Entry]:
        return self.log.tail(self._laid_through + 1, self.view.pins_through)

    def _lay_tail(self, entries: list[Entry]) -> None:
        abandoned_spans: dict[int, set[str]] = {}
        for entry in entries:
            if spans := entry.facts.abandons_spans:
                abandoned_spans.setdefault(self.log.place(entry.sequence - 1).round, set()).update(spans)
        for entry in entries:
            if (start := entry.place.round) != self._round.start:
                self._extend_tail(self._round.close())
                self._round = RoundLayout(start, self.view, self.log, self.count, abandoned_spans.get(start, ()))
            # A reply that opens the context gets a filler ahead of it, which it was not generated from.
            is_stale = entry.basis != self.digest or not self.messages
            self._extend_tail(self._round.add(entry, is_stale))
        self._laid_through = self.log.last_sequence

    def _extend_tail(self, messages: list[Served]) -> None:
        self.history += messages
        for served in messages:
            self._add(served)
            self._is_merging = False
