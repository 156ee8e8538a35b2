"""The context that a view gives: pins, what is carried, memory, bridge, tool loads and raw tail.

It follows the log a message at a time.
"""

from msgspec.structs import replace

from dreamd_server.core import notes
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry
from dreamd_server.core.gauge import Size
from dreamd_server.core.incoming import MESSAGE_TOKENS, Count
from dreamd_server.core.layout import media, serving, tool_loads
from dreamd_server.core.layout.message_list import MessageList
from dreamd_server.core.layout.recollection import Recollection
from dreamd_server.core.layout.round_layout import RoundLayout
from dreamd_server.core.layout.serving import Kind, Served
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import frame_tokens
from dreamd_server.core.policy import MemoryRole, Policy
from dreamd_server.core.room import Room
from dreamd_server.core.view import View, bridged, from_last_summary, leading_summary
from dreamd_server.formats import Placing, Role, dump, parse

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
        recollection, view = recollection or Recollection(log, count), from_last_summary(view, log)
        self.log, self.view, self.policy, self.count = log, view, policy, count
        self.room = room  # no layout depends on it, so it may change
        self._summary = leading_summary(view, log)
        self._list = MessageList(log.dialect, count, has_summary=bool(self._summary))
        self.system, self.messages = self._list.system, self._list.messages
        self.history: list[Served] = []  # all that follows the memory, before any merging
        self._is_merging = policy.memory_role == MemoryRole.MERGED  # up to the first message of the tail
        self._round = RoundLayout(0, view, log, count)
        self._laid_through = view.start - 1
        tail = self._unlaid()
        self.images = self.media_bytes = self._media_tokens = 0
        self.messages_with_media: set[int] = set()
        self._count_media(media.shown(view, log, recollection.memory(view.checkpoint.number), tail))

        self.pinned_tokens = self._lay_pins() + self._lay_states()
        self._leading_pins = len(self.messages)
        self.carried: tuple[int, ...] = ()  # the messages that the carried one has something of
        self.carried_tokens = self._lay_carried(recollection)
        self.pinned_tokens += self.carried_tokens
        self.memory, self.memory_tokens = self._memory_text(recollection)
        self._lay_memory()
        self._has_moved_summary = self._lay_summary()
        self.tool_load_tokens = 0
        self._lay_ahead_of_tail()
        self._lay_tail(tail)

    def of(self, view: View, recollection: Recollection) -> "Context":
        return self if view == self.view else Context(self.log, view, self.policy, self.room, self.count, recollection)

    def caught_up(self) -> "Context":
        """This context, with the messages that the log has gained since it was laid out."""
        entries = self._unlaid()
        has_unpinned = self.log.state.last_unpin > self._laid_through
        lacks_notes = self.log.notes and not self.memory  # as that of an empty log does
        if has_unpinned or lacks_notes or any(map(_changes_what_is_laid, entries)):
            return Context(self.log, self.view, self.policy, self.room, self.count)
        self._lay_tail(entries)
        self._count_media([shown for e in entries if e.facts.media for shown in media.shown_of(e, self.view, self.log)])
        return self

    @property
    def tokens(self) -> int:
        return self._list.tokens

    @property
    def size(self) -> Size:
        tokens = self._list.tokens
        return Size(tokens, min(self._media_tokens, tokens))

    @property
    def fits(self) -> bool:
        return self._list.tokens <= self.room.tokens

    @property
    def digest(self) -> bytes:
        return self._list.digests[-1]

    def cursor(self, epoch: int) -> Cursor:
        pins, digests = self._leading_pins, self._list.digests
        return Cursor(epoch, self.log.last_sequence, len(self.messages), self.digest, pins, digests[pins], *self.size)

    def reused(self, cursor: Cursor) -> int:
        """How many leading messages of that context still stand."""
        digests = self._list.digests
        for length, digest in ((cursor.messages, cursor.digest), (cursor.pins, cursor.pins_digest)):
            if 0 <= length < len(digests) and digests[length] == digest:
                return self._list.unchanged_since(length)
        return 0

    def cost_of_leaving_out(self) -> int:
        """The tokens that it would take to say that messages are left out."""
        if self.view.left_out:
            return 0
        frame = 0 if self.memory else MESSAGE_TOKENS + frame_tokens((), self.count)
        return frame + self.count(_NOTICE.format(self.view.start, self.log.last_sequence))

    def _count_media(self, more: list[media.Shown]) -> None:
        for shown in more:
            self.images += shown.medium.is_image
            self.media_bytes += shown.medium.size
            self._media_tokens += shown.medium.tokens
            self.messages_with_media.add(shown.sequence)

    def _add(self, served: Served) -> None:
        if self._is_merging:
            self._list.merge(served)
        else:
            self._list.add(served)

    def _add_to_head(self, served: Served) -> None:
        if served.role is Role.SYSTEM and self.log.dialect.takes_system_apart:
            self._list.add_to_system(served)
        else:
            self._add(served)

    def _lay_pins(self) -> int:
        log = self.log
        standing = set(log.state.pins.values())  # one that was replaced goes at once, and its successor is in the tail
        entries = [log[sequence] for sequence in self.view.pins if sequence in standing]
        pins = self._leading([entry for entry in entries if not entry.keeps_its_place])
        if self._is_merging or log.dialect.takes_system_apart:
            pins.sort(key=lambda pin: pin.role is not Role.SYSTEM)
        for pin in pins:
            self._add_to_head(pin)
        return sum(pin.tokens for pin in pins)

    def _lay_states(self) -> int:
        """Adds the provider state whose place has left the context, less the tool changes that its summary covers."""
        log = self.log
        states = [
            state
            for state in self._leading(log.states_before(self.view.start))
            if state.sequence > self._summary or log.dialect.placing(parse(state.json)) is Placing.ANYWHERE
        ]
        for state in states:
            self._list.add(state)
        return sum(state.tokens for state in states)

    def _leading(self, pins: list[Entry]) -> list[Served]:
        return [replace(s, leads=True) for pin in pins for s in serving.serve(pin, View(), self.log, self.count)]

    def _lay_summary(self) -> bool:
        """Puts the provider's own summary first, unless its message is first anyway."""
        log = self.log
        if not (sequence := self._summary):
            return False
        if not self.messages and sequence >= self.view.start and not log.place(sequence - 1).last_unpinned:
            return False
        self._list.add_first(summary := serving.summary_of(log[sequence], log))
        self.pinned_tokens += summary.tokens
        return True

    def _lay_carried(self, recollection: Recollection) -> int:
        view = self.view
        if not (items := recollection.memory(view.checkpoint.number).carried):
            return 0
        limit = self.policy.carried_limit
        if view.carried_limit is not None:
            limit = min(limit, view.carried_limit)
        in_context = {item.sequence for item in items if self._shows_whole(item.sequence)}
        if not (message := recollection.carried(view, limit, in_context)):
            return 0
        self._add(message)
        self.carried = message.carries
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
        corrections = notes.shown(self.log.notes, self.policy, self.count) if self.log.last_sequence else ""
        if not ((last := max(view.checkpoint.last_sequence, view.start - 1)) or corrections):
            return "", 0
        limit = self.policy.memory_limit(view.checkpoint.covered_tokens, self.pinned_tokens)
        if corrections:
            limit = min(limit + self.count(corrections), self.policy.memory_tokens)
        if view.memory_limit is not None:
            limit = min(limit, view.memory_limit)
        notices = [corrections] if corrections else []
        if left_out:
            notices.append(_NOTICE.format(left_out[0], left_out[-1]))
        if last and self.log.state.gives_handles:
            notices.append(_HANDLE.format(self.log.where(last)) + _RECALL * self.log.state.names_recall)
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

    def _extend(self, messages: list[Served], is_tail: bool = False) -> None:
        if self._has_moved_summary:
            messages = [rest for served in messages for rest in serving.without_summary(served, self.log)]
        self.history += messages
        for served in messages:
            self._add(served)
            self._is_merging &= not is_tail

    def _unlaid(self) -> list[Entry]:
        return self.log.tail(self._laid_through + 1, self.view.pins_through)

    def _lay_tail(self, entries: list[Entry]) -> None:
        abandoned_spans: dict[int, set[str]] = {}
        for entry in entries:
            if spans := entry.facts.abandons_spans:
                abandoned_spans.setdefault(self.log.place(entry.sequence - 1).round, set()).update(spans)
        for entry in entries:
            if (start := entry.place.round) != self._round.start:
                self._extend(self._round.close(), is_tail=True)
                self._round = RoundLayout(start, self.view, self.log, self.count, abandoned_spans.get(start, ()))
            # A reply that opens the context gets a filler ahead of it, which it was not generated from.
            is_stale = (
                entry.basis != self.digest or self._list.needs_opener or entry.sequence <= self.view.stale_through
            )
            self._extend(self._round.add(entry, is_stale), is_tail=True)
        self._laid_through = self.log.last_sequence


def _changes_what_is_laid(entry: Entry) -> bool:
    facts = entry.facts
    return bool(facts.abandons_spans or facts.summary_tokens or (facts.replaced_pin and not entry.keeps_its_place))
