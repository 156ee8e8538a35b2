"""What the assistant's own text leaves in the built-in notes."""

import re
from collections.abc import Callable, Iterator

from dreamd_server.memory.facts import sentences
from dreamd_server.memory.facts.safe_text import one_line

_LEAD_TOKENS, _MORE_TOKENS, _MOST_LINES_OF_MORE = 45, 60, 4
_MOST_CHARS_READ = 20_000
_FILLER = re.compile(
    r"(?:(?:ha|ah|oh), )?(?:(?:good|great) (?:question|point|catch|call|idea)s?|you.re (?:absolutely )?right|no worries"
    r"|found it|there it is|let me .{0,80}|i can help .{0,20}|thank(?:s| you) .{0,60}"
    r"|here.s (?:a|the) summary.{0,40})\W*",
    re.I,
)
_FENCED = re.compile(r"^ {0,8}```.*?(?:^ {0,8}```|\Z)", re.S | re.M)
_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,400}\)")
_MARKUP = re.compile(r"\*\*|`|^ {0,8}(?:#{1,6}|[-*•>]) |^[ |:-]{3,200}$", re.M)
_CHOICE = re.compile(r"\b([A-E])(?=[.,)!]|\s*$| is\b| seems\b| please\b)|(?:[Oo]ption |^(?=.\W*$))([1-9a-e])\b")
_TABLE_HEAD = re.compile(r"^\|.{1,300}\n\|[ |:-]{3,300}$", re.M)


def remark(text: str, count: Callable[[str], int]) -> str:
    """The start of what the assistant said on its way to an answer."""
    return _take(_sentences(text), _LEAD_TOKENS, count)


def answer_lines(text: str, reply: str, count: Callable[[str], int]) -> Iterator[tuple[str, str]]:
    """Labels and texts. An answer leads with its outcome; its last question explains a `reply` such as "yes"."""
    said = _sentences(text)
    if option := _option_named(reply, said):
        yield "offered", option
    questions = [index for index, sentence in enumerate(said) if sentences.is_question(sentence)]
    body, question = (said[: questions[-1]], said[questions[-1] :]) if questions else (said, [])
    if body or not question:
        yield "answered", _take(body, _LEAD_TOKENS, count)
    for _ in range(_MOST_LINES_OF_MORE):
        if body:
            yield "went on", _take(body, _MORE_TOKENS, count)
    if question:
        stands_alone = len(sentences.terms(re.split(r"[,.、。\n]", reply[:200])[0])) > 3
        yield "also asked" if stands_alone else "asked", _take(question, _MORE_TOKENS, count)


def _option_named(reply: str, said: list[str]) -> str:
    """What "B" or "option 2" stands for."""
    choice = _CHOICE.search(reply[:40])
    if not choice:
        return ""
    start = re.compile(rf"(?:option )?\(?{choice[1] or choice[2]}[.):] ", re.I)
    return next((sentence.rstrip(";") for sentence in reversed(said) if start.match(sentence)), "")


def _sentences(text: str) -> list[str]:
    text = _TABLE_HEAD.sub("", _FENCED.sub("[code]", text[:_MOST_CHARS_READ]))
    found = []
    for piece in sentences.split(_MARKUP.sub("", _LINK.sub(r"\1", text))):
        sentence = one_line(piece, 300).strip("| ").replace(" | ", ", ")
        is_cheer = sentence.endswith(("!", "！")) and len(sentence) < 12 and sentence.isascii()
        if sentence and not is_cheer and not _FILLER.fullmatch(sentence):
            found.append(f"{sentence};" if sentence[-1].isalnum() or sentence[-1] in ")]" else sentence)
    return found


def _take(remaining: list[str], tokens: int, count: Callable[[str], int]) -> str:
    """Removes sentences from the front until they come to about so many tokens."""
    taken: list[str] = []
    while remaining and (count(remaining[0]) <= tokens or not taken or (tokens > 0 and taken[-1].endswith(":"))):
        tokens -= count(remaining[0])
        taken.append(remaining.pop(0))
    return " ".join(taken).rstrip(";")
