"""The built-in summariser: extractive, deterministic, no network.

Its notes are lines of the form `#12 label: text`. The label says how much a line is worth when notes are condensed.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from dreamd_server.formats import Role
from dreamd_server.memory import sentences
from dreamd_server.memory.call_lines import call_line
from dreamd_server.memory.notes import NUMBERED
from dreamd_server.memory.protocol import BUILTIN, Offload, Source
from dreamd_server.memory.safe_text import one_line, quoted
from dreamd_server.memory.turns import Turn, read_turns
from dreamd_server.tokens import Tokenizer

_WORTH = {
    "unfinished": 5.0,
    "answered": 4.0,
    "changed": 4.0,
    "called": 3.5,
    "looked up": 2.5,
    "failed to call": 2.0,
    "got no result": 2.0,
    "asked": 1.7,
    "went on": 1.3,
    "searched": 1.0,
    "failed": 1.0,
    "ran": 1.0,
    "remarked": 0.6,
}
_WORTH_OF_A_MODELS_LINE = 4.0
_LABEL = re.compile(rf"{NUMBERED.pattern} ([a-z ]{{3,20}}):")
_LEAD_TOKENS, _MORE_TOKENS, _MOST_LINES_OF_MORE = 40, 60, 3
_HABIT = re.compile(r" \(\d+ times\)$")
_FILLER = re.compile(
    r"(?:(?:ha|ah|oh), )?(?:(?:good|great) (?:question|point|catch|call|idea)s?|you.re (?:absolutely )?right|no worries"
    r"|found it|there it is|let me .{0,80}|i can help .{0,20}|thank(?:s| you) .{0,60}|here.s (?:a|the) summary.{0,40})\W*",
    re.I,
)
_FENCED = re.compile(r"^ {0,8}```.*?(?:^ {0,8}```|\Z)", re.S | re.M)
_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,400}\)")
_MARKUP = re.compile(r"\*\*|`|^ {0,8}(?:#{1,6}|[-*•>]) |^[ |:-]{3,200}$", re.M)


class BuiltinSummarizer:
    name = BUILTIN

    def __init__(self, tokenizer: Tokenizer, offload: Offload) -> None:
        self._tokenizer = tokenizer
        self._offload = offload

    def draft(self, source: Source) -> str:
        return self._offload(_draft, source, self._tokenizer)

    def condense(self, notes: str, tokens: int) -> str:
        return self._offload(_best_lines, notes.splitlines(), tokens, self._tokenizer)


def _draft(source: Source, tokenizer: Tokenizer) -> str:
    turns = read_turns(source.format, source.entries)
    lines = _with_habits([quoted(line) for line in _lines(turns, tokenizer.count)])
    tokens = min(source.memory_limit // 2, max(150, sum(turn.tokens for turn in turns) // 5))
    return _best_lines(lines, tokens, tokenizer, source.instructions)


def _with_habits(lines: list[str]) -> list[str]:
    """Marks a command that was run again and again: it is how this project is built or tested."""
    gists = [line.partition(" ")[2] for line in lines]
    times = Counter(gist for gist in gists if gist.startswith("ran:"))
    return [
        f"{line} ({times[gist]} times)" if times[gist] > 1 else line for line, gist in zip(lines, gists, strict=True)
    ]


def _lines(turns: list[Turn], count: Callable[[str], int]) -> Iterator[str]:
    changed: dict[str, None] = {}
    is_open = False
    remark = ""
    for turn, following in zip(turns, [*turns[1:], None], strict=False):
        for use in turn.calls:
            changed |= dict.fromkeys(path.rsplit("/", 1)[-1] for path in use.changed_files)
        # Where tools are plain text, a reply that gets an output back was a call.
        answers = turn.is_answer and not (following and following.results)
        if changed and (answers or not following):
            yield f"#{turn.sequence} changed: {one_line(', '.join(changed), 240)}"
            changed = {}
        if answers:
            yield from (f"#{turn.sequence} {line}" for line in _answer_lines(_sentences(turn), count))
            is_open, remark = False, ""
        elif turn.author is Role.ASSISTANT and (said := _sentences(turn)):
            remark = _take(said, _LEAD_TOKENS, count)
            yield f"#{turn.sequence} remarked: {remark}"
        is_open |= not answers and (bool(turn.calls) or (turn.author is not Role.SYSTEM and bool(turn.texts)))
        for label, text in filter(None, map(call_line, turn.calls)):
            yield f"#{turn.sequence} {label}: {text}"
    if is_open:
        yield f"#{turns[-1].sequence} unfinished: no answer yet. {remark}".rstrip()


def _sentences(turn: Turn) -> list[str]:
    text = _MARKUP.sub("", _LINK.sub(r"\1", _FENCED.sub("", "\n".join(turn.texts)[:20_000])))
    found = []
    for piece in sentences.split(text):
        sentence = one_line(piece, 300)
        is_cheer = sentence.endswith(("!", "！")) and len(sentences.terms(sentence)) <= 3
        if sentence and not is_cheer and not _FILLER.fullmatch(sentence):
            found.append(f"{sentence};" if sentence[-1].isalnum() else sentence)
    return found


def _take(remaining: list[str], tokens: int, count: Callable[[str], int]) -> str:
    """Removes sentences from the front until they come to about so many tokens."""
    taken: list[str] = []
    while remaining and (count(remaining[0]) <= tokens or not taken or (tokens > 0 and taken[-1].endswith(":"))):
        tokens -= count(remaining[0])
        taken.append(remaining.pop(0))
    return " ".join(taken).rstrip(";")


def _answer_lines(said: list[str], count: Callable[[str], int]) -> Iterator[str]:
    """An answer leads with its outcome. Its last question is what the user's next words reply to."""
    questions = [index for index, sentence in enumerate(said) if sentences.is_question(sentence)]
    body, question = (said[: questions[-1]], said[questions[-1] :]) if questions else (said, [])
    if body or not question:
        yield f"answered: {_take(body, _LEAD_TOKENS, count)}".rstrip()
    for _ in range(_MOST_LINES_OF_MORE):
        if body:
            yield f"went on: {_take(body, _MORE_TOKENS, count)}"
    if question:
        yield f"asked: {_take(question, _MORE_TOKENS, count)}"


def _best_lines(lines: list[str], tokens: int, tokenizer: Tokenizer, focus: str = "") -> str:
    """Those that are worth most and fit, in their order."""
    worth = _worth(lines, {term for term in sentences.terms(focus) if len(term) > 3 or not term.isascii()})
    kept = []
    for index in sorted(worth, key=lambda index: -worth[index]):
        if (cost := tokenizer.count(lines[index]) + 1) <= tokens:
            kept.append(index)
            tokens -= cost
        elif tokens < _LEAD_TOKENS:
            break
    return "\n".join(lines[index] for index in sorted(kept))


def _worth(lines: list[str], focus: set[str]) -> dict[int, float]:
    """By index. Leaves out what a later line repeats or makes stale."""
    worth: dict[int, float] = {}
    seen: set[str] = set()
    answers_since = 0
    for index, line in reversed(list(enumerate(lines))):
        labelled = _LABEL.match(line)
        label = labelled[1] if labelled else ""
        gist = _HABIT.sub("", line[labelled.start(1) :]) if labelled else line
        if gist in seen or (label == "unfinished" and index < len(lines) - 1):
            continue
        seen.add(gist)
        recency = 1 + 1.5 * 0.5 ** (answers_since / 2) + 0.3 * index / len(lines)
        worth[index] = _WORTH.get(label, _WORTH_OF_A_MODELS_LINE) * recency * (4 if _HABIT.search(line) else 1)
        if label == "went on" and index + 1 in worth and lines[index + 1].startswith(line[: line.index(":")]):
            worth[index + 1] = 0.8 * worth[index]  # an answer is cut from its end
        if focus and focus.intersection(sentences.terms(line)):
            worth[index] *= 5
        answers_since += label == "answered"
    return worth
