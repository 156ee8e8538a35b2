"""The view: which checkpoint and which shortenings the context uses now."""

from enum import IntEnum
from math import inf
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry, Output
from dreamd_server.core.incoming import STUB_TOKENS
from dreamd_server.core.log import SYSTEM_PIN, Log
from dreamd_server.core.policy import Policy
from dreamd_server.formats import Role

_LABEL_TOKENS = 20  # ahead of an earlier output that is served again


class Bridge(IntEnum):
    """Which user messages stay when the start of their task has left the context."""

    WHOLE = 0
    FIRST_AND_LATEST = 1
    FIRST = 2


class View(Struct, frozen=True, array_like=True):
    checkpoint: Segment = Segment()
    start: int = 1  # the first message of the raw tail
    pins: tuple[int, ...] = ()  # those that lead the context
    pins_through: int = 0  # later pins stay in place
    stubbed_through: int = 0  # tool outputs up to here are one line each
    clipped_round: int = 0
    clip_tokens: int = 0  # for each output of that round
    memory_limit: int | None = None
    bridge: Bridge = Bridge.WHOLE
    carried_limit: int | None = None
    keeps_tool_loads: bool = True  # if not, what loaded a tool is history like any other
    pastes: tuple[tuple[int, int], ...] = ()  # user messages to clip: each one's sequence, and its limit
    # Media give way to stubs up to a point: a message, and a number among its media.
    images_from: tuple[int, int] = (0, 0)
    media_from: tuple[int, int] = (0, 0)  # for all that are sent as data
    largest_medium: int = 0  # in bytes; any larger one is a stub too, unless this is 0
    stale_through: int = 0  # the provider has refused bound thinking somewhere up to here

    @property
    def left_out(self) -> range:
        """Messages that are neither in the tail nor in the memory."""
        return range(self.checkpoint.last_sequence + 1, self.start)

    @property
    def only_adopts(self) -> bool:
        """Whether nothing is shortened or left out."""
        return not self.left_out and self == View(self.checkpoint, self.start, self.pins, self.pins_through)

    def output_limit(self, entry: Entry, output: Output) -> float:
        """The most that this tool output of that message may take."""
        if output.is_indivisible or (output.loads_tools and self.keeps_tool_loads):
            return inf
        if entry.sequence <= self.stubbed_through:
            return STUB_TOKENS
        return max(self.clip_tokens, STUB_TOKENS) if entry.place.round == self.clipped_round else inf

    def has_round(self, round: int, beside: Entry) -> bool:
        """Whether a context that has that message also has this round."""
        return round >= self.start or round == beside.place.round

    def quotes(self, entry: Entry, output: Output) -> bool:
        """Whether this result cannot stand as one, since its call was abandoned or has left the context."""
        return output.is_late and not self.has_round(output.call_round, entry)

    def paste_limit(self, entry: Entry) -> int | None:
        """The most that the user's text and media in that message may take, if it may have more."""
        limit = dict(self.pastes).get(entry.sequence) if self.pastes else None
        return limit if limit and entry.facts.user_tokens > limit and not entry.pin else None

    def shortens_from(self, sequence: int) -> bool:
        """Whether it cuts what leads the context, or shortens or summarises anything from that message on."""
        reach = max(self.start - 1, self.checkpoint.last_sequence, self.stubbed_through, self.clipped_round)
        reach = max([reach, *dict(self.pastes)])
        is_cut = self.memory_limit is not None or self.carried_limit is not None or not self.keeps_tool_loads
        return reach >= sequence or is_cut or self.bridge is not Bridge.WHOLE


_decode_packed = msgpack.Decoder(tuple[int, View]).decode


def packed(view: View, policy: Policy) -> bytes:
    """The view as it is stored, so that the same context can be served again."""
    return msgpack.encode((crc32(msgpack.encode(policy)), view))


def unpacked(data: bytes, log: Log, policy: Policy, remembered: int) -> View | None:
    """The stored view, or None unless it was made under this policy, from messages and a checkpoint of this log."""
    try:
        policy_digest, view = _decode_packed(data)
    except DecodeError:
        return None
    return matched(view, log, remembered) if policy_digest == crc32(msgpack.encode(policy)) else None


def matched(view: View, log: Log, remembered: int) -> View | None:
    """The view with the log's own copy of its checkpoint, or None if the view is not of this log.

    The copies differ after an import, which counts tokens anew.
    """
    wanted = view.checkpoint
    if not 0 <= wanted.number <= remembered:
        return None
    (checkpoint,) = log.archive.segments(range(wanted.number, wanted.number + 1)) if wanted.number else [Segment()]
    is_same = (checkpoint.last_sequence, checkpoint.ends_task) == (wanted.last_sequence, wanted.ends_task)
    has_pins = all(1 <= pin <= log.last_sequence and log[pin].pin for pin in view.pins)
    has_start = view.start == 1 or log.starts_round(view.start)
    return replace(view, checkpoint=checkpoint) if is_same and has_pins and has_start else None


def bridged(view: View, log: Log) -> tuple[int, ...]:
    """The user messages ahead of a tail that starts inside a task."""
    if not 1 < view.start <= log.last_sequence or log.place(view.start).task == view.start:
        return ()
    asks = log.place(view.start - 1).asks
    if view.bridge is Bridge.WHOLE:
        return asks
    return asks[:1] if view.bridge is Bridge.FIRST else (*asks[:1], *asks[1:][-1:])


def full_tokens(output: Output) -> int:
    """The tokens of an output, with those of the earlier output that it points at, if any."""
    return output.tokens + (_LABEL_TOKENS + output.original.tokens if output.original else 0)


def needs_original(output: Output, view: View, log: Log) -> bool:
    """Whether it points at an output that the context has whole neither in its place, nor with an earlier pointer."""
    if not (original := output.original):
        return False

    def is_whole(sequence: int, tokens: int) -> bool:
        return sequence >= view.start and tokens <= view.output_limit(log[sequence], output)

    return not (is_whole(original.sequence, original.tokens) or is_whole(original.nearest, full_tokens(output)))


def output_tokens(output: Output, view: View, log: Log) -> int:
    """What it takes in that view unless it is shortened."""
    return full_tokens(output) if needs_original(output, view, log) else output.tokens


def is_rewritten(entry: Entry, output: Output, view: View, log: Log) -> bool:
    is_too_large = output.tokens > view.output_limit(entry, output)
    return is_too_large or view.quotes(entry, output) or needs_original(output, view, log)


def leading_summary(view: View, log: Log) -> int:
    """The message whose summary must open the context, or 0.

    The provider reads nothing ahead of its own summary, and refuses a signed one that is not first.
    """
    if not (sequence := log.end.last_summary):
        return 0
    before, leading = log.place(sequence - 1), (log[pin].facts.role for pin in view.pins)
    waiting = (log[pin] for pin in log.state.pins.values() if view.pins_through < pin < sequence)
    hides_a_pin = any(role is not Role.SYSTEM for role in leading) or any(not pin.keeps_its_place for pin in waiting)
    would_hide = view.start > 1 or view.checkpoint.number or hides_a_pin
    may_stay = before.last_unpinned and not (would_hide or before.last_summary or log[sequence].facts.summary_is_signed)
    return 0 if may_stay else sequence


def from_last_summary(view: View, log: Log) -> View:
    start = log.place(leading_summary(view, log)).round
    if start <= view.start or not log.place(start - 1).last_unpinned:
        return view
    return with_pins_leading(replace(view, start=start), log)


def with_pins_leading(view: View, log: Log) -> View:
    pins = tuple(log.state.pins.values())
    return view if pins == view.pins else replace(view, pins=pins, pins_through=max(pins, default=0))


def ends_with_system_prompt(log: Log) -> bool:
    return log.state.pins.get(SYSTEM_PIN) == log.last_sequence
