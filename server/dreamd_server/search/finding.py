"""One search: ranks the messages of its scope, then reads the best of them and any that may have the whole query."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.formats import Reading, Role, read
from dreamd_server.search import ranking, terms
from dreamd_server.search.document import document
from dreamd_server.search.matching import Exactness, Phrase
from dreamd_server.search.scope import Position, Scope, Strand
from dreamd_server.search.tally import Tally
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path, Span

RECALL = "recall"  # the model's search tool, whose calls and results only repeat other messages
_REPLY_ITEMS = 4  # read to find a result's call
_MOST_TERMS = 48
_SPARE = 20  # candidates that are read beyond the limit
_ROUNDS = 10  # of reading further candidates, while those before turn out to be recall's own
# While looking for the whole query. The first is for the one session that a search is about, the second for all others.
_MOST_WITH_ALL_TERMS, _MOST_OTHERS_WITH_ALL_TERMS = 2_000, 200
_MOST_OTHER_TOKENS_SCANNED = 25_000  # for a piece of a word, which is in no index
_OTHER_PROMPTS_WEIGHT = 0.1  # many sessions have the same one
_QUESTION = re.compile(r"\A(?:wh(?:at|en|ere|ich|om?|ose|y)|how)\b|[?\uff1f\u061f]\Z", re.IGNORECASE)


class Hit(Struct, frozen=True):
    session_id: str
    sequence: int
    role: Role
    at: float
    snippet: str
    exactness: Exactness
    is_echo: bool  # it matches only in a call or a result of the recall tool
    branch: int  # if it is set aside

    @property
    def exact(self) -> bool:
        return self.exactness >= Exactness.WHOLE


def search(record: Record, archive: StoredArchive, query: str, limit: int, set_aside: bool = False) -> list[Hit]:
    """Searches one session."""
    one = Search(archive.database, query)
    one.cover_home(archive, set_aside)
    return one.best(limit)


class Search:
    """Give it what to cover, in the order of preference, and then ask once for the best."""

    def __init__(self, database: Database, query: str) -> None:
        query = terms.readable(query).strip()
        self._words, self._phrase = len(query.split()), Phrase(query)
        self._is_asking = bool(_QUESTION.search(query))
        self._weights = terms.weights(query)
        self._terms = sorted(self._weights, key=lambda term: (-len(term), term))[:_MOST_TERMS]
        self._scope = Scope()
        self._tally = Tally(database, self._scope, self._terms)
        self._scores = ranking.Scores({}, {}, set())
        self._hits: dict[Position, Hit] = {}
        self._exact_hits = 0

    def cover_home(self, archive: StoredArchive, set_aside: bool = False) -> None:
        self._tally.add(self._scope.add(archive, is_home=True, with_set_aside=set_aside))

    def cover_others(self, archives: Iterable[StoredArchive]) -> None:
        self._tally.add([strand for archive in archives for strand in self._scope.add(archive)])

    def best(self, limit: int) -> list[Hit]:
        if not self._words:
            return []
        self._scores = ranking.scores(self._tally, self._weights)
        for position in self._tally.prompts & self._scores.own.keys():
            if not self._scope.strand(position).is_home:
                self._scores.own[position] *= _OTHER_PROMPTS_WEIGHT
        self._judge_best(limit + _SPARE, with_neighbours=False)
        self._seek_phrase(self._scope.read(self._having_all_terms()), limit)
        if self._words == 1 or not self._terms:
            self._seek_phrase(self._scope.scan(self._worth_scanning()), limit)
        # A message with none of the words may answer a question, but is no hit for a name, or a phrase that was found.
        # A question that was found has been asked before, or is the user's latest message, and still wants its answer.
        if self._words > 1 and (self._is_asking or not self._exact_hits):
            self._judge_best(limit + _SPARE, with_neighbours=True)
        return list(islice(self._ranked(), limit))

    def _judge_best(self, count: int, with_neighbours: bool) -> None:
        own = self._scores.own
        for _ in range(_ROUNDS):
            matching = len(own)  # judging takes out those that match only in dreamd's own words
            best = (p for p in ranking.best_first(own) if p in own or (with_neighbours and self._scope.span(p)))
            for position, entry in self._scope.read([p for p in islice(best, count) if p not in self._hits]):
                self._judge(position, entry)
            if len(own) == matching:
                return

    def _having_all_terms(self) -> list[Position]:
        own = self._scores.own
        unread = sorted(
            ((own[p], p) for p in self._scores.with_all_terms - self._hits.keys() if p in own), reverse=True
        )
        home = (position for _, position in unread if self._scope.strand(position).is_home)
        others = (position for _, position in unread if not self._scope.strand(position).is_home)
        return [*islice(home, _MOST_WITH_ALL_TERMS), *islice(others, _MOST_OTHERS_WITH_ALL_TERMS)]

    def _worth_scanning(self) -> list[tuple[Strand, Span]]:
        parts, room = [], _MOST_OTHER_TOKENS_SCANNED
        for strand in self._scope.strands:
            if not strand.is_home and (room := room - strand.archive.record.state.usage.history_tokens) < 0:
                break
            parts += [(strand, span) for span in strand.spans]
        return parts

    def _seek_phrase(self, messages: Iterator[tuple[Position, Entry]], limit: int) -> None:
        """Until there are enough exact hits. Of those that have it inside a word, the last few are kept."""
        inside: list[Position] = []
        while self._exact_hits < limit and (message := next(messages, None)):
            position, entry = message
            if position in self._hits or not self._phrase.may_be_in(entry.json):
                continue
            format = self._scope.strand(position).archive.record.state.format
            exactness = self._phrase.exactness(document(format, entry.json).text)
            if exactness >= Exactness.WHOLE:
                self._judge(position, entry)
            elif exactness:
                inside.append(position)
        for position, entry in self._scope.read(sorted(inside)[-limit - _SPARE :]):
            self._judge(position, entry)

    def _judge(self, position: Position, entry: Entry) -> None:
        if entry.facts.unpins:  # nobody said it
            self._scores.own.pop(position, None)
            return
        strand = self._scope.strand(position)
        record = strand.archive.record
        (text, speaker), is_echo = document(record.state.format, entry.json), False
        if recalls := self._recalls(position, entry):
            own_text = _without_calls(read(record.state.format, entry.json), recalls)
            is_echo = not self._matches(own_text)
            text = text if is_echo else own_text
        exactness, snippet = self._phrase.match(text, self._scores.rarities)
        about = record.id, entry.sequence, entry.facts.role, entry.at or record.updated_at
        hit = self._hits[position] = Hit(*about, snippet, exactness, is_echo, strand.branch)
        self._exact_hits += hit.exact and not is_echo and not self._is_others_prompt(position)
        # It may have none of the terms because another word has the same hash.
        if is_echo or not any(terms.may_have_any(terms.folded(part), self._terms) for part in (speaker, text)):
            self._scores.own.pop(position, None)

    def _ranked(self) -> Iterator[Hit]:
        own, ranks, prompts = self._scores.own, [], set()
        for position, hit in self._hits.items():
            score, is_prompt = ranking.with_neighbours(own, position), self._is_others_prompt(position)
            if hit.snippet and (score or hit.exactness):
                ranks.append((not hit.is_echo, hit.exact, not is_prompt, hit.exactness, score, position))
        for *_, position in sorted(ranks, reverse=True):
            hit = self._hits[position]
            if self._is_others_prompt(position):
                if hit.snippet in prompts:
                    continue
                prompts.add(hit.snippet)
            yield hit

    def _is_others_prompt(self, position: Position) -> bool:
        return position in self._tally.prompts and not self._scope.strand(position).is_home

    def _recalls(self, position: Position, entry: Entry) -> set[str]:
        """The ids of the recall tool's calls that it makes, or may answer."""
        archive, asking = self._scope.strand(position).archive, [entry]
        if entry.facts.outputs and (span := self._scope.span(position)):
            first = entry.place.round
            asking = (
                archive.along(Path(span.run)).salvaging().entries(first, min(first + _REPLY_ITEMS, entry.sequence) - 1)
            )
        readings = (read(archive.record.state.format, e.json) for e in asking if e.facts.calls and RECALL in e.json)
        return {call.id for reading in readings for call in reading.calls if call.name == RECALL}

    def _matches(self, text: str) -> bool:
        return bool(self._phrase.exactness(text) or terms.counted_among(text, self._terms))


def _without_calls(reading: Reading, ids: set[str]) -> str:
    """The message's text, less those calls and their results."""
    calls = [call for call in reading.calls if call.id not in ids]
    results = [result for result in reading.results if result.call_id not in ids]
    return terms.readable(replace(reading, calls=calls, results=results).full_text)
