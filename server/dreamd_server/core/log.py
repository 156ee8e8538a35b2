"""The log: gives each message its round and task, and keeps the part that is in use at hand."""

from collections.abc import Container, Iterable, Iterator
from itertools import chain, count
from sys import getsizeof

from msgspec import Struct, structs

from dreamd_server import limits
from dreamd_server.core import outlines, pointers, running_calls
from dreamd_server.core.archive import Archive
from dreamd_server.core.entry import Entry, Facts, Output, Phase, Place
from dreamd_server.core.incoming import LEAST_PASTE_TOKENS, MESSAGE_TOKENS, STUB_TOKENS, Incoming
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.notes import Notes
from dreamd_server.core.rounds import OpenCalls, Round
from dreamd_server.core.running_calls import RunningCall
from dreamd_server.errors import InvalidInput, OverLimit
from dreamd_server.formats import Dialect, Role, parse

SYSTEM_PIN = "system"
_OPENING_ASKS = 3  # some harnesses put their own messages ahead of the request
_ENTRY_OVERHEAD_BYTES = 700
_LOADED_AT_ONCE = 500
_SEARCHED_AT_ONCE = 50
_START = Place()


class LogState(Struct):
    last_sequence: int = 0
    phase: Phase = Phase.BETWEEN_TASKS
    pins: dict[str, int] = {}
    abandoned: list[tuple[str, int]] = []  # a call's id, and the message that abandoned it
    gives_handles: bool = False  # the agent knows no session id, so each pointer into the log brings its own key
    names_recall: bool = False  # and it has the tool that takes one
    running: list[RunningCall] = []
    last_unpin: int = 0  # no later message removes a pin

    def copy(self) -> "LogState":
        return structs.replace(self, pins=dict(self.pins))


class Log:
    """A session's messages. Reading one that is not at hand loads it from the archive, which may query the store.

    An entry may lack its JSON, if it is a replaced pin or has media that no context shows. `whole` loads that.
    """

    def __init__(
        self, state: LogState, dialect: Dialect, archive: Archive, at_hand: Iterable[Entry] = (), notes: Notes = ()
    ) -> None:
        self.state = state
        self.notes = notes  # those that a context of it shows
        self.dialect = dialect
        self.archive = archive
        self.at_hand: dict[int, Entry] = {}
        self.memories_at_hand: dict[int, Memory] = {}  # by checkpoint, until they are saved
        self.bytes_at_hand = 0
        self._hold(at_hand)
        self._resume_round()

    def __getitem__(self, sequence: int) -> Entry:
        return self.at_hand.get(sequence) or self.entries(sequence, sequence)[0]

    def entries(self, first: int, last: int) -> list[Entry]:
        wanted = range(first, last + 1)
        if missing := [sequence for sequence in wanted if sequence not in self.at_hand]:
            self._hold(e for e in self._loaded(missing[0], missing[-1]) if e.sequence not in self.at_hand)
        return [self.at_hand[sequence] for sequence in wanted]

    def whole(self, entry: Entry) -> Entry:
        """The entry with its JSON, which then stays at hand."""
        if not (entry.json or (entry := self[entry.sequence]).json):
            ((stored,),) = self.archive.pages(entry.sequence, entry.sequence)
            self._hold([entry := structs.replace(entry, json=stored.json, outline="")])
        return entry

    def tail(self, first: int, pins_through: int, last: int = 0) -> list[Entry]:
        """The entries from `first` to `last` or the end, without the pins that lead the context or were replaced."""
        found, sequence = [], last or self.state.last_sequence
        pins = [pin for pin in self.state.pins.values() if pin > pins_through and first <= pin <= sequence]
        while sequence >= first:
            entry = self.at_hand.get(sequence) or self.entries(max(first, sequence - _LOADED_AT_ONCE), sequence)[-1]
            if not entry.keeps_its_place:
                sequence = entry.place.last_unpinned
            else:
                found.append(entry)
                sequence -= 1
        if waiting := [self[pin] for pin in pins if not self[pin].keeps_its_place]:
            return sorted(found + waiting, key=lambda entry: entry.sequence)
        return found[::-1]

    def unpinned(self, first: int, last: int) -> list[Entry]:
        return [entry for entry in self.tail(first, pins_through=last, last=last) if not entry.pin]

    def states_before(self, sequence: int) -> list[Entry]:
        """The pins that keep their place, as they stood ahead of that message, in the order of the log."""
        found = []
        for pin in self.state.pins.values():
            while pin >= sequence and self[pin].keeps_its_place:
                pin = self[pin].facts.replaced_pin
            if pin and self[pin].keeps_its_place:
                found.append(pin)
        return [self[pin] for pin in sorted(found)]

    def newest_round(self) -> list[Entry]:
        """The entries of the newest round, without pins."""
        return self.unpinned(self.end.round or 1, self.last_sequence)

    def keep_at_hand(self, first: int, others: Iterable[int], with_media: Container[int] = ()) -> None:
        """Keeps what `tail` needs from `first` on, and the others. What it lets go of must have been saved."""
        unpinned = [sequence for sequence, entry in self.at_hand.items() if sequence > first and entry.keeps_its_place]
        wanted = {first, self.last_sequence, *unpinned, *(sequence - 1 for sequence in unpinned), *others}
        kept = (entry for entry in self.at_hand.values() if entry.sequence in wanted)
        self._hold_only([e if e.sequence in with_media else outlines.outlined(e, self.dialect) for e in kept])

    def as_of(self, sequence: int) -> "Log":
        """A copy, rewound to a message that has been saved."""
        copy = Log(self.state.copy(), self.dialect, self.archive, self.at_hand.values(), self.notes)
        copy.memories_at_hand = self.memories_at_hand
        copy.rewind(sequence)
        return copy

    def place(self, sequence: int) -> Place:
        return self[sequence].place if sequence else _START

    @property
    def last_sequence(self) -> int:
        return self.state.last_sequence

    @property
    def end(self) -> Place:
        return self.place(self.state.last_sequence)

    @property
    def is_between_tasks(self) -> bool:
        return self.state.phase is Phase.BETWEEN_TASKS

    @property
    def open_calls(self) -> OpenCalls:
        return self._round.open_calls

    def tokens_from(self, sequence: int) -> int:
        """The tokens from that message to the end, not counting pins."""
        return self.end.unpinned_tokens - self.place(sequence - 1).unpinned_tokens

    def kept_start(self, keep_tasks: int) -> int:
        """Where the kept tasks start: the last finished ones, and the running one."""
        start = self.end.task
        for _ in range(keep_tasks - self.is_between_tasks):
            if not start or not (earlier := self.place(start - 1).task):
                break
            start = earlier
        return start or 1

    def prompt_growth(self) -> int:
        """What the opening pins have beyond the tokens that later places count for them. A sync may replace them."""
        pinned = set(self.state.pins.values())
        opening = self.entries(1, next(sequence for sequence in count(1) if sequence not in pinned) - 1)
        return sum(entry.facts.tokens for entry in opening) - self.place(len(opening)).history_tokens

    def starts_round(self, sequence: int) -> bool:
        return 1 <= sequence <= self.last_sequence and self.place(sequence).round == sequence

    def repeats_a_pin(self, message: Incoming) -> bool:
        """Clients write the same system prompt as different JSON, so that pin is compared by what it says."""
        if message.pin not in self.state.pins:
            return False
        standing = self.whole(self[self.state.pins[message.pin]]).json
        return standing == message.json or (message.pin == SYSTEM_PIN and parse(standing) == parse(message.json))

    def where(self, sequence: int) -> str:
        """Names a message, for a mark that stands in for some of it."""
        return f"message #{sequence}" + (f", handle {self[sequence].digest.hex()}" if self.state.gives_handles else "")

    def memory(self, number: int) -> Memory:
        return self.memories_at_hand.get(number) or self.archive.memory(number)

    def add(self, message: Incoming, basis: bytes, model_goes_on: bool, view_before: bytes = b"") -> Entry:
        """Raises InvalidInput, worded to follow "message 3"; the log is then of no further use."""
        sequence, before = self.state.last_sequence + 1, self.end
        if pin := message.pin or self._implied_pin(message, sequence):
            facts = structs.replace(message.facts, replaced_pin=self.state.pins.get(pin, 0))
            # A pin joins the round that it arrives in, so that it never abandons a call.
            place = structs.replace(
                before,
                round=before.round or sequence,
                history_tokens=before.history_tokens + facts.tokens,
                phase_before=self.state.phase,
            )
            # State that the caller pins leads, but an import only repeats the name that it had.
            if message.keeps_its_place and pin == self._implied_pin(message, sequence):
                place = structs.replace(place, last_unpinned=sequence, firm_tokens=before.firm_tokens + facts.tokens)
            self._pin(pin, sequence, is_named=bool(message.pin))
            if facts.unpins:
                del self.state.pins[pin]
                self.state.last_unpin = sequence
        else:
            facts, spans = self._paired(message.facts), self._round.open_spans
            place = self._next_place(sequence, before, facts, self._join_round(facts, message.is_unknown, sequence))
            if spans and (abandoned := spans.difference(self._round.open_spans, facts.closes_spans)):
                facts = structs.replace(facts, abandons_spans=tuple(sorted(abandoned)))
            if facts.leaves_running or (self.state.running and (facts.outputs or message.refers_to)):
                facts = self._noting_running_calls(facts, message.refers_to, place.round, sequence)
            if not message.is_unknown:
                self.state.phase = self._phase_after(facts, model_goes_on)
        entry = Entry(sequence, message.json, facts, place, pin, message.key, basis, message.digest, view_before)
        if message.pointers:
            entry = self._with_originals(entry, message.pointers)
        self.state.last_sequence = sequence
        self._hold([entry])
        return entry

    def mark_finished(self) -> None:
        self.state.phase = Phase.BETWEEN_TASKS

    def mark_running(self) -> None:
        last = self._round.last
        if last and self.end.task:
            awaits_text = last.role is Role.ASSISTANT and not self._round.is_waiting
            self.state.phase = Phase.AWAITING_TEXT_OUTPUT if awaits_text else Phase.RUNNING

    def rewind(self, last_sequence: int) -> None:
        state = self.state
        if last_sequence < state.last_sequence:
            state.phase = self[last_sequence + 1].place.phase_before
        if any(sequence > last_sequence for sequence in (*state.pins.values(), state.last_unpin)):
            state.pins, state.last_unpin = self.archive.pins(last_sequence), min(state.last_unpin, last_sequence)
        state.abandoned = [(id, sequence) for id, sequence in state.abandoned if sequence <= last_sequence]
        state.running = running_calls.rewound(state.running, last_sequence)
        state.last_sequence = last_sequence
        self._hold_only([entry for entry in self.at_hand.values() if entry.sequence <= last_sequence])
        self._resume_round()

    def _loaded(self, first: int, last: int) -> Iterator[Entry]:
        for page in self.archive.pages(first, last):
            for entry in page:
                is_replaced = entry.pin and self.state.pins.get(entry.pin) != entry.sequence
                if is_replaced and not entry.keeps_its_place:
                    yield structs.replace(entry, json="")
                else:
                    yield outlines.outlined(outlines.with_media_known(entry, self.dialect), self.dialect)

    def _hold(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            held, self.at_hand[entry.sequence] = self.at_hand.get(entry.sequence), entry
            self.bytes_at_hand += getsizeof(entry.readable) + (
                -getsizeof(held.readable) if held else _ENTRY_OVERHEAD_BYTES
            )

    def _hold_only(self, entries: list[Entry]) -> None:
        self.at_hand, self.bytes_at_hand = {}, 0
        self._hold(entries)

    def _resume_round(self) -> None:
        self._round = Round(self.dialect)
        for entry in self.newest_round():
            self._round.add(entry.facts)

    def _implied_pin(self, message: Incoming, sequence: int) -> str:
        if message.state_name:
            return message.state_name if message.replaces_state else f"{message.state_name}.{sequence}"
        if message.facts.role is not Role.SYSTEM or self.end.task or not message.facts.has_text:
            return ""
        names = (SYSTEM_PIN if number == 1 else f"{SYSTEM_PIN}.{number}" for number in count(1))
        return next(name for name in names if name not in self.state.pins)

    def _pin(self, name: str, sequence: int, is_named: bool) -> None:
        if (replaced := self.at_hand.get(self.state.pins.get(name, 0))) and not replaced.keeps_its_place:
            self._hold([structs.replace(replaced, json="")])
        self.state.pins[name] = sequence
        if len(self.state.pins) > limits.PINS:
            what = "a pin" if is_named else "kept like a pin"
            raise OverLimit(f"is {what}, and the session has reached the limit of {limits.PINS}")

    def _paired(self, facts: Facts) -> Facts:
        """Says of each result whether it is late, and of a user message whether it is really tool output."""
        if facts.role is Role.USER and self.state.phase is Phase.AWAITING_TEXT_OUTPUT:
            return as_text_output(facts)
        if not facts.outputs:
            return facts
        waiting, outputs = [id for id, _ in self._round.open_calls], []
        references, kept_open = self._round.references, set(facts.leaves_running).intersection(waiting)
        for output in facts.outputs:
            if output.call_id in waiting:
                waiting.remove(output.call_id)
                outputs.append(output)
                continue
            late = structs.replace(output, is_late=True, loads_tools=False, is_indivisible=False)  # may become text
            running = running_calls.newest(self.state.running, output.call_id)
            if output.call_id in kept_open:
                outputs.append(structs.replace(late, call_round=self.end.round))
            elif running and not running.ended:
                outputs.append(structs.replace(late, call_round=running.round))
            elif running or any(id == output.call_id for id, _ in self.state.abandoned):
                outputs.append(late)
            elif references:
                references -= 1
                outputs.append(output)
            elif self.state.gives_handles:  # in the proxy, where some providers take what others would refuse
                outputs.append(late)
            else:
                raise InvalidInput(f"is a result for call {output.call_id[:64]!r}, but no such call is waiting for one")
        return structs.replace(facts, outputs=tuple(outputs))

    def _noting_running_calls(self, facts: Facts, refers_to: str, round: int, sequence: int) -> Facts:
        late = {output.call_id for output in facts.outputs if output.is_late}
        timely = {output.call_id for output in facts.outputs if not output.is_late}
        started = [id for id in facts.leaves_running if id in timely or id not in late]
        ended = {*timely, *late.difference(facts.leaves_running), refers_to}
        request = running_calls.newest(self.state.running, refers_to) if refers_to else None
        self.state.running = running_calls.updated(self.state.running, started, ended, round, sequence)
        return structs.replace(facts, refers_to_round=request.round) if request else facts

    def _with_originals(self, entry: Entry, positions: Iterable[int]) -> Entry:
        if not (timely := [position for position in positions if not entry.facts.outputs[position].is_late]):
            return entry
        found = pointers.originals(chain([entry], self.newest_first(pointers.SEARCHED_MESSAGES)), timely, self.dialect)
        outputs = tuple(
            structs.replace(output, original=found.get(at)) for at, output in enumerate(entry.facts.outputs)
        )
        return structs.replace(entry, facts=structs.replace(entry.facts, outputs=outputs))

    def newest_first(self, most: int) -> Iterator[Entry]:
        """The last `most` entries, backwards. Those that it has to load are not kept at hand."""
        loaded: dict[int, Entry] = {}
        for sequence in range(self.last_sequence, max(self.last_sequence - most, 0), -1):
            if sequence not in self.at_hand and sequence not in loaded:
                page = self._loaded(max(sequence - _SEARCHED_AT_ONCE, 1), sequence)
                loaded = {entry.sequence: entry for entry in page}
            yield self.at_hand.get(sequence) or loaded[sequence]

    def _join_round(self, facts: Facts, is_unknown: bool, sequence: int) -> bool:
        joins = self._round.takes(facts, is_unknown)
        if not joins:
            self._abandon(self._round.open_calls, sequence)
            self._round = Round(self.dialect)
        self._abandon(self._round.add(facts), sequence)
        if len(self._round.open_calls) > limits.OPEN_CALLS:
            raise OverLimit(f"leaves more calls open than the limit of {limits.OPEN_CALLS}")
        return joins

    def _abandon(self, calls: OpenCalls, sequence: int) -> None:
        if calls:
            self.state.abandoned = [*self.state.abandoned, *((id, sequence) for id, _ in calls)][-limits.LATE_CALLS :]

    def _next_place(self, sequence: int, before: Place, facts: Facts, joins_round: bool) -> Place:
        task, asks = before.task, before.asks
        if (facts.role is Role.USER and self.is_between_tasks) or (not task and facts.role is not Role.SYSTEM):
            task, asks = sequence, ()
        if facts.role is Role.USER or (facts.role is Role.TOOL and facts.has_text):
            asks = (*asks[:_OPENING_ASKS], sequence)
        loads_tools = facts.loads_tools or any(output.loads_tools for output in facts.outputs)
        is_in_tool_load = loads_tools or (joins_round and before.tool_load_end >= before.round > 0)
        return Place(
            before.round if joins_round else sequence,
            task,
            asks,
            before.history_tokens + facts.tokens,
            before.unpinned_tokens + facts.tokens,
            self.state.phase,
            before.firm_tokens + firm_tokens(facts),
            sequence,
            sequence if is_in_tool_load else before.tool_load_end,
            sequence if facts.summary_tokens else before.last_summary,
            sequence if facts.is_from_the_model else before.last_reply,
            before.media_tokens + sum(medium.tokens for medium in facts.media),
        )

    def _phase_after(self, facts: Facts, model_goes_on: bool) -> Phase:
        if facts.role is Role.SYSTEM or (facts.role is Role.TOOL and not facts.has_text and self.is_between_tasks):
            return self.state.phase
        finishes = facts.is_answer and not (self._round.is_waiting or model_goes_on)
        return Phase.BETWEEN_TASKS if finishes else Phase.RUNNING


def is_prompt_pin(name: str) -> bool:
    """Whether it is a name that the opening system messages get."""
    return name.partition(".")[0] == SYSTEM_PIN


def as_text_output(facts: Facts) -> Facts:
    """The facts of a user message, recast as those of the tool output that it really is."""
    output = Output("", facts.tokens - MESSAGE_TOKENS)
    media = tuple(structs.replace(medium, output=0) for medium in facts.media)
    return structs.replace(facts, role=Role.TOOL, has_text=False, outputs=(output,), media=media, is_text_output=True)


def firm_tokens(facts: Facts) -> int:
    if facts.is_reasoning or facts.needs_repair or facts.opens_spans or facts.refers_to_round:
        return 0  # any of these may be dropped
    beyond_stubs = sum(max(output.tokens - STUB_TOKENS, 0) for output in facts.outputs)
    beyond_clip = max(facts.user_tokens - LEAST_PASTE_TOKENS, 0)
    of_a_reply = sum(medium.tokens for medium in facts.media) if facts.role is Role.ASSISTANT else 0
    return facts.tokens - facts.bound_thinking_tokens - beyond_stubs - beyond_clip - of_a_reply
