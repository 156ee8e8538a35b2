"""How one round appears in a context. It takes a message at a time, and never takes back what it gave."""

from collections.abc import Collection

from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import Count
from dreamd_server.core.layout import serving
from dreamd_server.core.layout.serving import Served
from dreamd_server.core.log import Log
from dreamd_server.core.rounds import Round
from dreamd_server.core.view import View
from dreamd_server.formats import Placing, Role, parse


class RoundLayout:
    def __init__(self, start: int, view: View, log: Log, count: Count, abandoned_spans: Collection[str] = ()) -> None:
        self.start = start
        self._view, self._log, self._count, self._abandoned_spans = view, log, count, abandoned_spans
        self._dialect = log.dialect
        self._round = Round(log.dialect)
        self._asides: list[Entry] = []  # pins and late results wait, so as not to part a call from its result
        self._reasoning: list[Served] = []  # waits for the item that it belongs to, and goes if none comes

    def add(self, entry: Entry, thinking_is_stale: bool) -> list[Served]:
        facts, laid = entry.facts, []
        if entry.pin or (self._round.open_calls and serving.is_quoted(entry, self._view)):
            self._asides.append(entry)
        elif facts.is_reasoning:
            self._reasoning.append(serving.verbatim(entry))
        else:
            laid = serving.fillers(self._round.add(facts), self._dialect, self._count)
            if facts.is_from_the_model:
                laid += self._reasoning
            self._reasoning = []
            laid += self._serve(entry, thinking_is_stale)
        return laid + self._released_asides() if self._asides and not self._round.is_waiting else laid

    def close(self) -> list[Served]:
        return serving.fillers(self._round.open_calls, self._dialect, self._count) + self._released_asides()

    def _released_asides(self) -> list[Served]:
        asides, self._asides = self._asides, []
        laid = [served for entry in asides for served in self._serve(entry, thinking_is_stale=True)]
        return [serving.from_the_user(s, self._dialect) if self._goes_to_the_user(s) else s for s in laid]

    def _goes_to_the_user(self, aside: Served) -> bool:
        """Not every model that takes its system prompt apart also takes a system message among the others."""
        is_system = self._dialect.takes_system_apart and aside.role is Role.SYSTEM
        return is_system and self._dialect.placing(parse(aside.json)) is Placing.AS_TEXT

    def _serve(self, entry: Entry, thinking_is_stale: bool) -> list[Served]:
        return serving.serve(entry, self._view, self._log, self._count, thinking_is_stale, self._abandoned_spans)
