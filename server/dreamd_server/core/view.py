"""The view: which checkpoint and which shortenings the context uses now."""

from enum import IntEnum
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.archive import Segment
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import STUB_TOKENS
from dreamd_server.core.log import SYSTEM_PIN, Log
from dreamd_server.core.policy import Policy
from dreamd_server.core.segments import is_worth_it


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
        """Whether it cuts memory, or shortens or summarises anything from that message on."""
        reach = max(self.start - 1, self.checkpoint.last_sequence, self.stubbed_through, self.clipped_round)
        return reach >= sequence or self.memory_limit is not None or self.bridge is not Bridge.WHOLE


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


def adopting(checkpoint: Segment, view: View, log: Log) -> View:
    """Inside a task, the checkpoint's last round is carried over."""
    start = checkpoint.last_sequence + 1 if checkpoint.ends_task else log.place(checkpoint.last_sequence).round
    return with_pins_leading(replace(view, checkpoint=checkpoint, start=max(start, view.start)), log)


def unadopted(view: View, committed: int) -> range:
    return range(view.checkpoint.number + 1, committed + 1)


def adopting_before(sequence: int, view: View, log: Log, committed: int) -> View:
    """With the newest committed checkpoint that ends before that message."""
    numbers = unadopted(view, committed)
    newest = log.archive.newest_segment(numbers, sequence) if numbers else None
    return adopting(newest, view, log) if newest else view


def rebuilt(log: Log, policy: Policy, committed: int) -> View:
    """A view with no shortening, from the newest checkpoint before the kept tasks."""
    return adopting_before(log.kept_start(policy.keep_tasks), with_pins_leading(View(), log), log, committed)


def between_tasks(view: View, log: Log, policy: Policy, committed: int) -> View:
    """Prepare early, adopt late: only here does a context change of its own accord."""
    view = with_pins_leading(view, log)
    numbers = unadopted(view, committed)
    kept_start = log.kept_start(policy.keep_tasks)
    newest = log.archive.newest_segment(numbers, kept_start, ending_task=True) if numbers else None
    if newest is None:
        return view
    replaced = newest.covered_tokens - view.checkpoint.covered_tokens
    mends_a_gap = bool(view.left_out) or not view.checkpoint.ends_task
    if mends_a_gap or is_worth_it(replaced, log.tokens_from(kept_start), policy):
        return adopting(newest, view, log)
    return view
