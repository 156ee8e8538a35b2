"""Calls that may have changed the world, and so must not be made again. Many alike take a few tokens each."""

import re
from collections.abc import Iterator

from msgspec import Struct, structs

from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory import weights
from dreamd_server.memory.facts.fact import Call, Fact
from dreamd_server.memory.parts import call_lines
from dreamd_server.memory.parts.passages import CUT, Passage, passage

_MOST_SERIES = 80
_MOST_MEMBERS = 1_500  # in all series together; more could not be shown
_SHOWN_IN_FULL = 4
_MOST_ARGUMENTS, _VALUE_CHARS = 12, 60
_MOST_TELLING_KEYS = 2
_MOST_IN_A_SHORT_SERIES = 40  # which has room for all that varies
_VERDICT_KEYS = ("status", "state", "result", "outcome", "message", "sent", "delivered")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_WITH_A_DIGIT = re.compile(r"[\w-]{0,40}\d[\w-]*")


class Series(Struct, array_like=True):
    """Calls of one tool with the same kind of result."""

    first_sequence: int
    count: int = 0
    newest: list[Passage] = []
    members: list[dict[str, str]] = []  # each call's arguments, oldest first


Actions = dict[str, Series]  # the one that was added to last comes last


def add(actions: Actions, fact: Fact, call: Call, line: Passage) -> None:
    if call.command:
        words = _SHELL_WORD.findall(call.command[:4_000])[:_MOST_ARGUMENTS]
        pairs = [(f"word {place}", word) for place, word in enumerate(words, 1)]
    else:
        pairs = [(f"{field.parent} {field.key}".strip(), field.value) for field in call.arguments[:_MOST_ARGUMENTS]]
    arguments: dict[str, str] = {}
    for key, value in pairs:
        arguments[key] = _ends(f"{arguments.get(key, '')} {value}")
    result = _kind_of_result(fact, call, arguments)
    program = call.command.split(maxsplit=2)[:2]
    key = " ".join([call.tool, *(one_line(word, 20) for word in program), *arguments, result])
    series = actions[key] = actions.pop(key, Series(fact.sequence))
    series.count += 1
    series.newest = [*series.newest, line][-_SHOWN_IN_FULL:]
    series.members.append(arguments)


def _ends(text: str) -> str:
    """Texts from one template tend to differ at one end or the other."""
    start = one_line(text, _VALUE_CHARS)
    return f"{start}{one_line(text[-_VALUE_CHARS // 2 :], _VALUE_CHARS)}" if start.endswith(CUT) else start


def _kind_of_result(fact: Fact, call: Call, arguments: dict[str, str]) -> str:
    """The results "Sent to Ada" and "Sent to Bo" are of one kind. "Bounced" is of another."""
    if call.values and not call.command:
        outermost = (field for field in call.values[:_MOST_ARGUMENTS] if not field.record)
        result = " ".join(f"{key} {value[:40] if key in _VERDICT_KEYS else ''}" for _, key, value, _ in outermost)
    else:
        result = next(call_lines.results(fact.kind, call), "")
    for value in filter(None, arguments.values()):
        result = result.replace(value, "")
    return one_line(_WITH_A_DIGIT.sub("", result), 400)


def trim(actions: Actions) -> list[Passage]:
    """Keeps them bounded. Returns the lines of the series that go: the oldest of the short ones."""
    oldest = sorted(actions, key=lambda key: actions[key].count > _SHOWN_IN_FULL)[: max(len(actions) - _MOST_SERIES, 0)]
    gone = [line for key in oldest for line in _lines_alone(actions.pop(key))]
    room = _MOST_MEMBERS
    for series in reversed(actions.values()):
        series.members = series.members[-max(room, _SHOWN_IN_FULL + 1) :]
        room -= len(series.members)
    return gone


def _lines_alone(series: Series) -> list[Passage]:
    if series.count <= _SHOWN_IN_FULL:
        return series.newest
    return [structs.replace(series.newest[-1], times=series.count, first_sequence=series.first_sequence)]


def passages(actions: Actions, count: Count) -> Iterator[Passage]:
    for series in actions.values():
        keys = _telling_keys(series.members) if series.count > _SHOWN_IN_FULL else []
        if not keys:
            yield from _lines_alone(series)
            continue
        newest = series.newest[-1]
        lead = f"{newest.text}. The same call {series.count - 1} more times since #{series.first_sequence}"
        drafts = [(f"{lead}, with {' | '.join(keys)}: ", weights.REPEATED_ACTION, -1)]
        drafts += [("", 0, 0)] if len(series.members) < series.count else []
        values = (" | ".join(member[key] for key in keys) for member in series.members[:-1])
        drafts += [(f"{value}; ", weights.REPEATED_ACTION, 0) for value in values]
        yield passage(newest.sequence, newest.position, "", drafts, count)


def _telling_keys(members: list[dict[str, str]]) -> list[str]:
    """The fewest arguments that tell the calls apart. Names and ids say more than the start of a text does."""

    def merit(key: str) -> tuple[bool, int]:
        values = {member[key] for member in members}
        return not any(" " in value for value in values) and len(values) > 1, len(values)

    keys: list[str] = []
    told_apart = 1
    for key in sorted(members[0], key=merit, reverse=True):
        distinct = len({tuple(member[each] for each in (*keys, key)) for member in members})
        has_room = len(members) <= _MOST_IN_A_SHORT_SERIES and merit(key)[1] > 1
        if has_room or (distinct > told_apart and len(keys) < _MOST_TELLING_KEYS):
            keys, told_apart = [*keys, key], distinct
    return keys
