"""When a view takes up a committed checkpoint."""

from msgspec.structs import replace

from dreamd_server.core.archive import Segment
from dreamd_server.core.layout.carrying import shares
from dreamd_server.core.log import Log
from dreamd_server.core.policy import Policy
from dreamd_server.core.segments import is_worth_it
from dreamd_server.core.view import View, bridged, with_pins_leading

_CACHE_READ, _CACHE_WRITE = 0.1, 1.25  # prices, as multiples of a plain input token
_RECENT_TOKENS = 8_000


def adopting(checkpoint: Segment, view: View, log: Log) -> View:
    """The view with that checkpoint. Inside a task, the checkpoint's last round stays in the tail."""
    start = checkpoint.last_sequence + 1 if checkpoint.ends_task else log.place(checkpoint.last_sequence).round
    return with_pins_leading(replace(view, checkpoint=checkpoint, start=max(start, view.start)), log)


def unadopted(view: View, committed: int) -> range:
    return range(view.checkpoint.number + 1, committed + 1)


def adopting_before(sequence: int, view: View, log: Log, committed: int) -> View:
    """The view with the newest committed checkpoint that ends before that message."""
    newest = _newest(sequence, view, log, committed, ending_task=False)
    return adopting(newest, view, log) if newest else view


def rebuilt(log: Log, policy: Policy, committed: int, compacted_through: int) -> View:
    """A view with no shortening, from the newest checkpoint before the kept tasks that no paste holds back.

    Up to `compacted_through`, a caller has asked for compaction, and nothing is held back.
    """
    view, before = with_pins_leading(View(), log), log.kept_start(policy.keep_tasks)
    if compacted_through:
        view = adopting_before(min(compacted_through + 1, before), view, log, committed)
    while newest := _newest(before, view, log, committed, ending_task=False):
        if not (before := _paste_holding_back(newest, view, log, policy)):
            return adopting(newest, view, log)
    return view


def between_tasks(view: View, log: Log, policy: Policy, committed: int) -> View:
    """Adopts the newest checkpoint before the kept tasks, if that is worth a cold prompt cache.

    Only here does a context that fits change without being asked to.
    """
    view = with_pins_leading(view, log)
    before = kept_start = log.kept_start(policy.keep_tasks)
    mends_a_gap = bool(view.left_out) or not view.checkpoint.ends_task
    while newest := _newest(before, view, log, committed, ending_task=True):
        replaced = newest.covered_tokens - view.checkpoint.covered_tokens
        if not (mends_a_gap or is_worth_it(replaced, log.tokens_from(kept_start), policy)):
            break
        if not (before := _paste_holding_back(newest, view, log, policy)):
            return adopting(newest, view, log)
    return view


def when_it_pays(view: View, log: Log, policy: Policy, committed: int, calls: float) -> View:
    """For the proxy: with the newest checkpoint before the kept tasks, if so many calls to come repay the change.

    The provider then caches the memory and the tail anew, and each call reads less.
    """
    before = log.kept_start(policy.keep_tasks)
    while newest := _newest(before, view, log, committed, ending_task=True):
        replaced = newest.covered_tokens - view.checkpoint.covered_tokens
        memory = policy.memory_limit(newest.covered_tokens, 0)
        rewritten = log.tokens_from(newest.last_sequence + 1) - log.tokens_from(log.end.round) + memory
        saved = replaced - (0 if view.checkpoint.number else memory)
        pays = saved * _CACHE_READ * calls >= rewritten * (_CACHE_WRITE - _CACHE_READ)
        if not (pays or view.left_out):
            break
        if not (before := _paste_holding_back(newest, view, log, policy)):
            return adopting(newest, view, log)
    return view


def when_cold(view: View, log: Log, policy: Policy, committed: int) -> View:
    """For the proxy, once the provider's cache has expired and a change costs nothing.

    It also reaches into the kept tasks, but leaves their newest messages.
    """
    numbers, kept_start = unadopted(view, committed), log.kept_start(policy.keep_tasks)
    for checkpoint in reversed(log.archive.segments(numbers) if numbers else ()):
        is_old = (
            checkpoint.last_sequence < kept_start or log.tokens_from(checkpoint.last_sequence + 1) >= _RECENT_TOKENS
        )
        if is_old and not _paste_holding_back(checkpoint, view, log, policy):
            return adopting(checkpoint, view, log)
    return view


def freeing(tokens: int, before: int, view: View, log: Log, committed: int) -> Segment | None:
    """The oldest committed checkpoint that frees so many tokens, or else the newest that ends before that message."""
    numbers = unadopted(view, committed)
    candidates = [s for s in log.archive.segments(numbers) if s.last_sequence < before] if numbers else []
    goal = log.place(view.start - 1).unpinned_tokens + tokens
    return next((s for s in candidates if s.covered_tokens >= goal), candidates[-1]) if candidates else None


def over_budget(tokens: int, view: View, log: Log, policy: Policy, committed: int) -> View:
    """For the proxy, whose budget only adopts: frees so many tokens, as far as no paste holds that back."""
    before = log.end.round
    while checkpoint := freeing(tokens, before, view, log, committed):
        if not (before := _paste_holding_back(checkpoint, view, log, policy)):
            return adopting(checkpoint, view, log)
    return view


def _newest(before: int, view: View, log: Log, committed: int, ending_task: bool) -> Segment | None:
    numbers = unadopted(view, committed)
    return log.archive.newest_segment(numbers, before, ending_task) if numbers else None


def _paste_holding_back(checkpoint: Segment, view: View, log: Log, policy: Policy) -> int:
    """The first recent paste that the model sees now and would lose with that checkpoint, or 0."""
    recent = [
        sequence
        for sequence in _pastes_not_carried(checkpoint, log, policy)
        if sequence <= checkpoint.last_sequence and log.tokens_from(sequence + 1) < policy.window
    ]
    if not recent:
        return 0
    gone = _pastes_not_carried(view.checkpoint, log, policy).union(s for s in recent if s in view.left_out)
    gone = {sequence for sequence in gone if sequence < view.start}.difference(bridged(view, log))
    return min(set(recent) - gone, default=0)


def _pastes_not_carried(checkpoint: Segment, log: Log, policy: Policy) -> set[int]:
    items = log.memory(checkpoint.number).carried if checkpoint.number else ()
    given = shares(items, policy.carried_limit)
    return {item.sequence for item in items if not (item.is_instruction or item in given)}
