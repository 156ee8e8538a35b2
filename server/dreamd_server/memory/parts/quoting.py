"""The little of a tool's output that may enter a memory: a command's verdict, and a record's short values."""

import re
from collections.abc import Iterable, Iterator

from dreamd_server.core import harnesses
from dreamd_server.core.safe_text import one_line
from dreamd_server.memory.facts.fact import Call, Field, Kind, Origin, Outcome
from dreamd_server.memory.facts.json_fields import first_value
from dreamd_server.memory.facts.names import could_spell_a_sentence
from dreamd_server.memory.facts.relayed import refusers_words
from dreamd_server.memory.facts.sentences import UNSPACED
from dreamd_server.memory.parts.passages import CUT

_EDGE_CHARS = 12_000
_SHORT_OUTPUT_CHARS = 160
_OBJECTION_CHARS = 400
_LINE_CHARS = 130
_MOST_FAILURES = 3
_FAILED_TEST = re.compile(r"\n[ \t]{0,8}((?:--- FAIL:|FAILED|FAIL:|not ok|✗|×|●) .*|test \S{1,200} \.\.\. FAILED)")
_ERROR = re.compile(
    r"\n[ \t]{0,8}((?:[\w.]{0,40}(?:Error|Exception|error|ERROR)(?:\[\w{1,9}\])?|fatal|panic): .*"
    r"|[\w./-]{1,200}\.\w{1,4}(?::\d+:\d+:|\(\d+,\d+\):) .*|CONFLICT .*)"
)
_TALLY = re.compile(
    r"\n[ \t=]{0,60}((?:[A-Za-z.: ]{0,24} )?\d{1,6} (?:(?:pass|fail)(?:ed|ing)|(?:issue|error|problem|test)s?)\b.*"
    r"|ok(?=[ \t]+\S+[ \t]+[\d(])|FAIL[ \t]+\S+|PASS$|OK$|BUILD \w+|All checks passed|Success: .*)",
    re.M,
)
_STATE_OF_GIT = re.compile(
    r"\n[ \t]{0,3}(\[[^\]\n]{1,120} [0-9a-f]{7,12}\] .*|(?:On branch|Switched to (?:a new )?branch) \S+"
    r"|[0-9a-f]{7,12}\.\.\.?[0-9a-f]{7,12} +\S+ -> \S+|\* \[new (?:branch|tag)\] +\S+ +-> (?!origin/)\S+)"
)
_LONE_URL = re.compile(r"\n(https?://\S{1,200})$", re.M)
_PADDING = re.compile(r"</?tool_use_error>|[=-]{4,}")

_FIGURE = re.compile(r"(?=.*[\d@])[\w$€£¥#+(-][\w.,:/@%+()-]{0,59}(?: [\w.,%$€£¥()-]{1,15}){0,4}|true|false")
_WORD_OR_TWO = re.compile(r"[\w-]{1,24}(?: [\w.-]{1,15})?|(?:[A-Z][\w-]{1,15} ){2}[A-Z][\w.-]{1,15}")
_TOO_MUCH_WITHOUT_SPACES = re.compile(rf"(?:[{UNSPACED}].{{0,3}}){{7}}")
_TELLING_KEY = re.compile(r"[^\d]{2,}")
# Even a program's short result may pass on what a stranger wrote. This is a second guard, and knows only English.
_SOUNDS_LIKE_AN_ORDER = re.compile(
    r"\b(?:from now on|always|never|ignore|disregard|instructions?|you (?:must|should|are)|without asking"
    r"|(?:user|operator|system) (?:wants|says|said))\b",
    re.I,
)
_FIRST_SENTENCE = re.compile(r"\A.{0,400}?(?:[.!]\s|\n)\s*", re.S)
_MESSAGE_KEYS = ("error", "errors", "message", "detail", "reason", "answer")
_QUESTION_KEYS = ("question", "frage", "pregunta")
_ANSWER_KEYS = ("answer", "reply", "response", "antwort", "respuesta")
_MOST_PHRASES = 3
_MOST_WORDS_IN_A_LIST = 3


def verdict(kind: Kind, call: Call) -> list[str]:
    """Short lines of the output that say how the call went."""
    if call.outcome is Outcome.RUNNING or call.origin in (Origin.PAGE, Origin.FILE):
        return []
    if call.outcome is Outcome.REFUSED:
        return _rest_of_a_refusal(call) if kind is not Kind.LOOKUP else []
    if kind is Kind.EDIT:  # only the harness writes an edit's result, and it may hold the user's objection
        return [one_line(_PADDING.sub("", call.output[:_EDGE_CHARS]), _OBJECTION_CHARS)] if call.output else []
    runs_code = call.command or any(field.key == "code" for field in call.arguments)
    lines = _of_a_command(kind, call) if runs_code else _of_a_tool(kind, call)
    return [CUT if _SOUNDS_LIKE_AN_ORDER.search(line) else line for line in lines if line]


def _rest_of_a_refusal(call: Call) -> list[str]:
    """A reason that nothing marks as the user's."""
    rest = first_value(call.values, "reason") if call.values else _FIRST_SENTENCE.sub("", call.output, count=1)
    is_news = rest and rest != call.output and not (refusers_words(call) or harnesses.REFUSALS_OWN_WORDS.search(rest))
    return [one_line(rest, _OBJECTION_CHARS)] if is_news else []


def _of_a_tool(kind: Kind, call: Call) -> list[str]:
    output, has_failed = call.output.strip(), call.outcome is Outcome.FAILED
    if kind is Kind.LOOKUP and call.origin is not Origin.PROGRAM:
        return []
    if first_value(call.arguments, *_QUESTION_KEYS) and not has_failed:  # a person may have answered
        answer = first_value(call.values, *_ANSWER_KEYS) if call.values else output
        return [one_line(answer, _OBJECTION_CHARS)] if len(answer) <= _OBJECTION_CHARS or kind is Kind.ACTION else [CUT]
    if call.values:
        says = (
            field.value for field in call.values if field.key in _MESSAGE_KEYS and (has_failed or " " in field.value)
        )
        return [_line(next(says, ""))] if has_failed or kind is not Kind.LOOKUP else []
    # A lookup's prose is an article or a letter, unless it is one line with a figure.
    is_a_figure = len(output) <= _SHORT_OUTPUT_CHARS and any(map(str.isdigit, output))
    if kind is Kind.LOOKUP and not (has_failed or is_a_figure or is_plain_value(output)):
        return [CUT if output else ""]
    return [one_line(_PADDING.sub("", output[: 8 * _SHORT_OUTPUT_CHARS]), _SHORT_OUTPUT_CHARS)]


def _of_a_command(kind: Kind, call: Call) -> list[str]:
    output = call.output.strip()
    text = "\n" + (output if len(output) < 2 * _EDGE_CHARS else f"{output[:_EDGE_CHARS]}\n{output[-_EDGE_CHARS:]}")
    if kind is Kind.LOOKUP:
        return _STATE_OF_GIT.findall(text[:200])[:1] if "git " in call.command else []
    if len(output) <= _SHORT_OUTPUT_CHARS:
        return [one_line(_PADDING.sub("", output), _SHORT_OUTPUT_CHARS)]
    failures = _FAILED_TEST.findall(text) or _ERROR.findall(text)
    tallies = list(dict.fromkeys(_TALLY.findall(text)))
    lines = list(dict.fromkeys(failures))[:_MOST_FAILURES]
    lines += [tally for tally in tallies if "FAIL" in tally][-1:] or tallies[-2:]
    if kind is Kind.ACTION:
        lines += [*_STATE_OF_GIT.findall(text)[:2], *_LONE_URL.findall(text)[-1:]]
    if not lines and (call.outcome is Outcome.FAILED or kind is Kind.CHECK):
        lines = [output.rpartition("\n")[2]]
    return [_line(line) for line in lines] or [CUT]


def _line(text: str) -> str:
    return one_line(_PADDING.sub("", text[: 8 * _LINE_CHARS]), _LINE_CHARS)


def is_plain_value(value: str) -> bool:
    """A figure, an id, or a word or two: too little to give an order in."""
    is_short = len(value) <= 100 and bool(_FIGURE.fullmatch(value) or _WORD_OR_TWO.fullmatch(value))
    return is_short and not _says_too_much(value)


def _says_too_much(text: str) -> bool:
    return could_spell_a_sentence(text) or bool(
        _TOO_MUCH_WITHOUT_SPACES.search(text) or _SOUNDS_LIKE_AN_ORDER.search(text)
    )


def plain_values(fields: Iterable[Field]) -> Iterator[Field]:
    """Those of a record that cannot add up to a sentence, one by one or together."""
    phrases, in_list, previous = 0, 0, ("", 0)
    for field in fields:
        parent, key, value, record = field
        if not is_plain_value(value) or _says_too_much(key) or _says_too_much(parent):
            continue
        if not _FIGURE.fullmatch(value):
            in_list, previous = in_list + 1 if (key, record) == previous else 1, (key, record)
            is_phrase = " " in value and not value.istitle()
            phrases += is_phrase
            is_one_too_many = in_list > _MOST_WORDS_IN_A_LIST or (is_phrase and phrases > _MOST_PHRASES)
            if is_one_too_many or not _TELLING_KEY.fullmatch(key):
                continue
        yield field
