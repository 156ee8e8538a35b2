"""The steps that fit a context into its budget, in the order of how little they cost the agent."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from itertools import product

from msgspec.structs import replace

from dreamd_server.core.adoption import adopting, freeing, rebuilt
from dreamd_server.core.clipping import fair_share
from dreamd_server.core.context import Context
from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import LEAST_PASTE_TOKENS, STUB_TOKENS
from dreamd_server.core.layout import media
from dreamd_server.core.layout.recollection import Recollection
from dreamd_server.core.layout.tool_loads import kept_rounds
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Memory
from dreamd_server.core.room import Room
from dreamd_server.core.view import (
    Bridge,
    View,
    bridged,
    from_last_summary,
    full_tokens,
    output_tokens,
    with_pins_leading,
)
from dreamd_server.formats import Role

STEPS = (
    "stub_media",
    "adopt",
    "stub",
    "leave_out",
    "clip",
    "clip_paste",
    "cut_memory",
    "cut_carried",
    "thin_bridge",
    "unload_tools",
)


def within_reach(view: View, log: Log, room: Room) -> View:
    """The view without the rounds and media that no step could keep, so that long sessions stay cheap to fit."""

    def is_near(sequence: int) -> bool:
        return log.end.firm_tokens - log.place(sequence - 1).firm_tokens <= 2 * room.tokens

    if not is_near(view.start):
        last_far = bisect_left(range(log.last_sequence + 1), True, lo=view.start, key=is_near) - 1
        view = with_pins_leading(replace(view, start=log.place(last_far).round), log)
    return media.within_limits(from_last_summary(view, log), log, room, Memory())  # `fitted` counts what is carried


def fitted(context: Context, committed: int) -> tuple[Context, list[str]]:
    """The context within its room if that can be, and the steps that it took."""
    steps: list[str] = []
    while True:
        if (fewer := _within_media_limits(context)) is not context:
            steps.append("stub_media")
        context, taken = _within_budget(fewer, committed)
        steps += taken
        if not (taken and context.fits):  # else a step may have brought in carried media
            return context, steps


def _within_media_limits(context: Context) -> Context:
    if context.images <= context.room.images and context.media_bytes <= context.room.media_bytes:
        return context
    recollection = Recollection(context.log, context.count)
    memory = recollection.memory(context.view.checkpoint.number)
    return context.of(media.within_limits(context.view, context.log, context.room, memory), recollection)


def _within_budget(context: Context, committed: int) -> tuple[Context, list[str]]:
    if context.fits:
        return context, []
    log, attempt = context.log, _attempt(context, committed, pastes=())
    if attempt[0].fits:
        return attempt
    # No step can take these out of the context, so they overflow together, or beside the newest reply.
    staying = [*(log[sequence] for sequence in log.end.asks), *log.newest_round()]
    pastes = {entry.sequence for entry in staying if entry.facts.user_tokens > LEAST_PASTE_TOKENS}
    return clipping if pastes and (clipping := _attempt(context, committed, pastes))[0].fits else attempt


def _attempt(context: Context, committed: int, pastes: Collection[int]) -> tuple[Context, list[str]]:
    """Runs the steps, giving up bridge and tool loads only if it must. Returns the context and the steps taken.

    It may clip the user messages in `pastes`, and any that could never fit.
    """
    view = with_pins_leading(within_reach(context.view, context.log, context.room), context.log)
    recollection = Recollection(context.log, context.count)
    for keeps_tool_loads, bridge in product((True, False) if context.log.end.tool_load_end else (True,), Bridge):
        uncut = replace(view, memory_limit=None, carried_limit=None, bridge=bridge, keeps_tool_loads=keeps_tool_loads)
        fitting = _Fitting(context.of(uncut, recollection), committed, recollection)
        fitting.run(pastes)
        if fitting.context.fits:
            break
    steps = list(fitting.taken)
    if bridge is not Bridge.WHOLE:
        steps.append("thin_bridge")
    if not keeps_tool_loads:
        steps.append("unload_tools")
    return fitting.context, steps


def last_that_fits(latest: int, context: Context, committed: int, compacted_through: int) -> int:
    """A point, as near to `latest` as can be found, at which a rewind gives a context that fits."""
    log, policy, room = context.log, context.policy, context.room

    def overflows(sequence: int) -> bool:
        past = log.as_of(sequence)
        view = within_reach(rebuilt(past, policy, committed, compacted_through), past, room)
        return not fitted(Context(past, view, policy, room, context.count), committed)[0].fits

    fitting, overflowing = latest, latest + 1
    while overflows(fitting):  # an empty log always fits
        fitting, overflowing = max(fitting - 2 * (overflowing - fitting), 0), fitting
    return bisect_left(range(overflowing), True, lo=fitting + 1, key=overflows) - 1


class _Fitting:
    def __init__(self, context: Context, committed: int, recollection: Recollection) -> None:
        self.context = context
        self.taken: dict[str, None] = {}
        self._log = context.log
        self._budget = context.room.tokens
        self._committed = committed
        self._recollection = recollection

    def run(self, pastes: Collection[int]) -> None:
        self._keep_to_shares()
        log, context = self._log, self.context
        most, known = self._budget - context.pinned_tokens + context.carried_tokens, dict(context.view.pastes)
        new = [
            e for e in self._asks if e.sequence in pastes or (e.facts.user_tokens > most and e.sequence not in known)
        ]
        self._take("clip_paste", self._clip_pastes(new, at_least=self._room // 3))
        outputs = [output for entry in log.newest_round() for output in entry.facts.outputs]
        originals = sum(output_tokens(output, self.context.view, log) - output.tokens for output in outputs)
        # No sacrifice of history could keep so large a round whole.
        if log.tokens_from(log.end.round) + originals > self._room:
            self._take("clip", self._clip(at_least=self._room // 3))
        for limit in (log.kept_start(self.context.policy.keep_tasks), log.end.round):
            if not self.context.fits:
                self._free("adopt", self._adopt, limit)
                self._keep_to_shares()
                self._free("stub", self._stub, limit)
                self._free("leave_out", self._leave_out, limit, soon_free=self._newest_outputs)
        if not self.context.fits:
            self._take("clip", self._clip())
        if not self.context.fits and self._clip_pastes_anew():
            self._take("clip", self._clip())
        for name, cut in (("cut_memory", self._cut_memory), ("cut_carried", self._cut_carried)):
            if not self.context.fits and self._take(name, cut()):
                self._clip_pastes_anew()
                self._take("clip", self._clip())

    def _keep_to_shares(self) -> None:
        """The memory and what is carried are sized for the policy's budget, of which the model may take far less."""
        if self._budget < self.context.policy.max_context_tokens // 2:
            share = self._budget // 4
            if self.context.carried_tokens > share:
                self._take("cut_carried", replace(self.context.view, carried_limit=share))
            if self.context.memory_tokens > share:
                self._take("cut_memory", replace(self.context.view, memory_limit=share))

    def _free(self, name: str, step: Callable[[int, int], View], limit: int, soon_free: int = 0) -> None:
        """Aims to leave a third of the room, and is content with half of that.

        Barely fitting is not enough: the next append would change the context again.
        """
        while True:
            spare, wanted = self._budget - self.context.tokens, max(self._room // 3 - soon_free, 0)
            if spare >= wanted // 2 or not self._take(name, step(limit, wanted - spare)):
                return

    def _take(self, name: str, view: View) -> bool:
        if view == self.context.view:
            return False
        self.context = self.context.of(view, self._recollection)
        self.taken[name] = None
        return True

    @property
    def _room(self) -> int:
        context = self.context
        return max(self._budget - context.pinned_tokens - context.memory_tokens - context.tool_load_tokens, 0)

    @property
    def _newest_outputs(self) -> int:
        """The tokens of the newest round's outputs, which can be stubbed as soon as the model has read them."""
        newest = self._log.end.round
        return sum(s.tokens for s in self.context.history if s.sequence >= newest and s.role is Role.TOOL)

    @property
    def _asks(self) -> list[Entry]:
        """The user messages in the context that are long enough to be clipped."""
        entries = (self._log[served.sequence] for served in self.context.history if served.sequence)
        return [entry for entry in entries if entry.facts.user_tokens > LEAST_PASTE_TOKENS and not entry.pin]

    def _adopt(self, limit: int, excess: int) -> View:
        view, log = self.context.view, self._log
        checkpoint = freeing(excess, limit, view, log, self._committed)
        return adopting(checkpoint, view, log) if checkpoint else view

    def _stub(self, limit: int, excess: int) -> View:
        view = self.context.view
        through, stubbing = view.stubbed_through, replace(view, stubbed_through=limit)
        tail = [(s, self._log[s.sequence]) for s in self.context.history if s.sequence > max(through, view.start - 1)]
        # To stub an output that a later result points at frees nothing, since that result is then served with it.
        pointed_at = {output.original.nearest for _, entry in tail for output in entry.facts.outputs if output.original}
        for served, entry in tail:
            if excess > 0 and served.sequence < limit:
                beyond = (full_tokens(output) - stubbing.output_limit(entry, output) for output in entry.facts.outputs)
                if saving := sum(int(tokens) for tokens in beyond if tokens > 0):
                    excess -= 0 if served.sequence in pointed_at else min(saving, served.tokens)
                    through = max(through, served.sequence)
        return replace(view, stubbed_through=through)

    def _leave_out(self, limit: int, excess: int) -> View:
        """Whole tasks, and then rounds of the task that the limit is in."""
        view, log = self.context.view, self._log
        if limit <= view.start:
            return view
        last_task, shortest = log.place(limit).task, replace(view, start=limit)
        loads = kept_rounds(shortest, log, self.context.policy, self.context.count)
        staying = {*bridged(shortest, log), *(entry.sequence for entries in loads for entry in entries)}
        freed = -self.context.cost_of_leaving_out()
        for served in self.context.history:
            if served.sequence >= limit:
                break
            if served.sequence > view.start and freed >= excess:
                place = log.place(served.sequence)
                if served.sequence == (place.round if place.task == last_task else place.task):
                    return replace(view, start=served.sequence)
            if served.sequence not in staying:
                freed += served.tokens
        return shortest if freed > 0 else view

    def _clip(self, at_least: int = 0) -> View:
        """Gives the newest round's outputs two thirds of what the rest leaves; small ones stay whole."""
        log = self._log
        bare = replace(self.context.view, clipped_round=log.end.round, clip_tokens=0)
        sizes = sorted(
            output_tokens(output, bare, log)
            for entry in log.newest_round()
            for output in entry.facts.outputs
            if bare.output_limit(entry, output) <= STUB_TOKENS
        )
        if not sizes or sizes[-1] <= STUB_TOKENS:
            return self.context.view
        allowance = max((self._budget - self.context.of(bare, self._recollection).tokens) * 2 // 3, at_least)
        return replace(bare, clip_tokens=fair_share(sizes, allowance))

    def _clip_pastes(self, entries: list[Entry], at_least: int = 0) -> View:
        """Gives them half of what the rest leaves, since they stay for as long as their task goes on."""
        view = self.context.view
        if not entries:
            return view
        shown = {entry.sequence for entry in self._asks}
        others = {sequence: limit for sequence, limit in view.pastes if sequence in shown}

        def limited(limit: int) -> View:
            return replace(view, pastes=tuple(sorted((others | {e.sequence: limit for e in entries}).items())))

        bare = self.context.of(limited(LEAST_PASTE_TOKENS), self._recollection)
        allowance = max((self._budget - bare.tokens + LEAST_PASTE_TOKENS * len(entries)) // 2, at_least)
        return limited(max(fair_share([entry.facts.user_tokens for entry in entries], allowance), LEAST_PASTE_TOKENS))

    def _clip_pastes_anew(self) -> bool:
        known = dict(self.context.view.pastes)
        return self._take("clip_paste", self._clip_pastes([entry for entry in self._asks if entry.sequence in known]))

    def _cut_memory(self) -> View:
        if not self.context.view.checkpoint.number:
            return self.context.view
        return replace(self.context.view, memory_limit=self._cut_size(self.context.memory_tokens))

    def _cut_carried(self) -> View:
        if not self.context.carried_tokens:
            return self.context.view
        return replace(self.context.view, carried_limit=self._cut_size(self.context.carried_tokens))

    def _cut_size(self, tokens: int) -> int:
        """The limit for a part that has so many tokens now: two thirds of what the rest leaves."""
        return max((self._budget - (self.context.tokens - tokens)) * 2 // 3, 0)
