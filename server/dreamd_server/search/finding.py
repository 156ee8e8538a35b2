"""Searches a session: the index for what is compacted, and the messages themselves for the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.formats import Reading, Role, read
from dreamd_server.search import ranking
from dreamd_server.search.terms import folded, hashed, readable, terms
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.records import Record

_MOST_TERMS = 48
_MOST_POSTINGS = 20_000  # the newest, for each term
_LEAST_READ = 50  # candidates whose text is judged
_MOST_READ = 2_000  # while looking for the exact phrase among those with all its terms
RECALL = "recall"  # the model's search tool, whose calls and results only repeat other messages
_REPLY_ITEMS = 4  # read to find a result's call


class Hit(Struct, frozen=True):
    sequence: int
    role: Role
    snippet: str
    is_echo: bool = False  # it matches only in a call or a result of the recall tool


def search(record: Record, archive: StoredArchive, query: str, limit: int) -> list[Hit]:
    return _Search(record, archive, readable(query).strip()).best(limit)


class _Search:
    def __init__(self, record: Record, archive: StoredArchive, query: str) -> None:
        self._record, self._archive, self._query = record, archive, query
        self._terms = sorted(terms(query), key=lambda term: (-len(term), term))[:_MOST_TERMS]
        self._weights: defaultdict[int, dict[str, float]] = defaultdict(dict)  # by message, of the terms that it has
        self._judged: dict[int, tuple[tuple[bool, int, float, int], Hit]] = {}
        self._exact_hits = 0

    def best(self, limit: int) -> list[Hit]:
        state = self._record.state
        if not self._query:
            return []
        exact_in_tail = self._weigh_terms()
        by_weight = sorted(self._weights, key=lambda sequence: (-sum(self._weights[sequence].values()), -sequence))
        for position, sequence in enumerate(by_weight[:_MOST_READ]):
            may_be_exact = self._exact_hits < limit and len(self._weights[sequence]) == len(self._terms)
            if position >= max(_LEAST_READ, 2 * limit) and not may_be_exact:
                break
            self._judge(sequence)
        for sequence in exact_in_tail[-_LEAST_READ - limit :]:
            self._judge(sequence)
        if self._exact_hits < limit and len(self._query.split()) == 1:
            # A piece of a word, such as the start of a hash, is in no index.
            for sequence in self._containing_query(state.committed_through)[-_LEAST_READ - limit :]:
                self._judge(sequence)
        return [hit for _, hit in sorted(self._judged.values(), key=lambda judged: judged[0], reverse=True)[:limit]]

    def _weigh_terms(self) -> list[int]:
        """Returns the unindexed messages that have the whole query."""
        state, wanted = self._record.state, folded(self._query)
        having = {
            term: set(self._archive.postings(hashed(term, self._record.salt), _MOST_POSTINGS)) for term in self._terms
        }
        exact = []
        for entry in self._entries(state.committed_through + 1, state.log.last_sequence):
            text = self._text(entry)
            plain = folded(text)
            if wanted in plain:
                exact.append(entry.sequence)
            if any(ranking.needle(term) in plain for term in self._terms):
                for term in terms(text).intersection(self._terms):
                    having[term].add(entry.sequence)
        for term, sequences in having.items():
            weight = ranking.rarity(len(sequences), max(state.log.last_sequence, len(sequences)))
            for sequence in sequences:
                self._weights[sequence][term] = weight
        return exact

    def _containing_query(self, last: int) -> list[int]:
        wanted = folded(self._query)
        # Parsing is most of the cost, and JSON spells letters and digits as they are unless it has \u escapes.
        piece = max(re.findall(r"[^\W_]+", wanted), key=len, default="")
        likely = (e for e in self._entries(1, last) if "\\u" in e.json or piece in folded(readable(e.json)))
        return [entry.sequence for entry in likely if wanted in folded(self._text(entry))]

    def _entries(self, first: int, last: int) -> Iterator[Entry]:
        return chain.from_iterable(self._archive.pages(first, last))

    def _text(self, entry: Entry) -> str:
        return readable(read(self._record.state.format, entry.json).full_text)

    def _without_recall(self, entry: Entry, reading: Reading) -> Reading:
        calls = reading.calls
        if reading.results:
            first = entry.place.round
            reply = self._archive.entries(first, min(first + _REPLY_ITEMS, entry.sequence) - 1)
            asking = (read(self._record.state.format, e.json) for e in reply if e.facts.calls and RECALL in e.json)
            calls = [call for item in asking for call in item.calls]
        recalls = {call.id for call in calls if call.name == RECALL}
        return replace(
            reading,
            calls=[call for call in reading.calls if call.id not in recalls],
            results=[result for result in reading.results if result.call_id not in recalls],
        )

    def _matches(self, text: str) -> bool:
        return folded(self._query) in folded(text) or not terms(text).isdisjoint(self._terms)

    def _judge(self, sequence: int) -> None:
        if sequence in self._judged:
            return
        (entry,) = self._archive.entries(sequence, sequence)
        reading = read(self._record.state.format, entry.json)
        own = self._without_recall(entry, reading)
        is_source = own == reading or self._matches(readable(own.full_text))
        text = readable((own if is_source else reading).full_text)
        match = ranking.match(self._query, text, self._weights.get(sequence, {}))
        self._exact_hits += is_source and match.exactness > 0
        rank = (is_source, match.exactness, match.score, sequence)
        self._judged[sequence] = rank, Hit(sequence, entry.facts.role, match.snippet, is_echo=not is_source)
