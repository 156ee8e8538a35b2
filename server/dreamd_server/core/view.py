"""The view: which checkpoint and which shortenings the context uses now."""

from enum import IntEnum
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import STUB_TOKENS
from dreamd_server.core.log import SYSTEM_PIN, Log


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

    @property
    def left_out(self) -> range:
        """Messages that are neither in the tail nor in the memory."""
        return range(self.checkpoint.last_sequence + 1, self.start)

    def output_limit(self, entry: Entry) -> float:
        """The most that each of its tool outputs may take."""
        if entry.sequence <= self.stubbed_through:
            return STUB_TOKENS
        return max(self.clip_tokens, STUB_TOKENS) if entry.place.round == self.clipped_round else inf

    def shortens_from(self, sequence: int) -> bool:
        """Whether it cuts what leads the context, or shortens or summarises anything from that message on."""
        reach = max(self.start - 1, self.checkpoint.last_sequence, self.stubbed_through, self.clipped_round)
        is_cut = self.memory_limit is not None or self.carried_limit is not None
        return reach >= sequence or is_cut or self.bridge is not Bridge.WHOLE


def bridged(view: View, log: Log) -> tuple[int, ...]:
    """The user messages ahead of a tail that starts inside a task."""
    if not 1 < view.start <= log.last_sequence or log.place(view.start).task == view.start:
        return ()
    asks = log.place(view.start - 1).asks
    if view.bridge is Bridge.WHOLE:
        return asks
    return asks[:1] if view.bridge is Bridge.FIRST else (*asks[:1], *asks[1:][-1:])


def with_pins_leading(view: View, log: Log) -> View:
    pins = tuple(log.state.pins.values())
    return view if pins == view.pins else replace(view, pins=pins, pins_through=max(pins, default=0))


def gains_first_system_prompt(view: View, log: Log) -> bool:
    """As when an append has made an expired session anew, and its client then pins the prompt again."""
    is_newest = log.state.pins.get(SYSTEM_PIN) == log.last_sequence
    return is_newest and all(log[sequence].pin != SYSTEM_PIN for sequence in view.pins)
