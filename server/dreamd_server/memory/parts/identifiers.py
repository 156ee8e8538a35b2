"""Exact identifiers: what the user or the agent named, then what programs and source files showed most."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from math import sqrt

from msgspec import Struct

from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import quoted
from dreamd_server.memory import weights
from dreamd_server.memory.facts.fact import Call, Fact, Field, Kind, Origin, Outcome, Speaker
from dreamd_server.memory.facts.names import could_spell_a_sentence, names_in
from dreamd_server.memory.parts import quoting
from dreamd_server.memory.parts.folding import folded

_POINT = 1_000  # scores are whole numbers, which are small to store
_MOST_TOOLS, _MOST_PARAMETERS = 24, 12
_MOST_FROM_A_TEXT = 1_000
_MOST_IN_A_COLUMN = 40  # a table's whole id column tells an agent nothing
_NAMES_IN_A_LINE = 40  # a short budget drops whole lines
_USUAL_FIT = 0.93  # titles and braces come on top of the names; aiming lower spares a second try
_NAMING_KEY = re.compile(r"(?:^|_|(?<=[a-z])(?=[A-Z]))(?i:ids?|uuid|number|code|key|ref|sku|sha|branch|email|table)$")
_ID = re.compile(r"(?=.*[A-Z])[A-Z0-9]{6}|[A-Za-z][A-Za-z_-]{0,30}\d[\w-]{3,}")
_STRAY_NUMBER = re.compile(r"[0-9a-f]{5,6}")  # in an output and without a key: a size, a pid, a colour
_FIGURE_OR_FILE = re.compile(r"\d|@|\w\.[a-z]{1,4}$")
_PART_BOUNDARY = re.compile(r"[./:@]")


class Identifiers(Struct, array_like=True):
    position: int = 0
    scores: dict[str, int] = {}  # best first
    keys: dict[str, str] = {}  # the JSON key that each value had, in the order of their last use
    parameters: dict[str, list[str]] = {}  # by tool: the shape of its calls, whose examples have left the context


def add(known: Identifiers, facts: list[Fact], now: int, most: int, count: Count) -> None:
    decay = _decay(now - known.position)
    scores = Counter({name: int(score * decay) for name, score in known.scores.items()})
    for fact in facts:
        for names, points in _mentions(known, fact):
            names = names[:_MOST_FROM_A_TEXT]
            points *= (
                _POINT * _decay(now - fact.position) * sqrt(min(1, weights.NAMES_IN_A_PLAIN_OUTPUT / (len(names) or 1)))
            )
            scores.update(dict.fromkeys(names, round(points)))
    likely = _without_short_paths(dict(scores.most_common()[: most * 3 // 2]))
    worths = {name: score / sqrt(_cost(name, count)) for name, score in likely.items()}
    best = sorted(worths, key=worths.__getitem__, reverse=True)[:most]
    known.position, known.scores = now, {name: likely[name] for name in best}
    known.keys = {name: key for name, key in known.keys.items() if name in known.scores}
    known.parameters = dict(list(known.parameters.items())[-_MOST_TOOLS:])


def _decay(tokens: int) -> float:
    return float(0.5 ** min(max(tokens, 0) / weights.POINTS_HALF_LIFE, 4))


@lru_cache(maxsize=8_192)
def _cost(name: str, count: Count) -> float:
    """About the tokens that it adds. A folder is mostly shared with other paths."""
    folder, _, last = ("", "", name) if "://" in name else name.rpartition("/")
    return max(1, count(f" {last}") + min(3, len(folder) / 10))


def _mentions(known: Identifiers, fact: Fact) -> Iterator[tuple[list[str], float]]:
    call = fact.call
    if fact.kind in (Kind.WORDS, Kind.ANSWER, Kind.REMARK):
        yield names_in(fact.text), weights.NAMED_BY_USER if fact.speaker is Speaker.USER else weights.NAMED_IN_REPLY
    if not call or fact.kind is Kind.BOOKKEEPING:
        return
    if call.tool and call.arguments:
        keys = [*known.parameters.pop(call.tool, ()), *(field.key for field in call.arguments[:100] if field.key)]
        known.parameters[call.tool] = list(dict.fromkeys(keys))[:_MOST_PARAMETERS]
    given = names_in("\n".join(field.value for field in call.arguments))
    if fact.kind is Kind.EDIT:
        yield given, weights.NAMED_IN_EDIT
    else:
        yield [*_keyed(known, call.arguments, by_key_alone=True), *given], weights.NAMED_IN_CALL
    yield [path for path in call.files if " " not in path and "." in path[1:]], weights.NAMED_IN_CALL
    if call.outcome is not Outcome.REFUSED and fact.kind not in (Kind.EDIT, Kind.TODO, Kind.PLAN):
        yield _in_output(known, fact.kind, call), weights.SEEN_IN_OUTPUT


def _in_output(known: Identifiers, kind: Kind, call: Call) -> list[str]:
    """A stranger can spell an order in names. So a page or a document gives none, and other prose only ids."""
    if call.origin in (Origin.PAGE, Origin.FILE):
        return []
    if call.values and not call.command:
        keyed = _keyed(known, quoting.plain_values(call.values), by_key_alone=False)
        names = [*keyed, *names_in("\n".join(field.value for field in call.values))]
    else:
        names = names_in(call.output)
    is_technical = call.command or call.origin is Origin.CODE or kind in (Kind.POLL, Kind.DELEGATION)
    return list(filter(_may_pass if is_technical else lambda name: name in known.keys or _is_an_id(name), names))


@lru_cache(maxsize=16_384)
def _may_pass(name: str) -> bool:
    return not (could_spell_a_sentence(name) or _STRAY_NUMBER.fullmatch(name))


def _is_an_id(name: str) -> bool:
    return _may_pass(name) and bool(_FIGURE_OR_FILE.search(name))


def _keyed(known: Identifiers, fields: Iterable[Field], by_key_alone: bool) -> list[str]:
    """Values that their key or their shape shows to be identifiers. Notes the key."""
    found = []
    for parent, key, value, _ in islice(fields, _MOST_FROM_A_TEXT):
        if not key or not 3 <= len(value) <= 64 or " " in value or not value.isprintable():
            continue
        if _NAMING_KEY.search(key) or (not by_key_alone and _ID.fullmatch(value)):
            is_vague = key in ("id", "name", "number") and parent and parent != value
            known.keys.pop(value, None)
            known.keys[value] = f"{parent}.{key}" if is_vague else key
            found.append(value)
    return found


def _without_short_paths(scores: dict[str, int]) -> dict[str, int]:
    """Counts `app.py` and `src/app.py` towards `/repo/src/app.py`, if that is the only file they can mean."""
    by_file: dict[str, list[str]] = {}
    for name in scores:
        if "." in (file := name.rpartition("/")[2]) and "://" not in name:
            by_file.setdefault(file, []).append(name)
    for paths in (sorted(paths, key=len) for paths in by_file.values() if 1 < len(paths) < 20):
        for index, path in enumerate(paths):
            meant = [longer for longer in paths[index + 1 :] if longer.endswith(f"/{path}")]
            if meant and all(meant[-1].endswith(other) for other in meant):
                scores[meant[-1]] += scores.pop(path)
    return scores


def wanted_tokens(known: Identifiers, count: Count) -> int:
    """What all of them would take, roughly."""
    parameters = sum(count(_parameters_of(tool, keys)) for tool, keys in known.parameters.items())
    return parameters + int(sum(_cost(name, count) for name in _without_long_columns(known, known.scores)))


def lines(known: Identifiers, shown: str, tokens: int, count: Count) -> list[tuple[str, int]]:
    """Lines with their tokens, best first. `shown` is the rest of the memory, whose names are not repeated."""
    elsewhere = set(names_in(shown))
    wanted = list(_without_long_columns(known, (name for name in known.scores if name not in elsewhere)))
    found = list(_parameter_lines(known, tokens // 4, count))
    tokens -= sum(size for _, size in found)
    aim = tokens * _USUAL_FIT
    while aim > 0:
        sized = [(text, count(f"{text}\n")) for text in _grouped(known, _best(wanted, aim, count))]
        size = sum(size for _, size in sized)
        if size <= tokens:
            return found + sized
        aim = min(aim - 5, aim * 0.98 * tokens / size)
    return found


def _parameters_of(tool: str, keys: list[str]) -> str:
    return f"{tool}({' '.join(keys)})"


def _parameter_lines(known: Identifiers, tokens: int, count: Count) -> Iterator[tuple[str, int]]:
    tools = []
    for tool, keys in reversed(known.parameters.items()):
        if keys and (tokens := tokens - count(text := _parameters_of(tool, keys))) > 4:
            tools.append(text)
    if tools:
        line = f"tools used: {' '.join(sorted(tools))}"
        yield line, count(f"{line}\n")


def _without_long_columns(known: Identifiers, names: Iterable[str]) -> Iterator[str]:
    values: Counter[str] = Counter()
    for name in names:
        if key := known.keys.get(name):
            values[key] += 1
        if not key or values[key] <= _MOST_IN_A_COLUMN:
            yield name


def _best(wanted: list[str], tokens: float, count: Count) -> list[str]:
    """Without `Open` where `store.Open` is there, and without a folder whose files are."""
    taken: dict[str, float] = {}
    covered: set[str] = set()
    for name in wanted:
        if name not in covered:
            parts = _parts(name)
            covered.update(parts)
            taken[name] = _cost(name, count)
            tokens += sum(taken.pop(part) for part in parts if part in taken) - taken[name]
            if tokens < 0:
                del taken[name]
                break
    return list(taken)


@lru_cache(maxsize=4_096)  # most names were in the memory before
def _parts(name: str) -> tuple[str, ...]:
    return tuple({part for at in _PART_BOUNDARY.finditer(name) for part in (name[: at.start()], name[at.end() :])})


def _grouped(known: Identifiers, best_first: list[str]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for name in best_first:
        kind = "URLs" if "://" in name else "paths" if "/" in name else "names"
        groups.setdefault(known.keys.get(name, kind), []).append(name)
    order_of_use = {name: place for place, name in enumerate(known.keys)}
    for title, names in groups.items():
        if title == "paths":
            yield quoted(f"paths: {folded(names)}")
            continue
        for start in range(0, len(names), _NAMES_IN_A_LINE):
            line = sorted(names[start : start + _NAMES_IN_A_LINE], key=lambda name: (order_of_use.get(name, 0), name))
            yield quoted(f"{title}: {' '.join(line)}")
