"""Which lines of the built-in notes stay. They have the form `#12 label: text`; the label gives the worth."""

import re
from collections import Counter

from dreamd_server.memory.facts import sentences
from dreamd_server.memory.notes import NUMBERED
from dreamd_server.tokens import Tokenizer

_WORTH = {
    "unfinished": 5.0,
    "answered": 4.0,
    "offered": 6.0,
    "asked": 3.2,
    "changed": 4.0,
    "called": 3.5,
    "looked up": 2.5,
    "failed to call": 3.0,
    "got no result": 2.0,
    "also asked": 1.5,
    "went on": 1.2,
    "searched": 1.0,
    "failed": 1.0,
    "ran": 1.0,
    "remarked": 0.6,
}
_WORTH_OF_A_MODELS_LINE = 4.0
_LABEL = re.compile(rf"{NUMBERED.pattern} ([a-z ]{{3,20}}):")
_CALLS = ("called", "failed to call", "looked up", "searched")
_HABIT = re.compile(r" \(\d+ times\)$")
_SUBJECT = re.compile(r"\(\w+=([\w-]{5,})\)")
_SHORTEST_LINE_TOKENS = 12


def with_habits(lines: list[str]) -> list[str]:
    """Marks a command that was run again and again: it is how this project is built or tested."""
    gists = [line.partition(" ")[2] for line in lines]
    times = Counter(gist for gist in gists if gist.startswith("ran:"))
    return [
        f"{line} ({times[gist]} times)" if times[gist] > 1 else line for line, gist in zip(lines, gists, strict=True)
    ]


def best_lines(lines: list[str], tokens: int, tokenizer: Tokenizer, focus: str = "") -> str:
    """Those that are worth most and fit, in their order."""
    worth = _worth(lines, {term for term in sentences.terms(focus) if len(term) > 3 or not term.isascii()})
    kept: set[int] = set()
    for index in sorted(worth, key=lambda index: -worth[index]):
        follows_a_gap = _label(lines[index]) == "went on" and index - 1 not in kept
        if not follows_a_gap and (cost := tokenizer.count(lines[index]) + 1) <= tokens:
            kept.add(index)
            tokens -= cost
        elif tokens < _SHORTEST_LINE_TOKENS:
            break
    return "\n".join(lines[index] for index in sorted(kept))


def _label(line: str) -> str:
    return labelled[1] if (labelled := _LABEL.match(line)) else ""


def _worth(lines: list[str], focus: set[str]) -> dict[int, float]:
    """By index. Leaves out what a later line repeats or makes stale."""
    worth: dict[int, float] = {}
    seen: set[str] = set()
    later_calls: Counter[str] = Counter()
    used_later: set[str] = set()
    answers_since = 0
    for index, line in reversed(list(enumerate(lines))):
        label = _label(line)
        gist = _HABIT.sub("", line.partition(" ")[2]) if label else line
        if gist in seen or (label == "unfinished" and index < len(lines) - 1):
            continue
        seen.add(gist)
        recency = 1 + 1.5 * 0.5 ** (answers_since / 2) + 0.3 * index / len(lines)
        worth[index] = _WORTH.get(label, _WORTH_OF_A_MODELS_LINE) * recency * (4 if _HABIT.search(line) else 1)
        if label == "looked up" and (subject := _SUBJECT.search(line)) and subject[1] in used_later:
            worth[index] *= 1.5  # the record that the work went on with
        elif label in _CALLS:
            tool = gist.partition("(")[0]
            worth[index] *= 0.4 + 0.6 * 0.7 ** later_calls[tool]  # one busy tool must not crowd out the rest
            later_calls[tool] += 1
        if focus and focus.intersection(sentences.terms(line)):
            worth[index] *= 5
        used_later.update(re.findall(r"[\w-]{5,}", line.partition("→")[0]))
        answers_since += label == "answered"
    for index in sorted(worth):
        if _label(lines[index]) == "went on" and _label(lines[index - 1]) == "went on":
            worth[index] = 0.7 * worth.get(index - 1, 0)  # an answer is cut from its end
    return worth
