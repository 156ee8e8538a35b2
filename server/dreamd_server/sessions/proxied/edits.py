"""Harnesses blank old tool outputs and change reminders. Such a message still matches the stored one.

That lets a list claim messages that it does not hold, so it must show a reply that came after them: one with a random
id or signature, which dreamd saw the provider give.
"""

import threading
from collections.abc import Hashable, Sequence

from cachetools import LRUCache
from msgspec import Struct

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Use
from dreamd_server.formats import Reading, Result, Role, parse
from dreamd_server.memory.facts import harness_text
from dreamd_server.sessions.proxied.listing import Listing
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.redacting import is_redacted

_THE_HARNESSES = (Use.INSTRUCTION, Use.ROUTINE, Use.DATE)
_WITHDRAWN = "The instructions from {} no longer apply."
_MOST_VERDICT_BYTES = 4_000_000


class Edits(Struct):
    keys: list[str]  # the list's, with the stored ones for the messages that were edited
    instructions: dict[int, str] = {}  # by position: what an edited message now says, and the stored one does not


# For a tenant, a new key and a stored key: the instructions that the edit brings, or None if no harness made it.
# Tenants share no verdicts, because each can import any message under any key.
_verdicts: LRUCache[tuple[str, str, str], str | None] = LRUCache(
    _MOST_VERDICT_BYTES, lambda text: 200 + len(text or "")
)
_guard = threading.Lock()


def undone(listing: Listing, keys: Sequence[str], archive: StoredArchive, through: int) -> Edits:
    """Compares the list with that path, up to that message or the first edit of another kind."""
    edits = Edits(list(keys))
    for position, (stored_key, _) in enumerate(archive.sync_keys(through)):
        if keys[position] != stored_key:
            if (instructions := _verdict(listing, position, (keys[position], stored_key), archive)) is None:
                break
            edits.keys[position] = stored_key
            if instructions:
                edits.instructions[position] = instructions
    return edits


def _verdict(listing: Listing, position: int, pair: tuple[str, str], archive: StoredArchive) -> str | None:
    name = archive.record.tenant, *pair
    with _guard:
        if name in _verdicts:
            return _verdicts[name]
    verdict = None
    if listing.known[position].role not in (None, Role.ASSISTANT):
        (entry,) = archive.entries(position + 1, position + 1)
        old, new = listing.dialect.read(parse(entry.json)), listing.dialect.read(listing.message(position))
        if is_redacted(entry.key):  # it cannot be compared, and a new version might have what was removed
            verdict = "" if old.role is new.role else None
        elif _is_a_harness_edit(old, new):
            verdict = _new_instructions(old, new)
    if len(verdict or "") < _MOST_VERDICT_BYTES // 4:
        with _guard:
            _verdicts[name] = verdict
    return verdict


def _is_a_harness_edit(old: Reading, new: Reading) -> bool:
    """Whether only reminders changed or outputs were blanked. Media cannot be compared, so they rule it out."""
    if old.media or new.media or len(old.results) != len(new.results):
        return False
    is_same_result = all(map(_is_same_or_blank, old.results, new.results))
    return is_same_result and old != new and _without_reminders(old) == _without_reminders(new)


def _is_same_or_blank(old: Result, new: Result) -> bool:
    if old.call_id != new.call_id:
        return False
    is_blank = harnesses.BLANKED_OUTPUT.fullmatch(new.text.strip()) is not None
    is_same = harness_text.behind_a_result(old.text)[0] == harness_text.behind_a_result(new.text)[0]
    return is_blank or (is_same and not (old.media or new.media))


def _blocks(reading: Reading) -> list[harness_text.Block]:
    return [block for text in reading.texts for block in harness_text.in_a_user_message(text)]


def _without_reminders(reading: Reading) -> Hashable:
    said = tuple(block.text for block in _blocks(reading) if block.use not in _THE_HARNESSES)
    return reading.role, reading.name, reading.attached, said


def _new_instructions(old: Reading, new: Reading) -> str:
    before, after = ([block for block in _blocks(each) if block.use is Use.INSTRUCTION] for each in (old, new))
    gone = {block.source for block in before if harnesses.RULES_FILE.search(block.text)}
    gone.difference_update(block.source for block in after)
    return "\n\n".join([*(block.text for block in after if block not in before), *map(_WITHDRAWN.format, sorted(gone))])
