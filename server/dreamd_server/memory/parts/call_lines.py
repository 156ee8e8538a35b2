"""A call with its result, as one line. It names an outcome only on evidence, and otherwise lets the result speak."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory import weights
from dreamd_server.memory.facts.fact import Call, Fact, Field, Kind, Origin, Outcome
from dreamd_server.memory.parts import quoting
from dreamd_server.memory.parts.passages import CUT, Passage, foldable, passage

_COMMAND_CHARS, _ARGUMENTS_CHARS, _VALUE_CHARS = 150, 260, 100
_PIECE_CHARS, _MOST_PIECES = 140, 10
_MOST_FIELDS_READ = 300
_DEEP_FOLDER = re.compile(r"(?<![\w:/.])/(?:[\w.@+-]{1,80}/){3,30}(?=[\w.@+-]{1,80}/[\w.@+-])")
_NOISE_IN_A_COMMAND = re.compile(
    r"\$\(cat <<['\"]?\w{1,20}['\"]?\n| 2>(?:&1|/dev/null)| \| (?:head|tail)(?: -n)? -?\d+"
)
_GIT_IN_A_FOLDER = re.compile(r"\bgit -C /\S{1,300}")
_MOST_STEPS = 4
_SAYS = {Outcome.FAILED: "failed: ", Outcome.REFUSED: "refused, so not run: ", Outcome.RUNNING: "started: "}


def line(fact: Fact, call: Call, weight: float, count: Count, label: str = "") -> Passage:
    """`label` names the call, where this one only brings an earlier one's result."""
    first, *more = list(islice(results(fact.kind, call), _MOST_PIECES + 1)) or [""]
    said = f"{_SAYS.get(call.outcome, '')}{label or label_of(call)}{' → ' if first else ''}{first}"
    drafts = [(f"{said}; ", weight, -1)]
    for place, text in enumerate(more, 1):
        drafts.append((f"{text}; ", weight * weights.MORE_OF_A_RECORD**place * (place < _MOST_PIECES), 0))
    made = passage(fact.sequence, fact.position, f"#{fact.sequence} ", drafts, count)
    return foldable(made, " ".join([said, *more]))


def label_of(call: Call) -> str:
    if call.command:
        command = _NOISE_IN_A_COMMAND.sub("", call.command[: 8 * _COMMAND_CHARS])
        steps = short_paths(_GIT_IN_A_FOLDER.sub("git", command)).split(" && ", 0 if "<<" in command else _MOST_STEPS)
        return "$ " + " && ".join(one_line(step, _COMMAND_CHARS // min(len(steps), 3)) for step in steps)
    if call.files and not call.arguments[0].key:  # a patch
        return f"{call.tool}({one_line(short_paths(' '.join(call.files)), _ARGUMENTS_CHARS)})"
    chunks = _in_chunks(call.arguments[:_MOST_FIELDS_READ], _ARGUMENTS_CHARS)
    return f"{call.tool}({next(chunks, '')}{f', {CUT}' if next(chunks, '') else ''})"


def short_paths(text: str) -> str:
    """Deep folders are long, and stand in full among the identifiers."""
    return _DEEP_FOLDER.sub("…/", text)


def results(kind: Kind, call: Call) -> Iterator[str]:
    """What the result shows, the most telling first."""
    if not call.result_sequence:
        yield "no result came"
        return
    code = (
        [f"exit {call.exit_code}"] if call.exit_code is not None and (kind is not Kind.LOOKUP or call.exit_code) else []
    )
    if said := " ".join([*code, *(quote if quote == CUT else f'"{quote}"' for quote in quoting.verdict(kind, call))]):
        yield said
    if call.origin is Origin.PROGRAM and not call.command and call.outcome is not Outcome.REFUSED:
        asked = {(field.key, field.value) for field in call.arguments}
        news = [f for f in call.values[:_MOST_FIELDS_READ] if f.value and (f.record or (f.key, f.value) not in asked)]
        plain = list(quoting.plain_values(news))
        chunks = list(_in_chunks(plain, _PIECE_CHARS))
        if len(plain) < len(news) and not said:
            chunks[-1:] = [" ".join([*chunks[-1:], CUT])]
        yield from chunks
        if call.output.strip() in ("[]", "{}"):
            yield call.output.strip()


def _in_chunks(fields: Iterable[Field], chars: int) -> Iterator[str]:
    """`key=value` pairs, about so many characters at a time. Those of an inner object stand together, in braces."""
    chunk: list[str] = []
    size = 0
    for (record, parent), group in groupby(fields, key=lambda field: (field.record, field.parent)):
        pairs = list(_pairs(group))
        for text in [f"{parent}{{{one_line(', '.join(pairs), 2 * chars)}}}"] if record else pairs:
            if chunk and size + len(text) > chars:
                yield ", ".join(chunk)
                chunk, size = [], 0
            chunk.append(text)
            size += len(text)
    if chunk:
        yield ", ".join(chunk)


def _pairs(fields: Iterable[Field]) -> Iterator[str]:
    for key, group in groupby(fields, key=lambda field: field.key):
        values = "|".join(one_line(short_paths(field.value[: 8 * _VALUE_CHARS]), _VALUE_CHARS) for field in group)
        yield (f"{key}=" if key else "") + one_line(values, 2 * _VALUE_CHARS)
