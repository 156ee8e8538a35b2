"""pi's log: entries chained by `parentId`, whose messages are in a shape of pi's own."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from dreamd_server.formats import Format, writing
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.formats.writing import Input, Media, Output, Thought, ToolCall
from dreamd_server.transfer.logs.recording import Place, RecordedCall, Recording, Said
from dreamd_server.transfer.logs.rows import Flaw, Row, Tokens, seconds

TOOL = "pi"
_VERSION = 3
_SHORTEST_SEAL = 32  # some providers' "signature" is only the name of the field that held the thinking


class _Part(Struct, rename="camel"):
    type: str
    text: str = ""
    thinking: str = ""
    thinking_signature: str | None = None
    redacted: bool = False
    data: str = ""
    mime_type: str = ""
    id: str = ""
    name: str = ""
    arguments: object = field(default_factory=dict)


class _Usage(Struct, rename="camel"):
    input: Tokens = 0
    output: Tokens = 0
    cache_read: Tokens = 0
    cache_write: Tokens = 0


class _Message(Struct, rename="camel"):
    role: str = "custom"
    content: str | list[_Part] | None = None
    timestamp: float | str | None = None
    api: str = ""
    model: str = ""
    usage: _Usage | None = None
    stop_reason: str = ""
    tool_call_id: str = ""
    is_error: bool = False
    command: str = ""
    output: str = ""
    exclude_from_context: bool | None = None

    @property
    def parts(self) -> list[_Part]:
        return [_Part("text", self.content)] if isinstance(self.content, str) else self.content or []


class _Entry(Struct, rename="camel"):
    id: str = ""
    parent_id: str | None = ""  # None at a root; the first version has no ids
    timestamp: str | None = None
    version: int = 1
    message: _Message | None = None
    summary: str = ""
    first_kept_entry_id: str = ""
    first_kept_entry_index: int = 0


def wrote(first: Row) -> bool:
    return first.kind == "session" and {"id", "timestamp"} <= first.fields.keys()


def read(path: Path, rows: Iterable[Row]) -> list[Recording]:
    entries = [(row, row.shaped(_Entry)) for row in rows]
    (row, heading), replies = entries[0], (entry.message for _, entry in entries if entry.message and entry.message.api)
    if heading.version > _VERSION:
        raise Flaw(row.where, f"is version {heading.version} of pi's log, and this dreamd knows {_VERSION}")
    is_anthropic = next(replies, _Message()).api == "anthropic-messages"
    reader = _Reader(Recording(heading.id or path.stem, TOOL, Format.ANTHROPIC if is_anthropic else Format.OPENAI_CHAT))
    for number, (row, entry) in enumerate(entries):
        reader.take(row, entry, entry.id or str(number))
    if is_anthropic:
        reader.recording.join_user_messages()
    return [reader.recording]


class _Reader:
    def __init__(self, recording: Recording) -> None:
        self.recording, self._format = recording, recording.format
        self._last = Place()
        self._places: dict[str, Place] = {}  # by entry: where its children go
        self._firsts: dict[str, int] = {}  # by entry: the index of its message, or of the next
        self._calls: set[str] = set()

    def take(self, row: Row, entry: _Entry, id: str) -> None:
        if id in self._places:
            return
        place = Place() if entry.parent_id is None else self._places.get(entry.parent_id, self._last)
        self._firsts[id] = len(self.recording.said)
        if said := self._said(row, entry):
            said.at = seconds(entry.timestamp)
            if row.kind == "compaction":
                place = self._compacted(place, said, entry.first_kept_entry_id or str(entry.first_kept_entry_index))
            else:
                place = self.recording.add(place, said)
        self._places[id] = self._last = place

    def _compacted(self, place: Place, summary: Said, first_kept: str) -> Place:
        """What is kept may reach back past an earlier compaction, whose summary is not kept."""
        said, first, kept = self.recording.said, self._firsts.get(first_kept, len(self.recording.said)), []
        index = place.parent
        while index >= first:
            if said[index].is_sent and not (said[index].is_copy or said[index].starts_over):
                kept.append(index)
            index = said[index].parent
        return self.recording.keep(self.recording.add(Place(place.parent, starts_over=True), summary), kept[::-1])

    def _said(self, row: Row, entry: _Entry) -> Said | None:
        if row.kind in ("compaction", "branch_summary") and (entry.summary or row.kind == "compaction"):
            return Said(writing.user_message(self._format, [f"<summary>\n{entry.summary}\n</summary>"]), row.where)
        if row.kind not in ("message", "custom_message"):
            if entry.message:
                raise Flaw(row.where, f"has a message, but the unknown type {row.kind[:40]!r}")
            return None
        if not (message := entry.message if row.kind == "message" else row.shaped(_Message)):
            raise Flaw(row.where, "lacks its `message`")
        if message.role == "assistant":
            return self._reply(message, row.where, entry)
        parts: list[Input] = [Media(p.mime_type, p.data) if p.type == "image" else p.text for p in message.parts]
        if message.role == "toolResult" and message.tool_call_id in self._calls:
            return Said(writing.result_message(self._format, message.tool_call_id, parts, message.is_error), row.where)
        if message.role == "toolResult":
            parts = [writing.stray_result(part) if isinstance(part, str) else part for part in parts]
        elif message.role == "bashExecution":
            parts = [f"Ran `{message.command}`\n```\n{message.output}\n```"]
        said = Said(writing.user_message(self._format, parts), row.where, is_sent=not message.exclude_from_context)
        return said if any(parts) else None

    def _reply(self, message: _Message, where: str, entry: _Entry) -> Said | None:
        parts = [_output(part) for part in message.parts]
        if not any(parts):  # a request that failed
            return None
        is_sent = message.stop_reason not in ("error", "aborted")
        self._calls.update(part.id for part in parts if isinstance(part, ToolCall) and is_sent)
        call = RecordedCall(f"{entry.id} {message.timestamp or entry.timestamp}", message.model)
        call.at = seconds(message.timestamp)
        if (used := message.usage) and (total := used.input + used.cache_read + used.cache_write):
            call.usage = ReportedUsage(total, used.output, used.cache_read, used.cache_write)
        return Said(writing.reply_message(self._format, parts), where, call=call, is_sent=is_sent)


def _output(part: _Part) -> Output:
    if part.type == "toolCall":
        return ToolCall(part.id, part.name, part.arguments)
    if part.type == "thinking":
        seal = part.thinking_signature or ""
        return Thought(part.thinking, seal if len(seal) >= _SHORTEST_SEAL else "", part.redacted)
    return part.text
