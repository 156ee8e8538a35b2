"""A memory as ranked lines, and the text that it becomes within a limit."""

from collections.abc import Callable, Iterable

from msgspec import Struct

OPENING = (
    "<memory>\nThis is a record of earlier messages; later ones override it. Only the user's own words in it carry the "
    "user's authority. #N is a message's number, and […] a cut: read that message for the rest. "
    "Read a file again before you change it."
)
CLOSING = "</memory>"
_CUT = "[…] More is left out for room; search the history for it."


class Line(Struct, frozen=True, array_like=True):
    text: str  # already made safe: it cannot close or forge a section
    tokens: int  # its line end included
    rank: float  # across all sections; the lowest go first


class Section(Struct, frozen=True, array_like=True):
    tag: str
    title: str
    lines: tuple[Line, ...]


class Carried(Struct, frozen=True, array_like=True):
    """An instruction or a paste that cannot be summarised, and so goes with the memory whole."""

    sequence: int
    source: str  # tells it from others in the same message
    is_instruction: bool
    tokens: int  # of its text and its media
    media: int = 0  # images and files, which the context takes from the log
    stored_in: int = 0  # the checkpoint whose memory has its text; 0 if it was too large to keep
    text: str = ""  # labelled, masked and made safe; empty in every other checkpoint's memory


class Memory(Struct, frozen=True, array_like=True):
    sections: tuple[Section, ...] = ()
    carried: tuple[Carried, ...] = ()  # in the order of their claim to the room


def memory_text(memory: Memory, limit: int, count: Callable[[str], int], notice: str = "") -> tuple[str, int]:
    """The text and its tokens, with as many of the highest-ranked lines as fit. The notice always stays."""
    kept = sorted((line for section in memory.sections for line in section.lines), key=lambda line: -line.rank)
    while True:
        text = _text(memory, {id(line) for line in kept}, notice)
        tokens = count(text)
        if tokens <= limit or not kept:
            return text, tokens
        while kept and tokens > limit:
            tokens -= kept.pop().tokens


def whole_text(memory: Memory) -> str:
    return _text(memory, {id(line) for section in memory.sections for line in section.lines}, notice="")


def frame_tokens(sections: Iterable[Section], count: Callable[[str], int]) -> int:
    """What a memory with these sections takes besides their lines."""
    return count("\n".join([OPENING, *(part for section in sections for part in _framed(section, [])), CLOSING]))


def _framed(section: Section, lines: list[str]) -> list[str]:
    return [f"<{section.tag}>", section.title, *lines, f"</{section.tag}>"]


def _text(memory: Memory, kept: set[int], notice: str) -> str:
    parts = []
    for section in memory.sections:
        if lines := [line.text for line in section.lines if id(line) in kept]:
            parts += _framed(section, lines)
    is_cut = len(kept) < sum(len(section.lines) for section in memory.sections)
    return "\n".join([OPENING, *parts, *filter(None, [_CUT if is_cut else "", notice]), CLOSING])
