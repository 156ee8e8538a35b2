"""The third part of a memory: exact identifiers, ranked by use and recency, and grouped by what they are."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct, structs

from dreamd_server.memory.facts.safe_text import quoted
from dreamd_server.memory.mentions import Kind, Mention, is_path, mentions, names_in
from dreamd_server.memory.parts.folding import folded
from dreamd_server.memory.turns import Turn

_HALF_LIFE_TOKENS = 60_000
_POINT = 1_000  # scores are whole numbers, which are small to store
_EDITED_BONUS = 3
_COST_POWER = 0.5
_NAMES_IN_A_LINE = 40  # a short budget drops whole lines
_FEWEST_NAMES_UNDER_A_FILE = 3
_FEWEST_IN_A_COLUMN, _TOKENS_FOR_EACH_IN_A_COLUMN = 10, 30
_PART_BOUNDARY = re.compile(r"[./:@]")


class Identifier(Struct, array_like=True):
    name: str
    score: int = 0
    kind: Kind = Kind.BARE
    label: str = ""
    sequence: int = 0  # where it last had that label


def ranked(earlier: list[Identifier], turns: list[Turn], most: int, count: Callable[[str], int]) -> list[Identifier]:
    """The best of the earlier identifiers and those of these turns, best first."""
    tokens_since = sum(turn.tokens for turn in turns)
    decay = _decay(tokens_since)
    known = {old.name: structs.replace(old, score=int(old.score * decay)) for old in earlier}
    for turn in turns:
        tokens_since -= min(turn.tokens, tokens_since)
        _add(known, mentions(turn), turn.sequence, _POINT * _decay(tokens_since))
    likely = _without_short_paths(heapq.nlargest(2 * most, known.values(), key=_worth))
    return heapq.nlargest(most, likely, key=lambda it: _worth(it) / _cost(it, count) ** _COST_POWER)


def _cost(identifier: Identifier, count: Callable[[str], int]) -> float:
    """About the tokens that it adds. A folder is mostly shared with other paths."""
    name = identifier.name
    folder, _, last = ("", "", name) if "://" in name else name.rpartition("/")
    return count(last) + min(4, len(folder) / 8) + 3 * (identifier.kind in (Kind.FIELD, Kind.ARGUMENT))


def _decay(tokens: int) -> float:
    return float(0.5 ** (min(tokens, 4 * _HALF_LIFE_TOKENS) / _HALF_LIFE_TOKENS))


def _worth(identifier: Identifier) -> int:
    return identifier.score * (_EDITED_BONUS if identifier.kind is Kind.EDITED else 1)


def _add(known: dict[str, Identifier], found: Iterable[Mention], sequence: int, point: float) -> None:
    counted = set()
    for name, weight, kind, label in found:
        identifier = known.get(name) or known.setdefault(name, Identifier(name))
        if name not in counted:
            counted.add(name)
            identifier.score += round(weight * point)
        if kind and kind >= identifier.kind:
            identifier.kind, identifier.label = kind, label
            identifier.sequence = sequence if kind in (Kind.FIELD, Kind.ARGUMENT) else 0


def _without_short_paths(best_first: list[Identifier]) -> list[Identifier]:
    """Counts `app.py` and `src/app.py` towards `/repo/src/app.py`, if that is the only file they can mean."""
    longer: dict[str, list[Identifier]] = {}
    kept = []
    for identifier in sorted(best_first, key=lambda it: -len(it.name)):
        name, meant = identifier.name, longer.get(identifier.name, [])
        if len(meant) == 1 and "." in name:
            meant[0].score += identifier.score
            if identifier.kind in (Kind.READ, Kind.EDITED):
                meant[0].kind = max(meant[0].kind, identifier.kind)
            continue
        kept.append(identifier)
        if is_path(name) and "://" not in name:
            for slash in re.finditer("/", name):
                longer.setdefault(name[slash.end() :], []).append(identifier)
    return kept


def rough_size(identifiers: list[Identifier]) -> int:
    """The tokens that they deserve. Values that only went by in outputs mostly take what the notes leave."""
    return sum(len(it.name) // 3 + 3 for it in _without_long_columns(identifiers, _FEWEST_IN_A_COLUMN // 2))


def lines(
    best_first: list[Identifier], shown: str, tokens: int, count: Callable[[str], int]
) -> list[tuple[str, float]]:
    """Lines with their worth, in at most so many tokens. `shown` is the rest of the memory, which is not repeated."""
    elsewhere = set(names_in(shown))
    wanted = [it for it in best_first if it.kind >= Kind.FIELD or it.name not in elsewhere]
    wanted = list(_without_long_columns(wanted, max(_FEWEST_IN_A_COLUMN, tokens // _TOKENS_FOR_EACH_IN_A_COLUMN)))
    number = min(len(wanted), tokens // 3)
    parts = [_parts(identifier.name) for identifier in wanted[:number]]
    while number > 0:
        # Without `Open` where `store.Open` is there, and without a folder whose files are.
        covered = set().union(*parts[:number])
        found = list(_grouped([it for it in wanted[:number] if it.kind >= Kind.FIELD or it.name not in covered]))
        size = sum(count(text) + 1 for text, _ in found)
        if size <= tokens:
            return found
        number = min(number - 1, int(number * 0.99 * tokens / size))
    return []


def _without_long_columns(best_first: list[Identifier], most: int) -> Iterator[Identifier]:
    """A table's whole id column tells an agent nothing."""
    values: Counter[str] = Counter()
    for identifier in best_first:
        if identifier.kind is Kind.FIELD:
            values[identifier.label] += 1
            if values[identifier.label] > most:
                continue
        yield identifier


@lru_cache(maxsize=4_096)  # most names were in the memory before
def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for at in _PART_BOUNDARY.finditer(name) for part in (name[: at.start()], name[at.end() :]))


def _heading(identifier: Identifier) -> tuple[int, str]:
    match identifier.kind:
        case Kind.EDITED:
            return 0, "edited"
        case Kind.READ:
            return 1, "read"
        case Kind.FIELD | Kind.ARGUMENT:
            return 2, identifier.label
        case Kind.PARAMETER:
            return 7, f"parameters of {identifier.label}"
        case Kind.SEEN_IN:
            return 5, f"in {identifier.label}"
    if "://" in identifier.name:
        return 3, "URLs"
    return (4, "paths") if is_path(identifier.name) else _OTHER


_OTHER = (6, "other")


def _grouped(best_first: list[Identifier]) -> Iterator[tuple[str, float]]:
    places = {identifier.name: place for place, identifier in enumerate(best_first)}
    groups: dict[tuple[int, str], list[Identifier]] = {}
    for identifier in best_first:
        groups.setdefault(_heading(identifier), []).append(identifier)
    for heading, members in list(groups.items()):
        if members[0].kind is Kind.SEEN_IN and len(members) < _FEWEST_NAMES_UNDER_A_FILE:
            groups.setdefault(_OTHER, []).extend(groups.pop(heading))
    for (_, title), members in sorted(groups.items()):
        members.sort(key=lambda it: places[it.name])
        for start in range(0, len(members), _NAMES_IN_A_LINE):
            line = members[start : start + _NAMES_IN_A_LINE]
            yield quoted(f"{title}: {_listed(line)}"), -places[line[0].name]


def _listed(members: list[Identifier]) -> str:
    if members[0].kind in (Kind.FIELD, Kind.ARGUMENT):
        # In the order they came, so that a later value is seen to follow an earlier one.
        by_message: dict[int, list[str]] = {}
        for member in sorted(members, key=lambda it: it.sequence):
            by_message.setdefault(member.sequence, []).append(member.name)
        return ", ".join(f"{' '.join(names)} (#{sequence})" for sequence, names in by_message.items())
    names = sorted(member.name for member in members)
    if members[0].kind in (Kind.READ, Kind.EDITED) or ("://" not in names[0] and is_path(names[0])):
        return folded(names)
    return " ".join(names)
