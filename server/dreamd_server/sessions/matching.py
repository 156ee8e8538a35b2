"""Finds the deepest stored message that a list of sync keys leads to, on any branch.

Each synced message has the digest of the keys up to it, so the search reads few rows however long the list is.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import takewhile

from dreamd_server.caching import cached_property
from dreamd_server.core.log import is_prompt_pin
from dreamd_server.sessions import moving
from dreamd_server.sessions.cache import Held
from dreamd_server.sessions.moving import Destination
from dreamd_server.store import branches
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.runs import Path

_ANY_PROMPT = "\x01"  # no key has a control character
_BLOCK_KEYS = 256
_DIGEST_BYTES = 16


class Digests:
    """Of each prefix of a list of keys. The system prompt counts only by how many messages it has."""

    def __init__(self, keys: Sequence[str], prompt_length: int) -> None:
        self._keys = list(keys)
        self._keys[:prompt_length] = [_ANY_PROMPT] * prompt_length
        self._blocks = [sha256()]  # as they stand after each whole block

    def __len__(self) -> int:
        return len(self._keys)

    def of(self, length: int) -> bytes:
        return next(self.starting_at(length))

    def starting_at(self, length: int) -> Iterator[bytes]:
        """Of that prefix, and then of each longer one."""
        block = length // _BLOCK_KEYS
        for start in range((len(self._blocks) - 1) * _BLOCK_KEYS, block * _BLOCK_KEYS, _BLOCK_KEYS):
            self._blocks.append(self._blocks[-1].copy())
            self._blocks[-1].update(self._text(start, start + _BLOCK_KEYS))
        hasher = self._blocks[block].copy()
        hasher.update(self._text(block * _BLOCK_KEYS, length))
        for position in range(length, len(self._keys) + 1):
            yield hasher.digest()[:_DIGEST_BYTES]
            hasher.update(self._text(position, position + 1))

    def _text(self, start: int, stop: int) -> bytes:
        keys = self._keys[start:stop]
        keys.append("")
        return "\n".join(keys).encode()


def deepest(held: Held, wanted: Digests) -> Destination:
    log, archive = held.session.log, held.archive
    end = log.last_sequence
    on_log = StoredDigests(archive, end)

    def log_matches(sequence: int) -> bool:
        entry = log.at_hand.get(sequence)
        return ((entry and entry.digest) or on_log.digest(sequence)) == wanted.of(sequence)

    matched = _last_match(log_matches, 0, min(end, len(wanted)))
    if matched == len(wanted) or (matched == end and not held.record.path.stored_through):
        return moving.on_log(held, matched)

    # The run of that message may go on past the place where the log leaves it, and other runs may fork from there on.
    branch = branches.by_run(archive, archive.message_runs.holder(matched)) if held.record.branches else None
    if not branch:
        return moving.on_log(held, matched)
    leaves_run = matched == end or archive.message_runs.holder(matched + 1) != branch.run
    reached = _follow(archive, branch, matched, wanted) if leaves_run else matched
    if not (leaves_run and reached == branch.last):
        starts = branches.starts(archive, reached + 1, len(wanted))
        if forks := branches.starting_with(archive, [(start, wanted.of(start)) for start in starts]):
            branch = max(forks, key=lambda fork: fork.first)
            reached = _follow(archive, branch, branch.first, wanted)
    return moving.on_branch(branch, reached) if reached > matched else moving.on_log(held, matched)


class StoredDigests:
    """The digests along one path."""

    def __init__(self, archive: StoredArchive, last_sequence: int) -> None:
        self._archive, self._last_sequence = archive, last_sequence

    def digest(self, sequence: int) -> bytes:
        return self._archive.digest(sequence) or self._from_keys.of(sequence)

    @cached_property
    def _from_keys(self) -> Digests:
        """For messages that were stored without one: by schema 1, or from a context that was fed back."""
        return along(self._archive, self._last_sequence)


def along(archive: StoredArchive, last_sequence: int, more_keys: Sequence[str] = ()) -> Digests:
    """Of the stored keys up to that message, followed by those."""
    rows = archive.sync_keys(last_sequence)
    prompt = list(takewhile(lambda row: row[0] and is_prompt_pin(row[1] or ""), rows))
    return Digests([*(key or "\0" for key, _ in rows), *more_keys], len(prompt))


def _follow(archive: StoredArchive, branch: branches.Branch, matched: int, wanted: Digests) -> int:
    """The branch's last message that matches, given one that does."""
    stored, most = StoredDigests(archive.along(Path(branch.run)), branch.last), min(branch.last, len(wanted))

    def matches(sequence: int) -> bool:
        return stored.digest(sequence) == wanted.of(sequence)

    return _last_match(matches, matched + 1, most) if matched < most and matches(matched + 1) else matched


def _last_match(matches: Callable[[int], bool], known: int, most: int) -> int:
    """Looks near the end first, where lists usually part."""
    low, high, step = most, most + 1, 1
    while low > known and not matches(low):
        low, high, step = max(low - step, known), low, step * 2
    return bisect_left(range(high), True, lo=low + 1, key=lambda sequence: not matches(sequence)) - 1
