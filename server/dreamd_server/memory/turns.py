"""A segment's messages, read once into what the parts of a memory need."""

from collections.abc import Iterable

from msgspec import Struct

from dreamd_server.core.entry import Entry
from dreamd_server.formats import Format, Role, read
from dreamd_server.memory.tool_use import ToolUse


class Turn(Struct, frozen=True):
    sequence: int
    tokens: int
    author: Role  # of `texts`; never TOOL
    texts: list[str]
    thinking: str
    attached: str  # text that is not its author's
    calls: list[ToolUse]
    results: list[ToolUse]  # the same objects as an earlier turn's calls, where the segment holds those
    is_answer: bool


def read_turns(format: Format, entries: Iterable[Entry]) -> list[Turn]:
    turns: list[Turn] = []
    unanswered: dict[str, ToolUse] = {}
    for entry in entries:
        reading, facts = read(format, entry.json), entry.facts
        calls = [ToolUse.of(call.name, call.arguments) for call in reading.calls]
        unanswered.update(zip((call.id for call in reading.calls), calls, strict=True))
        results = [
            (unanswered.pop(result.call_id, None) or ToolUse()).answered(result.text, result.is_error)
            for result in reading.results
        ]
        texts = reading.texts
        if facts.is_text_output:
            results, texts = [*results, ToolUse().answered(reading.text, False)], []
        author = Role.USER if reading.role is Role.TOOL else reading.role
        turns.append(
            Turn(
                entry.sequence,
                facts.tokens,
                author,
                texts,
                reading.thinking,
                reading.attached,
                calls,
                results,
                facts.is_answer,
            )
        )
    return turns
