"""The assistant's own text as weighed sentences, without the markup that costs tokens and says nothing."""

import re
from collections.abc import Iterator

from dreamd_server.core.safe_text import quoted
from dreamd_server.memory import weights
from dreamd_server.memory.facts import sentences
from dreamd_server.memory.facts.sentences import Sentence
from dreamd_server.memory.parts.passages import CUT, Draft

_MOST_CHARS_READ = 24_000
_CHARS_IN_A_TOKEN = 4
_SHORT_HEADING_CHARS = 40
_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,400}\)")
_RULE_OR_FENCE = re.compile(r"[ |:-]{3,400}\s*|```\w{0,20}\s*")
_BOX_DRAWING = re.compile("[\u2500-\u257f]+")
_MARKUP = re.compile(r"\*\*|`|\A(?:#{1,6}|[-*•>|]) | \|\Z")
_FILLER = re.compile(
    r"(?:(?:ha|ah|oh), )?(?:(?:good|great) (?:question|point|catch|call|idea)s?|you.re (?:absolutely )?right|no worries"
    r"|perfect|great|excellent|good|sure|okay|absolutely|certainly|of course|got it|found it|interesting"
    r"|(?:now )?i (?:can )?(?:see|understand)(?: the \w+)?(?: now)?|now i have .{0,20}(?:picture|understanding)"
    r"|thank(?:s| you) for .{0,60}|here.s (?:a|the) summary.{0,40}|let me know .{0,100}|summary)\W*",
    re.I,
)
_NARRATION = re.compile(
    r"(?:(?:now|next|first|then|so|good|ok),? )?(?:let me|let['’]s|i(?:['’]ll| will| need to|['’]m going to)\b"
    r"|i['’]m (?:now )?\w+ing\b)|(?:now|next),? (?!i (?:see|understand|have)|the |it |we have|all )",
    re.I,
)
_REASON = re.compile(
    r"\b(?:because|since|so that|instead|rather than|root cause|the (?:real )?(?:issue|problem|bug|cause|fix)|decided"
    r"|turns out|that['’]s why|which means|weil|parce que|porque|perché|omdat|потому)\b|因为|原因|ため",
    re.I,
)


def weighed(text: str, is_answer: bool, factor: float = 1) -> Iterator[Draft]:
    outline = sentences.outline(quoted(_LINK.sub(r"\1", text[:_MOST_CHARS_READ])).strip())
    places: dict[int, int] = {}
    depth = 0
    for index, sentence in enumerate(outline):
        plain = _plain(sentence)
        if not plain or (len(outline) > 1 and _FILLER.fullmatch(plain)):
            continue
        is_closing = index >= len(outline) - 2 and sentences.is_question(plain)
        weight = weights.CLOSING_QUESTION if is_closing else _weight(sentence, plain, is_answer, is_first=not places)
        weight /= 1 + depth / weights.HALF_WORTH_AT_DEPTH * (not is_closing)
        yield plain + _separator(plain, sentence), weight * factor, places.get(sentence.depends_on, -1)
        places[index] = len(places)
        depth += len(plain) // _CHARS_IN_A_TOKEN
    if len(text) > _MOST_CHARS_READ:
        yield CUT, 0, -1


def _plain(sentence: Sentence) -> str:
    if _RULE_OR_FENCE.fullmatch(sentence.text):
        return ""
    text = " ".join(_BOX_DRAWING.sub(" ", sentence.text).split())
    return text if sentence.is_code else _MARKUP.sub("", text).strip()


def _separator(plain: str, sentence: Sentence) -> str:
    return "; " if "\n" in sentence.text and plain[-1] not in ".!?:;,{。！？：" else " "


def _weight(sentence: Sentence, plain: str, is_answer: bool, is_first: bool) -> float:
    if sentence.is_code:
        return weights.CODE_LINE
    is_heading = plain.endswith(":") or sentence.text.startswith("#")
    if is_heading and not sentence.is_numbered and len(plain) < _SHORT_HEADING_CHARS:
        return weights.NARRATION  # it says nothing alone, and comes along with any of its items
    reason = weights.GIVES_A_REASON if _REASON.search(plain) else 1
    if sentence.is_numbered:
        return weights.NUMBERED_ITEM if is_answer else weights.LINE_LEAD
    if not is_answer:
        return (weights.NARRATION if _NARRATION.match(plain) else weights.REMARK) * reason
    if is_first:
        return weights.ANSWER_LEAD
    return (weights.LINE_LEAD if sentence.starts_line else weights.SENTENCE) * reason
