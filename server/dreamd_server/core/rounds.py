"""A round: one model reply with the results of its calls, or one user or system message."""

from dreamd_server.core.entry import Facts
from dreamd_server.formats import Dialect, Role

OpenCalls = list[tuple[str, str]]  # id and kind


class Round:
    """Follows one round, message by message. Results pair with its open calls, since real logs reuse ids."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.open_calls: OpenCalls = []
        self.open_spans: frozenset[str] = frozenset()
        self.last: Facts | None = None
        self.references = 0  # items that may each stand for a call that has no result yet
        self._running: set[str] = set()  # calls that need no result here, but may get one

    @property
    def is_waiting(self) -> bool:
        return bool(self.open_calls or self.open_spans)

    def takes(self, facts: Facts, is_unknown: bool) -> bool:
        """Whether the next message belongs to this round. If not, it abandons the calls that are open."""
        if self.last is None or facts.role in (Role.SYSTEM, Role.USER):
            return False
        if facts.role is Role.TOOL:
            if not facts.is_late or (self.is_waiting and not self._dialect.results_come_in_one_message):
                return True
            return any(output.call_id in self._running for output in facts.outputs)
        if self.open_calls:
            same_reply = self.last.role is Role.ASSISTANT and self._dialect.reply_is_several_items
            return same_reply or is_unknown or facts.is_approval
        if self.open_spans:
            return True
        starts_another_reply = self.last.is_answer and (facts.is_answer or facts.is_reasoning)
        return self._dialect.reply_is_several_items and self.last.role is Role.ASSISTANT and not starts_another_reply

    def add(self, facts: Facts) -> OpenCalls:
        """Returns the calls that this message abandons by answering only some."""
        self.last = facts
        self.references += facts.is_reference
        if facts.calls:
            self._running.update(facts.leaves_running)
            self.open_calls += [call for call in facts.calls if call[0] not in facts.leaves_running]
        if facts.opens_spans or facts.closes_spans:
            self.open_spans = self.open_spans.union(facts.opens_spans).difference(facts.closes_spans)
        for output in facts.outputs:
            if output.is_late or facts.is_text_output:
                continue
            if answered := next((call for call in self.open_calls if call[0] == output.call_id), None):
                self.open_calls.remove(answered)
            else:
                self.references -= 1
        if facts.role is Role.TOOL and self._dialect.results_come_in_one_message:
            if facts.has_text or any(output.is_late for output in facts.outputs):
                self.open_spans = frozenset()  # the provider resumes its own work only after bare results
            abandoned, self.open_calls = self.open_calls, []
            return abandoned
        return []
