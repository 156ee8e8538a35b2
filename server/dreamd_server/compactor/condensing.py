"""The model's second task, merging old notes, under the same back-off as its drafts."""

from dreamd_server import metrics
from dreamd_server.compactor.backoff import Backoff
from dreamd_server.memory.protocol import Condenser, Rejected


class MustWait(Exception):
    """The notes need the model, and it is another call's turn to try it."""


class CondenserInTurn:
    def __init__(self, condenser: Condenser, backoff: Backoff, call: object) -> None:
        self.name = condenser.name
        self._condenser, self._backoff, self._call = condenser, backoff, call

    def condense(self, notes: str, tokens: int) -> str:
        if not self._backoff.admits(self._call):
            raise MustWait
        try:
            condensed = self._condenser.condense(notes, tokens)
        except Rejected as failure:
            metrics.SUMMARIZER_ERRORS.labels(failure.reason).inc()
            self._backoff.answered()
            raise
        self._backoff.answered()
        return condensed
