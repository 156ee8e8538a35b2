"""Searches a session: the index for what is compacted, and the messages themselves for the rest."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.formats import Reading, Role, read
from dreamd_server.search import ranking
from dreamd_server.search.scope import Scope, Stored
from dreamd_server.search.terms import folded, hashed, readable, terms
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Database, StaleRead
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path, Span

_MOST_SESSIONS = 5_000
_MOST_TERMS = 48
_MOST_POSTINGS = 20_000  # the newest, for each term
_LEAST_READ = 50  # candidates whose text is judged
_MOST_READ = 2_000  # while looking for the exact phrase among those with all its terms
RECALL = "recall"  # the model's search tool, whose calls and results only repeat other messages
_REPLY_ITEMS = 4  # read to find a result's call


class Hit(Struct, frozen=True):
    session_id: str
    sequence: int
    role: Role
    at: float
    snippet: str
    exact: bool
    is_echo: bool = False  # it matches only in a call or a result of the recall tool
    branch: int = 0  # if it is set aside


def search(record: Record, archive: StoredArchive, query: str, limit: int, set_aside: bool = False) -> list[Hit]:
    return _Search(record, archive, Scope(archive, set_aside), readable(query).strip()).best(limit)


class Found(Struct, frozen=True):
    hits: list[Hit]
    sessions: int
    is_partial: bool


def search_sessions(database: Database, tenant: str, labels: Mapping[str, str], query: str, limit: int) -> Found:
    found = records.page(database, tenant, "", labels, _MOST_SESSIONS + 1)
    hits: list[Hit] = []
    for record in found[:_MOST_SESSIONS]:
        with suppress(StaleRead):
            hits += search(record, StoredArchive(database, record), query, limit)
    hits.sort(key=lambda hit: (hit.is_echo, not hit.exact, -hit.at))
    return Found(hits[:limit], len(found[:_MOST_SESSIONS]), len(found) > _MOST_SESSIONS)


class _Search:
    def __init__(self, record: Record, archive: StoredArchive, scope: Scope, query: str) -> None:
        self._record, self._archive, self._scope, self._query = record, archive, scope, query
        self._terms = sorted(terms(query), key=lambda term: (-len(term), term))[:_MOST_TERMS]
        self._weights: defaultdict[Stored, dict[str, float]] = defaultdict(dict)  # of the terms that a message has
        self._judged: dict[Stored, tuple[tuple[bool, int, float, bool, int], Hit]] = {}
        self._exact_hits = 0

    def best(self, limit: int) -> list[Hit]:
        if not (self._query and self._scope.size):
            return []
        exact_in_tail = self._weigh_terms()
        by_weight = sorted(self._weights, key=lambda message: (-sum(self._weights[message].values()), -message[1]))
        for position, message in enumerate(by_weight[:_MOST_READ]):
            may_be_exact = self._exact_hits < limit and len(self._weights[message]) == len(self._terms)
            if position >= max(_LEAST_READ, 2 * limit) and not may_be_exact:
                break
            self._judge(message)
        for message in exact_in_tail[-_LEAST_READ - limit :]:
            self._judge(message)
        if self._exact_hits < limit and len(self._query.split()) == 1:
            # A piece of a word, such as the start of a hash, is in no index.
            for message in self._indexed_containing_query()[-_LEAST_READ - limit :]:
                self._judge(message)
        return [hit for _, hit in sorted(self._judged.values(), key=lambda judged: judged[0], reverse=True)[:limit]]

    def _weigh_terms(self) -> list[Stored]:
        """Returns the unindexed messages that have the whole query."""
        wanted, having = folded(self._query), {term: self._postings(term) for term in self._terms}
        exact = []
        for run, entry in self._archive.scan(self._scope.unindexed):
            text = self._text(entry)
            plain = folded(text)
            if wanted in plain:
                exact.append((run, entry.sequence))
            if any(ranking.needle(term) in plain for term in self._terms):
                for term in terms(text).intersection(self._terms):
                    having[term].add((run, entry.sequence))
        for term, messages in having.items():
            weight = ranking.rarity(len(messages), self._scope.size)
            for message in messages:
                self._weights[message][term] = weight
        return exact

    def _postings(self, term: str) -> set[Stored]:
        found = self._archive.postings(self._scope.runs, hashed(term, self._record.salt), _MOST_POSTINGS)
        return {message for message in found if self._scope.branch(message) is not None}

    def _indexed_containing_query(self) -> list[Stored]:
        wanted = folded(self._query)
        # Parsing is most of the cost, and JSON spells letters and digits as they are unless it has \u escapes.
        piece = max(re.findall(r"[^\W_]+", wanted), key=len, default="")
        return [
            (run, entry.sequence)
            for run, entry in self._archive.scan(self._scope.indexed)
            if ("\\u" in entry.json or piece in folded(readable(entry.json))) and wanted in folded(self._text(entry))
        ]

    def _text(self, entry: Entry) -> str:
        return readable(read(self._record.state.format, entry.json).full_text)

    def _without_recall(self, run: int, entry: Entry, reading: Reading) -> Reading:
        calls = reading.calls
        if reading.results:
            first = entry.place.round
            reply = self._archive.along(Path(run)).entries(first, min(first + _REPLY_ITEMS, entry.sequence) - 1)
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

    def _judge(self, message: Stored) -> None:
        if message in self._judged:
            return
        (run, sequence), branch = message, self._scope.branch(message) or 0
        ((_, entry),) = self._archive.scan([Span(run, sequence, sequence)])
        reading = read(self._record.state.format, entry.json)
        own = self._without_recall(run, entry, reading)
        is_source = own == reading or self._matches(readable(own.full_text))
        text = readable((own if is_source else reading).full_text)
        match = ranking.match(self._query, text, self._weights.get(message, {}))
        self._exact_hits += is_source and match.exactness > 0
        rank = (is_source, match.exactness, match.score, not branch, sequence)
        about = self._record.id, sequence, entry.facts.role, entry.at or self._record.updated_at
        self._judged[message] = rank, Hit(*about, match.snippet, match.is_exact, not is_source, branch)
