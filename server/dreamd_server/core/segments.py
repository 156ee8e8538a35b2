"""The two rules that cut history into segments: the window, and the dream after a task."""

from dreamd_server.core.archive import Segment
from dreamd_server.core.log import Log
from dreamd_server.core.policy import Policy


def window_cut(log: Log, window: int, last_cut: Segment) -> Segment | None:
    """A full window, up to its latest task start or else its last whole round."""
    end = log.end
    if end.unpinned_tokens - last_cut.covered_tokens < window:
        return None
    return cut_before(end.task, log, last_cut) or cut_before(end.round, log, last_cut)


def dream_cut(log: Log, policy: Policy, last_cut: Segment) -> Segment | None:
    """Between tasks: the history before the kept ones, if that is worth it or completes a task that was cut."""
    kept_start = log.kept_start(policy.keep_tasks)
    older = cut_before(kept_start, log, last_cut)
    if older and (not last_cut.ends_task or is_worth_it(older.tokens, log.tokens_from(kept_start), policy)):
        return older
    return None


def is_worth_it(older_tokens: int, kept_tokens: int, policy: Policy) -> bool:
    """Each change of context makes the provider read the kept tasks again at the uncached price."""
    return policy.dream_tokens == 0 or older_tokens >= max(policy.dream_tokens, kept_tokens // 2)


def cut_before(sequence: int, log: Log, last_cut: Segment) -> Segment | None:
    """The uncut history before a round's first message, unless there is none."""
    if sequence <= last_cut.last_sequence + 1:
        return None
    covered = log.place(sequence - 1).unpinned_tokens
    if covered == last_cut.covered_tokens:
        return None
    ends_task = log.place(sequence).task == sequence
    tokens = covered - last_cut.covered_tokens
    return Segment(last_cut.number + 1, last_cut.last_sequence + 1, sequence - 1, ends_task, tokens, covered)
