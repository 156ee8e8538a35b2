"""What the model reads: a segment as delimited data, in parts that fit its input limit."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from operator import itemgetter

from msgspec import Struct, structs

from dreamd_server.core.clipping import FAR_MORE_CHARS_THAN_A_TOKEN_HAS, clip_middle
from dreamd_server.core.safe_text import one_line, quoted
from dreamd_server.memory.facts.fact import Fact, Kind, Outcome, Speaker
from dreamd_server.memory.facts.reading import Thread, read_facts
from dreamd_server.memory.facts.secrets import Secrets
from dreamd_server.memory.protocol import Source
from dreamd_server.tokens import Tokenizer

_CLIPPED = "[the middle of this text is left out here]"
_TAG_TOKENS = 24
_MOST_LEAD_IN_TOKENS = 1_500
_MOST_FOCUS_TOKENS = 500
_WORDS_IN_A_TOKEN = 0.6
_HARNESS_CHARS = 600
_NOT_IN_AN_AUTHOR = re.compile(r"[^\w.:, -]")
_OUTCOMES = {Outcome.REFUSED: ", refused", Outcome.FAILED: ", failed", Outcome.RUNNING: ", still running"}


class Block(Struct, frozen=True):
    """One author's share of one message."""

    sequence: int
    author: str
    text: str
    tokens: int  # with its tags
    is_output: bool = False  # may be clipped; other text is split instead


class Material(Struct, frozen=True):
    blocks: list[Block]
    lead_in: list[Block] = []
    focus: str = ""


class Part(Struct, frozen=True):
    """The material of one call."""

    material: Material
    text: str

    @property
    def tokens(self) -> int:
        return sum(block.tokens for block in self.material.blocks)


def segment_parts(source: Source, room: int, tokenizer: Tokenizer) -> list[Part]:
    facts, thread = read_facts(source.format, [*source.lead_in, *source.entries], Thread(source.known_secrets))
    blocks = _blocks(facts, room, tokenizer.count)
    lead_in = [block for block in blocks if block.sequence < source.first_sequence]
    focus = quoted(Secrets(thread.secrets).masked(source.instructions, 0))
    return parts(Material(blocks[len(lead_in) :], lead_in, focus), room, tokenizer)


def notes_parts(notes: str, room: int, tokenizer: Tokenizer) -> list[Part]:
    text = quoted(notes)
    return parts(Material([Block(0, "earlier notes", text, tokenizer.count(text) + _TAG_TOKENS)]), room, tokenizer)


def parts(material: Material, room: int, tokenizer: Tokenizer) -> list[Part]:
    """Every block, in order, in parts of at most `room` tokens. Each part's lead-in is the end of the one before."""
    count = tokenizer.count
    focus = _within(material.focus, min(_MOST_FOCUS_TOKENS, room // 8), count)
    lead_in_room = min(_MOST_LEAD_IN_TOKENS, room // 8)
    room -= lead_in_room + count(focus) + _TAG_TOKENS
    groups: list[list[Block]] = []
    left = 0
    for block in (piece for whole in material.blocks for piece in _pieces(whole, room, count)):
        if block.tokens > left:
            groups.append([])
            left = room
        groups[-1].append(block)
        left -= block.tokens
    materials = (
        Material(group, _ending(before, lead_in_room, count), focus)
        for before, group in zip([material.lead_in, *groups], groups, strict=False)
    )
    return [Part(one, _text(one)) for one in materials]


def request(part: Part, tokens: int) -> str:
    """The ask follows the material, where a small model still has it in view. It is sent with any instructions."""
    return (
        f"{part.text}\n\nThat is the end of the record. Write the notes on it, in at most"
        f" {int(tokens * _WORDS_IN_A_TOKEN)} words, between these two tags:\n<notes>\n</notes>\n\n"
        "Your reply begins with <notes>."
    )


def _blocks(facts: list[Fact], room: int, count: Callable[[str], int]) -> list[Block]:
    blocks = []
    for sequence, author, text, is_output in sorted(chain(*map(_shares, facts)), key=itemgetter(0)):
        # Clipped before it is counted, which for a huge output would take seconds.
        text = quoted(_within(text, room, count) if is_output else text).strip()
        if text:
            author = _NOT_IN_AN_AUTHOR.sub("", author)
            blocks.append(Block(sequence, author, text, count(text) + count(author) + _TAG_TOKENS, is_output))
    return blocks


def _shares(fact: Fact) -> Iterator[tuple[int, str, str, bool]]:
    """A sequence, an author, a text, and whether that is output. The agent's thinking is no fact, and is never sent."""
    if call := fact.call:
        if call.tool:
            arguments = "\n".join(f"{field.key}: {field.value}".removeprefix(": ") for field in call.arguments)
            yield fact.sequence, f"assistant, calling {call.tool}", arguments or "(no arguments)", False
        if call.result_sequence:
            code = f"(exit code {call.exit_code})\n" if call.exit_code is not None else ""
            author = f"tool {call.tool}".rstrip() + _OUTCOMES.get(call.outcome, "")
            yield call.result_sequence, author, code + call.output or "(empty)", True
    elif fact.kind is Kind.ATTACHMENT:
        author = "attachment" if fact.speaker is Speaker.USER else "hosted tool"
        yield fact.sequence, author, fact.text or "(an image or a file)", True
    elif fact.speaker is Speaker.HARNESS:  # instructions are carried whole, and the rest is routine
        yield fact.sequence, "harness", one_line(fact.text, _HARNESS_CHARS), True
    elif fact.speaker is Speaker.USER:
        author = f"user, relayed by {fact.relayed_by}" if fact.relayed_by else f"user {fact.name}".rstrip()
        yield fact.sequence, author, f"({fact.date}) {fact.text}" if fact.date else fact.text, False
    else:
        yield fact.sequence, "assistant", fact.text, False


def _within(text: str, tokens: int, count: Callable[[str], int]) -> str:
    fits = len(text) <= FAR_MORE_CHARS_THAN_A_TOKEN_HAS * tokens and count(text) <= tokens
    return text if fits else clip_middle(text, tokens, _CLIPPED, count)


def _with_text(block: Block, text: str, count: Callable[[str], int]) -> Block:
    return structs.replace(block, text=text, tokens=count(text) + count(block.author) + _TAG_TOKENS)


def _clipped(block: Block, tokens: int, count: Callable[[str], int]) -> Block:
    return _with_text(block, _within(block.text, tokens - count(block.author) - _TAG_TOKENS, count), count)


def _pieces(block: Block, room: int, count: Callable[[str], int]) -> Iterator[Block]:
    if block.tokens <= room or len(block.text) < 2:
        yield block
    elif block.is_output:
        yield _clipped(block, room * 3 // 4, count)  # leaves room for the call before it
    else:
        chars = max(1, int(0.9 * len(block.text) * room / block.tokens))
        for piece in re.findall(rf"(?s).{{1,{chars}}}\Z|.{{0,{chars - 1}}}\s|.{{1,{chars}}}", block.text):
            yield from _pieces(_with_text(block, piece, count), room, count)


def _ending(blocks: list[Block], tokens: int, count: Callable[[str], int]) -> list[Block]:
    """The last two blocks, each clipped to its half of the tokens."""
    return [_clipped(block, tokens // 2, count) for block in blocks[-2:]] if tokens > 6 * _TAG_TOKENS else []


def _text(material: Material) -> str:
    sections = {
        "lead_in": "\n".join(map(_entry, material.lead_in)),
        "transcript": "\n".join(map(_entry, material.blocks)),
        "focus": material.focus and f"The application asks that the notes attend to this: {material.focus}",
    }
    return "\n".join(f"<{tag}>\n{text}\n</{tag}>" for tag, text in sections.items() if text)


def _entry(block: Block) -> str:
    number = f' number="#{block.sequence}"' if block.sequence else ""
    return f'<entry{number} from="{block.author}">\n{block.text}\n</entry>'
