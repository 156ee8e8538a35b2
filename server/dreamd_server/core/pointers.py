"""Results that only point at an earlier one, as in "file unchanged since last read", and the search for that one."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from msgspec import Struct

from dreamd_server.core.entry import Entry, Original, Output
from dreamd_server.core.harnesses import POINTS_TO_EARLIER_RESULT
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Call, Dialect, Result, parse

SEARCHED_MESSAGES = 2_000
_SEARCHED_TOKENS = 1_000_000
_MOST_POINTER_TOKENS = 200
_OPENING_CHARS = 400  # it says so at once; a harness may add reminders
_PATH_KEY = re.compile(r"path$|file(?:_?name)?$|^ur[il]$", re.IGNORECASE)


def is_pointer(text: str, tokens: int) -> bool:
    return tokens <= _MOST_POINTER_TOKENS and POINTS_TO_EARLIER_RESULT.search(text[:_OPENING_CHARS].lower()) is not None


class _Answered(Struct, frozen=True):
    """One result of the log, with what was asked."""

    entry: Entry
    position: int
    tool: str
    arguments: object
    path: str


def originals(newest_first: Iterable[Entry], pointers: Iterable[int], dialect: Dialect) -> dict[int, Original]:
    """What the newest message's results at those positions point at, where that is found.

    That is the latest result of the same tool and arguments, or else of the same tool and path.
    """
    waiting, searching = set(pointers), dict[int, _Answered]()
    found: dict[int, Original] = {}
    newest = 0
    for answered in _answered(newest_first, dialect):
        newest = newest or answered.entry.sequence
        for position, pointer in list(searching.items()):
            is_exact = answered.arguments == pointer.arguments
            is_near = bool(pointer.path) and answered.path == pointer.path and position not in found
            if answered.tool == pointer.tool and (is_exact or is_near) and (original := _original(answered, dialect)):
                found[position] = original
                if is_exact:
                    del searching[position]
        if answered.entry.sequence == newest and answered.position in waiting:
            waiting.remove(answered.position)
            searching[answered.position] = answered
        if not (waiting or searching):
            break
    return found


def _original(answered: _Answered, dialect: Dialect) -> Original | None:
    """None for a result that has nothing to point at: an error, or a pointer that leads nowhere."""
    entry, output = answered.entry, answered.entry.facts.outputs[answered.position]
    if earlier := output.original:
        return Original(earlier.sequence, earlier.position, earlier.tokens, nearest=entry.sequence)
    result = result_of(entry, answered.position, dialect)
    if result.is_error or is_pointer(result.text, output.tokens):
        return None
    return Original(entry.sequence, answered.position, output.tokens, nearest=entry.sequence)


def result_of(entry: Entry, position: int, dialect: Dialect) -> Result:
    return dialect.read(parse(entry.readable)).results[position]


def _answered(newest_first: Iterable[Entry], dialect: Dialect) -> Iterator[_Answered]:
    """Newest first, as far back as is searched."""
    end = 0
    for _, group in groupby(newest_first, lambda entry: entry.place.round):
        entries = list(group)
        end = end or entries[0].place.unpinned_tokens
        if end - entries[0].place.unpinned_tokens > _SEARCHED_TOKENS:
            return
        calls = {
            call.id: call
            for entry in entries
            if entry.facts.calls
            for call in dialect.read(parse(entry.readable)).calls
        }
        for entry in entries:
            for position, output in reversed(list(enumerate(entry.facts.outputs))):
                if call := _call_of(output, calls):
                    yield _Answered(entry, position, call.name, *_asked(call))


def _call_of(output: Output, calls: dict[str, Call]) -> Call | None:
    return None if output.is_late else calls.get(output.call_id)


def _asked(call: Call) -> tuple[object, str]:
    """The call's arguments, parsed so that order and spacing do not matter, and the path among them."""
    with suppress(InvalidInput):
        arguments = parse(call.arguments)
        paths = (value for key, value in arguments.items() if isinstance(value, str) and _PATH_KEY.search(key))
        return arguments, next(paths, "")
    return call.arguments, ""
