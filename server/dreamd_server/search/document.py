"""A message as search sees it. Part of the store's format: changing it needs a migration that reindexes."""

from collections.abc import Iterable
from typing import NamedTuple

from dreamd_server.formats import Format, Role, read
from dreamd_server.search import terms

_MOST_INDEXED_CHARS = 1_000_000  # 32 MiB of ids would take the indexer a minute, and more RAM than all else
_CHARS_PER_TERM = 8
_LONGEST_NAME = 100


class Document(NamedTuple):
    text: str
    speaker: str  # counts for its rank, but is in no snippet and makes no hit exact

    @property
    def is_huge(self) -> bool:
        """Then the index leaves it out, and each search reads it."""
        return len(self.text) > _MOST_INDEXED_CHARS

    def counted(self, wanted_if_huge: Iterable[str] = ()) -> tuple[dict[str, int], int]:
        """How often it has each term, and its length in terms."""
        if self.is_huge:
            return terms.counted_among(self.text, wanted_if_huge), len(self.text) // _CHARS_PER_TERM
        counts = terms.counted(f"{self.speaker} {self.text}")
        return counts, sum(counts.values())


def document(format: Format, json: str) -> Document:
    try:
        reading = read(format, json)
    except Exception:  # one message that cannot be read must not stop a search of many sessions
        return Document(terms.readable(json), "")
    speaker = terms.readable(reading.name[:_LONGEST_NAME])
    # On each of its replies, a name like billing_agent would make "billing" too common to count.
    if speaker and reading.role is not Role.USER and len(terms.counted(speaker)) > 1:
        speaker = ""
    return Document(terms.readable(reading.full_text), speaker)
