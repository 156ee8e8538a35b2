"""The steps that fit a context into its budget, in the order of how little they cost the agent."""

from collections.abc import Callable

from msgspec.structs import replace

from dreamd_server.core.context import Context
from dreamd_server.core.serving import STUB_TOKENS
from dreamd_server.core.view import Bridge, View, adopting, unadopted, with_pins_leading

STEPS = ("adopt", "stub", "leave_out", "clip", "cut_memory", "thin_bridge")


def fitted(context: Context, committed: int) -> tuple[Context, list[str]]:
    """The context within its budget if that can be, and the steps that it took."""
    if context.fits:
        return context, []
    view = replace(with_pins_leading(context.view, context.log), memory_limit=None)
    for bridge in Bridge:
        fitting = _Fitting(context.of(replace(view, bridge=bridge)), committed)
        fitting.run()
        if fitting.context.fits:
            break
    return fitting.context, [*fitting.taken, *(["thin_bridge"] if bridge else [])]


class _Fitting:
    def __init__(self, context: Context, committed: int) -> None:
        self.context = context
        self.taken: dict[str, None] = {}
        self._log = context.log
        self._budget = context.policy.max_context_tokens
        self._committed = committed

    def run(self) -> None:
        steps: dict[str, Callable[[int], View]] = {
            "adopt": self._adopt,
            "stub": self._stub,
            "leave_out": self._leave_out,
        }
        for limit in (self._log.kept_start(self.context.policy.keep_tasks), self._log.end.round):
            if self.context.fits:
                return
            for name, step in steps.items():
                # Barely fitting is not enough: the next append would change the context again.
                while self.context.tokens > self._budget - self._room // 6 and self._take(name, step(limit)):
                    pass
        if not self.context.fits:
            self._take("clip", self._clip())
        if not self.context.fits and self._take("cut_memory", self._cut_memory()):
            self._take("clip", self._clip())

    def _take(self, name: str, view: View) -> bool:
        if view == self.context.view:
            return False
        self.context = self.context.of(view)
        self.taken[name] = None
        return True

    @property
    def _room(self) -> int:
        return max(self._budget - self.context.pinned_tokens - self.context.memory_tokens, 0)

    @property
    def _excess(self) -> int:
        """What a step should free, to leave a third of the room."""
        return self.context.tokens - (self._budget - self._room // 3)

    def _adopt(self, limit: int) -> View:
        """The oldest committed checkpoint that frees enough, or else the newest."""
        view, log = self.context.view, self._log
        numbers = unadopted(view, self._committed)
        candidates = [s for s in log.archive.segments(numbers) if s.last_sequence < limit] if numbers else []
        if not candidates:
            return view
        goal = log.place(view.start - 1).unpinned_tokens + self._excess
        return adopting(next((s for s in candidates if s.covered_tokens >= goal), candidates[-1]), view, log)

    def _stub(self, limit: int) -> View:
        view, excess = self.context.view, self._excess
        through = view.stubbed_through
        for served in self.context.history:
            if excess > 0 and view.stubbed_through < served.sequence < limit:
                outputs = self._log[served.sequence].facts.outputs
                if saving := sum(max(output.tokens - STUB_TOKENS, 0) for output in outputs):
                    excess -= min(saving, served.tokens)
                    through = max(through, served.sequence)
        return replace(view, stubbed_through=through)

    def _leave_out(self, limit: int) -> View:
        """Whole tasks, and then rounds of the task that the limit is in."""
        view, log, excess = self.context.view, self._log, self._excess
        last_task = log.place(limit)
        staying = log.place(limit - 1).asks if last_task.task < limit else ()  # as the bridge
        start, freed = limit, 0
        for served in self.context.history:
            if served.sequence >= limit:
                break
            if served.sequence > view.start and freed >= excess:
                place = log.place(served.sequence)
                if served.sequence == (place.round if place.task == last_task.task else place.task):
                    start = served.sequence
                    break
            if served.sequence not in staying:
                freed += served.tokens
        return replace(view, start=start) if freed and start > view.start else view

    def _clip(self) -> View:
        """Gives the newest round's outputs two thirds of what the rest leaves; small ones stay whole."""
        log = self._log
        sizes = sorted(o.tokens for entry in log.entries(log.end.round, log.last_sequence) for o in entry.facts.outputs)
        if not sizes or sizes[-1] <= STUB_TOKENS:
            return self.context.view
        bare = replace(self.context.view, clipped_round=log.end.round, clip_tokens=0)
        allowance = (self._budget - self.context.of(bare).tokens) * 2 // 3
        for done, size in enumerate(sizes):
            share = allowance // (len(sizes) - done)
            if size > share:
                break
            allowance -= size
        return replace(bare, clip_tokens=max(share, 0))

    def _cut_memory(self) -> View:
        left = self._budget - (self.context.tokens - self.context.memory_tokens)
        return replace(self.context.view, memory_limit=max(left * 2 // 3, 0))
