"""The model as one attempt uses it: under the back-off, which hears of each answer."""

from collections.abc import Callable

from dreamd_server import metrics
from dreamd_server.compactor.backoff import Backoff, SummarizerCall
from dreamd_server.logs import log
from dreamd_server.memory.protocol import Rejected, Source, Summarizer


class MustWait(Exception):
    """The model is needed during an outage, and it is not this call's turn to try it."""


class ModelInTurn:
    def __init__(self, model: Summarizer, backoff: Backoff, call: SummarizerCall) -> None:
        self.name = model.name
        self._model, self._backoff, self._call = model, backoff, call

    def draft(self, source: Source) -> str:
        return self._ask(lambda: self._model.draft(source))

    def condense(self, notes: str, tokens: int) -> str:
        try:
            return self._ask(lambda: self._model.condense(notes, tokens))
        except Rejected as rejected:
            log.warning("notes cut instead of condensed", cause=rejected.reason, error=str(rejected))
            raise

    def _ask(self, question: Callable[[], str]) -> str:
        if not self._backoff.admits(self._call):
            raise MustWait
        try:
            answer = question()
        except Rejected as rejected:
            metrics.SUMMARIZER_ERRORS.labels(rejected.reason).inc()
            self._backoff.answered(self._call)
            raise
        self._backoff.answered(self._call)
        return answer
