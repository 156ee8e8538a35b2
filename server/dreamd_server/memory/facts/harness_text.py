"""Parts a message's text into what the user typed and what a harness put around it."""

import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2s
from itertools import pairwise
from typing import NamedTuple

from dreamd_server.core import harnesses
from dreamd_server.core.harnesses import Use

_OPENING_TAG = re.compile(r"(?<!`)<([A-Za-z][\w-]{0,50}(?: instructions)?)(?: [^<>\n]{0,400})?>")
_CHILD_TAG = re.compile(r"^ {1,4}<(\w{1,30})>", re.M)
_LIST_ITEM_OR_HEADING = re.compile(r"^ {0,3}(?:[-*] |\d{1,3}[.)] |#{1,4} )", re.M)
_NAMES_INSTRUCTIONS = re.compile("rules|instructions|skills|guidelines|memor(?:y|ies)")
_DATE = re.compile(
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d)?|\b\d{1,2}[./]\d{1,2}[./]\d{4}"
    r"|\b[A-Z][a-z]+ \d{1,2},? \d{4}|\b\d{1,2}(?:\.|st|nd|rd|th)? [^\W\d]{3,12},? \d{4}"
)
_SPEAKS_OF_NOW = re.compile(r"(?:current|today['’]?s?|now|sent)\b[^\d]{0,60}|timestamp\W{1,4}", re.I)
_CLOSING_TAG_AT_THE_END = re.compile(r"</([\w-]{1,40})>\Z")
_OPENING_CHARS = 2_000
_LONGEST_DATE = 80
_MOST_TRAILING_BLOCKS = 20
UNNAMED = "?"  # starts the source of an instruction that does not say where it is from


class Block(NamedTuple):
    use: Use  # never REMINDER
    text: str
    source: str = ""  # of an instruction


def in_a_user_message(text: str) -> list[Block]:
    if harnesses.OPENINGS[Use.INSTRUCTION].match(text.lstrip()):
        # Some harnesses put the request in the same text, behind the rules.
        rules, closing, rest = text.partition("</INSTRUCTIONS>")
        return [*_instructions(rules + closing), *(_blocks(rest) if rest.strip() else ())]
    return list(_blocks(text))


def in_a_system_message(text: str) -> list[Block]:
    """An instruction, unless it is known to be routine."""
    text = text.strip()
    if tag := _OPENING_TAG.match(text):
        if _use_of(_normal(tag[1])):
            return [part for block in _blocks(text) for part in _not_the_users(block)]
        if text.endswith(f"</{tag[1]}>"):
            return [Block(Use.INSTRUCTION, text, _normal(tag[1]))]
    return _by_wording(text, is_instruction_by_default=True)


def behind_a_result(output: str) -> tuple[str, list[Block]]:
    """The result itself, and the blocks that a harness appended to it."""
    blocks: list[Block] = []
    output = output.rstrip()
    while len(blocks) < _MOST_TRAILING_BLOCKS and (tag := _CLOSING_TAG_AT_THE_END.search(output[-50:])):
        start = output.rfind(f"<{tag[1]}>")
        if start < 0 or output[start - 1 : start] not in ("", "\n"):
            break
        use = _use_of(_normal(tag[1]))
        if use not in (Use.REMINDER, Use.ROUTINE) and not (use is Use.OWN_WORDS and tag[1].startswith("user")):
            break
        blocks[:0] = _blocks(output[start:])
        output = output[:start].rstrip()
    last_paragraphs = output[-_OPENING_CHARS:]
    if (steer := harnesses.STEERING.search(last_paragraphs, 1)) and steer[0].startswith("["):
        blocks.insert(0, Block(Use.OWN_WORDS, steer[steer.lastindex or 0]))
        output = output[: len(output) - len(last_paragraphs) + steer.start()].rstrip()
    return output, blocks


def date_in(blocks: list[Block]) -> str:
    """When the message was sent, if the harness says."""
    for use, text, _ in blocks:
        if use is Use.DATE:
            return text
        if use in (Use.ROUTINE, Use.INSTRUCTION) and len(text) < 10 * _OPENING_CHARS:
            for now in _SPEAKS_OF_NOW.finditer(text.replace("_", " ")):
                if date := _DATE.search(text, now.end() - 12, now.end() + 24):
                    return date[0]
    return ""


def _normal(tag: str) -> str:
    return tag.lower().replace("-", "_").replace(" ", "_")


@lru_cache(maxsize=1_024)
def _use_of(name: str) -> Use | None:
    return next((use for use, names in harnesses.TAGS.items() if names.fullmatch(name)), None)


def _blocks(text: str) -> Iterator[Block]:
    tags = list(_OPENING_TAG.finditer(text)) if "</" in text else []
    is_framed = any(harnesses.FRAMES_THE_REQUEST.fullmatch(_normal(tag[1])) for tag in tags)
    position, ends = 0, dict[str, int]()  # the closing tag that each name's last search found
    for tag in tags:
        name = _normal(tag[1])
        use = _use_of(name)
        if tag.start() < position or not (use or is_framed or harnesses.TYPED_COMMAND_TAGS.fullmatch(name)):
            continue
        if -1 < ends.get(tag[1], 0) < tag.end():
            ends[tag[1]] = text.find(f"</{tag[1]}>", tag.end())
        end = ends[tag[1]]
        after = end + len(tag[1]) + 3
        if (
            end < 0
            or (use is Use.DATE and end - tag.end() > _LONGEST_DATE)
            or _is_in_a_sentence(text, tag.start(), after)
        ):
            continue
        if block := list(_tagged(name, use, text[tag.start() : after], text[tag.end() : end].strip())):
            yield from _untagged(text[position : tag.start()])
            yield from block
            position = after
    yield from _untagged(text[position:])


def _is_in_a_sentence(text: str, start: int, end: int) -> bool:
    """A harness sets its blocks apart. One with words on both sides is the user's own."""
    before, after = text[max(start - 2, 0) : start].strip(" "), text[end : end + 2].strip(" ")
    return before[-1:].isalnum() and after[:1] not in ("", "\n", "<")


def _tagged(name: str, use: Use | None, whole: str, inner: str) -> Iterator[Block]:
    """Nothing, if the tag turns out to be the user's own."""
    if harnesses.TYPED_COMMAND_TAGS.fullmatch(name):
        use = Use.ROUTINE if harnesses.OWN_COMMANDS.fullmatch(inner) else Use.OWN_WORDS
        yield Block(use, inner if inner.startswith("/") else f"! {inner}")
    elif use is Use.INSTRUCTION or (use is None and _NAMES_INSTRUCTIONS.search(name)):
        yield Block(Use.INSTRUCTION, whole, _source_of_tag(name, whole))
    elif use in (Use.REMINDER, None):
        yield from _by_wording(inner, is_instruction_by_default=False)
    elif use is not Use.DATE or any(map(str.isdigit, inner)):
        yield Block(use, inner)


def _source_of_tag(name: str, whole: str) -> str:
    if name.startswith("skill") and name != "skills_instructions":
        return _skill_source(whole) or _unnamed(whole)
    if name.startswith("env"):  # an update may hold only the fields that changed, and must not replace the others
        return " ".join([name, *sorted(set(_CHILD_TAG.findall(whole[:_OPENING_CHARS])))])
    return name


def _skill_source(text: str) -> str:
    found = harnesses.SKILL_NAME.search(text[:400])
    return skill_source(found[found.lastindex or 0]) if found else ""


def skill_source(name_or_path: str) -> str:
    folder = name_or_path.removesuffix(harnesses.SKILL_FILE).rstrip("/")
    return f"skill {re.split('[/:]', folder)[-1]}"


def _unnamed(text: str) -> str:
    """The same text with other numbers in it, such as a time, has the same source."""
    return UNNAMED + blake2s(re.sub(r"\d+", "", text).encode(errors="replace"), digest_size=6).hexdigest()


def _untagged(text: str) -> Iterator[Block]:
    if text := harnesses.INTERRUPTION.sub("", text).strip():
        if harnesses.OPENINGS[Use.ROUTINE].match(text):
            yield Block(Use.ROUTINE, text)
        elif (steer := harnesses.STEERING.match(text)) and text.startswith("["):
            yield Block(Use.OWN_WORDS, steer[steer.lastindex or 0])
        else:
            yield Block(Use.OWN_WORDS, text)


def _not_the_users(block: Block) -> list[Block]:
    return _by_wording(block.text, is_instruction_by_default=True) if block.use is Use.OWN_WORDS else [block]


def _by_wording(text: str, is_instruction_by_default: bool) -> list[Block]:
    opening = text[:_OPENING_CHARS]
    if steer := harnesses.STEERING.match(text):
        return [Block(Use.OWN_WORDS, steer[steer.lastindex or 0].strip())]
    if harnesses.JOB_NOTICE.search(opening):
        return [Block(Use.OUTPUT, text)]
    first_line = opening.partition("\n")[0]
    names_rules = harnesses.RULES_FILE_NAME.search(first_line) or harnesses.RULES_FILE.search(opening)
    if names_rules or harnesses.OPENINGS[Use.INSTRUCTION].match(opening):
        return list(_instructions(text))
    if source := next((source for source, cue in harnesses.SOURCES.items() if cue.search(opening)), ""):
        return [Block(Use.INSTRUCTION, text, source)]
    has_the_shape = len(_LIST_ITEM_OR_HEADING.findall(opening)) >= 3 or opening.count("\n") >= 8
    if text and (is_instruction_by_default or has_the_shape) and not harnesses.ROUTINE_WORDING.search(opening[:500]):
        return [Block(Use.INSTRUCTION, text, _unnamed(text))]
    return [Block(Use.ROUTINE, text)]


def _instructions(text: str) -> Iterator[Block]:
    """One for each file that the text holds. What leads up to the first goes with it."""
    files = list(harnesses.RULES_FILE.finditer(text))
    if (skill := _skill_source(text)) or not files:
        yield Block(Use.INSTRUCTION, text.strip(), skill or _unnamed(text))
        return
    bounds = pairwise([0, *(file.start() for file in files[1:]), len(text)])
    for file, (start, end) in zip(files, bounds, strict=True):
        yield Block(Use.INSTRUCTION, text[start:end].strip(), file["path"] or file["file"])
