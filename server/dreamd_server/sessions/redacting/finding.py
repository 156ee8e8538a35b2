"""Finds the messages that a redaction changes, on every branch, and what each becomes. This needs no lock."""

from collections.abc import Sequence

from msgspec import Struct

from dreamd_server.core.entry import Entry, Facts
from dreamd_server.core.incoming import MESSAGE_TOKENS, Count
from dreamd_server.core.recounting import refreshed
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, dump, parse
from dreamd_server.formats.redacting import Text, emptied
from dreamd_server.formats.sameness import key_of_json
from dreamd_server.sessions.reading import read_message
from dreamd_server.sessions.requests import Posted
from dreamd_server.store import branches, redacting
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.runs import Span

_FEW_TOKENS = 3  # such as "Yes, please"


class Target(Struct, frozen=True):
    """What to redact: a text, or else whole messages."""

    text: Text | None = None
    sequences: Sequence[int] = ()
    branch: int = 0


class Change(Struct, frozen=True):
    json: str
    facts: Facts
    content_key: str  # of what it was
    is_common: bool  # the same words elsewhere in a list are another message, which stays


class _Named:
    """The messages to empty. A copy on another branch goes with each, unless its words are common ones."""

    def __init__(self, target: Target, archive: StoredArchive) -> None:
        along, end = branches.along(archive, target.branch)
        self._sequences = set(target.sequences)
        if outside := [sequence for sequence in self._sequences if not 1 <= sequence <= end]:
            what = f"branch {target.branch}" if target.branch else "the log"
            raise InvalidInput(f"there is no message {min(outside)} to redact: {what} runs from 1 to {end}")
        entries = [along.entries(sequence, sequence)[0] for sequence in self._sequences]
        self.tokens = {entry.facts.tokens for entry in entries}  # a quick test for a copy
        self._contents = {entry.sequence: key_of_json(entry.json) for entry in entries}
        pages = along.pages(1, end) if entries else ()
        others = (entry for page in pages for entry in page if entry.sequence not in self._sequences)
        self.common = {key_of_json(entry.json) for entry in others if entry.facts.tokens in self.tokens}
        self.common |= {self._contents[entry.sequence] for entry in entries if _is_a_few_words(entry.facts)}
        self._anywhere = set(self._contents.values()) - self.common

    def has(self, json: str, sequence: int = 0) -> bool:
        content = key_of_json(json)
        return content in self._anywhere or content == self._contents.get(sequence)


def _is_a_few_words(facts: Facts) -> bool:
    return facts.tokens <= MESSAGE_TOKENS + _FEW_TOKENS and not (facts.calls or facts.outputs)


class Findings:
    def __init__(self, target: Target, archive: StoredArchive, count: Count) -> None:
        record = archive.record
        self.changes: dict[tuple[int, int], Change] = {}  # by run and sequence
        self.kept_changes: dict[tuple[str, str], str] = {}  # to what earlier redactions keep, by key and place
        self.unanswered: dict[int, int] = {}  # by run: its last message, if that was synced and has no reply yet
        self._text, self._count, self._format = target.text, count, record.state.format
        self.session_key, self._redactions = record.key, record.state.redactions
        self._searched: dict[int, int] = {}  # by run, its last message so far
        self._named = _Named(target, archive)
        self.catch_up(archive)

    def holds_for(self, archive: StoredArchive) -> bool:
        """Whether the findings are still true. Only another redaction can change a row that has been searched."""
        return (self.session_key, self._redactions) == (archive.record.key, archive.record.state.redactions)

    def catch_up(self, archive: StoredArchive) -> None:
        """Reads the messages that it has not read yet."""
        for run, first, last in branches.message_spans(archive.database, archive.record.key):
            if (start := max(first, self._searched.get(run, 0) + 1)) <= last:
                for _, entry in archive.scan([Span(run, start, last)]):
                    may_have_it = self._text or entry.facts.tokens in self._named.tokens
                    if may_have_it and not entry.facts.unpins and (json := self._redacted(entry.json, entry.sequence)):
                        self.changes[run, entry.sequence] = self._change(entry, json)
                self._searched[run] = last
                self.unanswered[run] = last if entry.key and entry.place.last_reply < last else 0
        for key, place, stored in redacting.bodies(archive.database, archive.record.key):
            if json := self._redacted(stored):
                self.kept_changes[key, place] = json

    def _redacted(self, stored: str, sequence: int = 0) -> str | None:
        dialect = DIALECTS[self._format]
        if self._text:
            return self._text.removed_from_message(stored, dialect)
        if not self._named.has(stored, sequence):
            return None
        return json if (json := emptied(stored, dialect)) != dump(parse(stored)) else None

    def _change(self, entry: Entry, json: str) -> Change:
        read = read_message(self._format, f"message {entry.sequence}, once redacted,", Posted(json), self._count)
        content = key_of_json(entry.json)
        return Change(json, refreshed(entry.facts, read.facts), content, content in self._named.common)
