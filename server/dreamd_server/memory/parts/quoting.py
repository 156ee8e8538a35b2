"""The little of a tool's output that may enter a memory: a command's verdict, and a record's short values."""

import re
from collections.abc import Iterable, Iterator

from dreamd_server.memory.facts.fact import Call, Field, Kind, Origin, Outcome
from dreamd_server.memory.facts.names import could_spell_a_sentence
from dreamd_server.memory.facts.safe_text import clean, one_line
from dreamd_server.memory.facts.sentences import UNSPACED

_EDGE_CHARS = 12_000
_SHORT_OUTPUT_CHARS = 160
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
    r"|[0-9a-f]{7,12}\.\.\.?[0-9a-f]{7,12} +\S+ -> \S+|\* \[new (?:branch|tag)\] +\S+)"
)
_LONE_URL = re.compile(r"\n(https?://\S{1,200})$", re.M)
_PADDING = re.compile(r"</?tool_use_error>|[=-]{4,}")

_FIGURE = re.compile(r"(?=.*[\d@])[\w$€£¥#+-][\w.,:/@%+-]{0,59}(?: [\w.%-]{1,15}){0,2}|true|false")
_WORD_OR_TWO = re.compile(r"[\w-]{1,24}(?: [\w.-]{1,15})?")
_TOO_MUCH_WITHOUT_SPACES = re.compile(rf"(?:[{UNSPACED}].{{0,3}}){{7}}")
_TELLING_KEY = re.compile(r"[A-Za-z_.-]{3,}")
_MOST_PHRASES = 3
_MOST_WORDS_IN_A_LIST = 3


def verdict(kind: Kind, call: Call) -> list[str]:
    """Short lines of the output that say how the call went."""
    if call.outcome in (Outcome.REFUSED, Outcome.RUNNING) or call.origin in (Origin.PAGE, Origin.FILE):
        return []
    output, has_failed = call.output.strip(), call.outcome is Outcome.FAILED
    if call.values and not call.command:
        causes = (f.value for f in call.values if f.key in ("error", "errors", "message", "detail", "reason"))
        return [_line(cause) for cause in list(causes)[:1] if has_failed and cause]
    if kind is Kind.LOOKUP and not call.command:
        is_a_value = call.origin is Origin.PROGRAM and is_plain_value(output)
        return [_line(output)] if is_a_value or (has_failed and call.origin is Origin.PROGRAM and output) else []
    text = "\n" + clean(output if len(output) < 2 * _EDGE_CHARS else f"{output[:_EDGE_CHARS]}\n{output[-_EDGE_CHARS:]}")
    if kind is Kind.LOOKUP:
        return _STATE_OF_GIT.findall(text[:200])[:1] if call.command.startswith("git ") else []
    if len(output) <= _SHORT_OUTPUT_CHARS or (has_failed and not call.command):
        return [one_line(_PADDING.sub("", output), _SHORT_OUTPUT_CHARS)] if output else []
    if not call.command:
        return []
    failures = _FAILED_TEST.findall(text) or _ERROR.findall(text)
    tallies = list(dict.fromkeys(_TALLY.findall(text)))
    lines = list(dict.fromkeys(failures))[:_MOST_FAILURES]
    lines += [tally for tally in tallies if "FAIL" in tally][-1:] or tallies[-2:]
    if kind is Kind.ACTION:
        lines += [*_STATE_OF_GIT.findall(text)[:2], *_LONE_URL.findall(text)[-1:]]
    if not lines and (has_failed or kind is Kind.CHECK):
        lines = [output.rpartition("\n")[2]]
    return [_line(line) for line in lines]


def _line(text: str) -> str:
    return one_line(_PADDING.sub("", text[: 8 * _LINE_CHARS]), _LINE_CHARS)


def is_plain_value(value: str) -> bool:
    """A figure, an id, or a word or two: too little to give an order in."""
    is_short = len(value) <= 100 and bool(_FIGURE.fullmatch(value) or _WORD_OR_TWO.fullmatch(value))
    return is_short and not (could_spell_a_sentence(value) or _TOO_MUCH_WITHOUT_SPACES.search(value))


def plain_values(fields: Iterable[Field]) -> Iterator[Field]:
    """Those of a record that cannot add up to a sentence, one by one or together."""
    phrases, in_list, previous = 0, 0, ("", 0)
    for field in fields:
        parent, key, value, record = field
        if not is_plain_value(value) or could_spell_a_sentence(key) or could_spell_a_sentence(parent):
            continue
        if not _FIGURE.fullmatch(value):
            in_list, previous = in_list + 1 if (key, record) == previous else 1, (key, record)
            is_phrase = " " in value and not value.istitle()
            phrases += is_phrase
            is_one_too_many = in_list > _MOST_WORDS_IN_A_LIST or (is_phrase and phrases > _MOST_PHRASES)
            if is_one_too_many or not _TELLING_KEY.fullmatch(key):
                continue
        yield field
