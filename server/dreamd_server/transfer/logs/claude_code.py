"""Claude Code's log: a line for each block of a message, chained by `parentUuid`, among lines of bookkeeping."""

import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct, field

from dreamd_server.formats import Format, Json
from dreamd_server.formats.usage import read_usage
from dreamd_server.formats.writing import stray_result
from dreamd_server.transfer.logs.recording import START, Place, RecordedCall, Recording, Said
from dreamd_server.transfer.logs.rows import Flaw, Row, seconds

TOOL = "claude-code"
_NO_MODEL = "<synthetic>"
_SESSION_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MARKS = ("sessionId", "parentUuid", "leafUuid", "isSnapshotUpdate")


class _Message(Struct):
    content: str | list[Json]
    id: str | None = None
    model: str | None = None
    usage: Json | None = None


class _Rendered(Struct):
    content: str | list[Json]


class _Attachment(Struct):
    type: str = ""
    prompt: object = None


class _Preserved(Struct, rename="camel"):
    head_uuid: str = ""
    anchor_uuid: str = ""
    tail_uuid: str = ""


class _Compaction(Struct, rename="camel"):
    preserved_segment: _Preserved | None = None


class _Line(Struct, rename="camel"):
    uuid: str
    parent_uuid: str | None = ""  # None at a root
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    timestamp: str | None = None
    subtype: str | None = None
    request_id: str | None = None
    request_ref: str | None = None
    is_meta: bool | None = None
    is_virtual: bool | None = None
    is_api_error_message: bool | None = None
    compact_metadata: _Compaction | None = None


class _Round(Struct):
    """A reply, whose lines alternate with those of its results."""

    key: tuple[str | None, ...]
    reply: int
    waiting: set[str] = set()  # the ids of its calls
    results: int | None = None


class _Chain(Struct):
    """The main conversation, or a sub-agent's."""

    recording: Recording
    rounds: dict[int, _Round] = {}  # by the index of the reply, and of the results
    callers: dict[str, _Round] = {}  # by call id
    last: Place = field(default_factory=Place)


def wrote(first: Row) -> bool:
    return bool(first.kind) and "role" not in first.fields and any(mark in first.fields for mark in _MARKS)


def read(path: Path, rows: Iterable[Row]) -> list[Recording]:
    reader = _Reader(path.stem)
    for row in rows:
        if "uuid" in row.fields:
            reader.take(row)
        elif row.kind in ("user", "assistant"):
            raise Flaw(row.where, "is a message without a `uuid`")
    id = path.stem if _SESSION_ID.fullmatch(path.stem) else reader.id  # the lines may all be another session's
    for agent, chain in reader.chains.items():
        recording = chain.recording
        recording.id, recording.part_of = (f"{id}.agent-{agent}", id) if agent else (id, "")
        recording.join_user_messages()
    return [chain.recording for chain in reader.chains.values()]


class _Reader:
    def __init__(self, id: str) -> None:
        self.id = id
        self.chains: dict[str, _Chain] = {}  # by agent
        self._places: dict[str, tuple[_Chain, Place]] = {}  # by uuid: where the line's children go
        self._preserved: _Preserved | None = None

    def take(self, row: Row) -> None:
        line = row.shaped(_Line)
        if line.uuid in self._places:  # resuming writes lines again
            return
        self.id = line.session_id or self.id  # and begins with those of the earlier session
        chain, place = self._place_of(line)
        if row.kind == "assistant" and not (line.is_api_error_message or line.is_virtual):
            place = _add_reply(chain, place, row, line)
        elif line.subtype == "compact_boundary":
            place = Place(place.parent, starts_over=True)
            self._preserved = line.compact_metadata.preserved_segment if line.compact_metadata else None
        elif blocks := _input_blocks(row, line):
            place = _add_input(chain, place, blocks, row, line)
        if self._preserved and self._preserved.anchor_uuid == line.uuid:
            place = self._with_preserved(chain, place, self._preserved)
        self._places[line.uuid] = chain, place
        if place.parent >= chain.last.parent:
            chain.last = place

    def _place_of(self, line: _Line) -> tuple[_Chain, Place]:
        known = self._places.get(line.parent_uuid or line.logical_parent_uuid or "")
        if known and bool(line.is_sidechain) == (known[0] is not self.chains.get("")):
            return known
        agent = (line.agent_id or line.uuid[:8] or "0") if line.is_sidechain else ""
        chain = self.chains.setdefault(agent, _Chain(Recording("", TOOL, Format.ANTHROPIC)))
        is_root = line.parent_uuid is None  # any other parent was lost, and was most likely the line before
        return chain, Place(chain.last.parent, starts_over=is_root or chain.last.starts_over)

    def _with_preserved(self, chain: _Chain, place: Place, preserved: _Preserved) -> Place:
        head, tail = self._places.get(preserved.head_uuid), self._places.get(preserved.tail_uuid)
        if not (head and tail and head[0] is tail[0] is chain):
            return place
        first = group.reply if (group := chain.rounds.get(head[1].parent)) else head[1].parent
        kept = [index for index in chain.recording.list_at(_behind_results(chain, tail[1])) if index >= first]
        place = chain.recording.keep(place, kept)
        self._places[preserved.tail_uuid] = chain, place
        return place


def _blocks(content: str | list[Json]) -> list[Json]:
    if not isinstance(content, str):
        return content
    return [{"type": "text", "text": content}] if content else []


def _input_blocks(row: Row, line: _Line) -> list[Json]:
    """What the model got of a line that is not its own."""
    if line.is_virtual:
        return []
    if row.kind == "user":
        return _blocks(row.shaped(_Message, row.fields.get("message")).content)
    if row.kind == "system" and line.subtype == "local_command":
        return _blocks(row.shaped(str, row.fields.get("content", "")))
    if row.kind != "attachment":
        return []
    if rendered := row.fields.get("rendered"):
        return [block for each in row.shaped(list[_Rendered], rendered) for block in _blocks(each.content)]
    # Older versions do not log how an attachment was worded. This one is a message that was typed during a run.
    attachment = row.shaped(_Attachment, row.fields.get("attachment", {}))
    if attachment.type == "queued_command" and attachment.prompt:
        return _blocks(row.shaped(_Rendered, {"content": attachment.prompt}).content)
    return []


def _behind_results(chain: _Chain, place: Place) -> Place:
    group = None if place.starts_over else chain.rounds.get(place.parent)
    return Place(group.results) if group and group.results is not None else place


def _add_reply(chain: _Chain, place: Place, row: Row, line: _Line) -> Place:
    message, recording = row.shaped(_Message, row.fields.get("message")), chain.recording
    key = (message.id or line.uuid, line.request_id or line.request_ref)
    group = None if place.starts_over else chain.rounds.get(place.parent)
    if not group or group.key != key:
        name = f"{message.id} {line.request_id}" if line.request_id else line.uuid
        call = None if message.model == _NO_MODEL else RecordedCall(name, message.model or "")
        said = Said({"role": "assistant", "content": []}, row.where, seconds(line.timestamp), call=call)
        place = recording.add(_behind_results(chain, place), said)
        group = chain.rounds[place.parent] = _Round(key, place.parent)
    reply, blocks = recording.said[group.reply], _blocks(message.content)
    reply.message["content"] += blocks
    for block in blocks:
        if block.get("type") == "tool_use" and isinstance(id := block.get("id"), str):
            group.waiting.add(id)
            chain.callers[id] = group
    if reply.call and message.usage and (usage := read_usage(message.usage, [reply.message])).input_tokens:
        reply.call.usage = usage  # the last line has the final count
    return place


def _add_input(chain: _Chain, place: Place, blocks: list[Json], row: Row, line: _Line) -> Place:
    """Results hang from the line of their own call, and the next reply from just one of them."""
    recording, at = chain.recording, seconds(line.timestamp)
    answered, accepted = None, []
    for block in blocks:
        if block.get("type") == "tool_result":
            id = block.get("tool_use_id")
            caller = chain.callers.get(id) if isinstance(id, str) else None
            if caller and id in caller.waiting and answered in (None, caller):
                caller.waiting.remove(id)
                answered = caller
            else:
                block = {"type": "text", "text": stray_result(block.get("content"))}
        accepted.append(block)
    group = answered or _round_being_answered(chain, place, row, line)
    if group and group.results is not None:
        results = recording.said[group.results]
        results.message["content"] += accepted
        results.at = max(results.at, at)
        return Place(group.results)
    said = Said({"role": "user", "content": accepted}, row.where, at)
    place = recording.add(Place(group.reply) if group else _behind_results(chain, place), said)
    if group:
        group.results, chain.rounds[place.parent] = place.parent, group
    return place


def _round_being_answered(chain: _Chain, place: Place, row: Row, line: _Line) -> _Round | None:
    """The harness's own additions go with the results that they arrive among."""
    group = None if place.starts_over or place.parent == START else chain.rounds.get(place.parent)
    if not group or not (row.kind == "attachment" or line.is_meta):
        return None
    is_latest = max(group.reply, group.results or 0) == chain.recording.end.parent
    return group if is_latest and (group.waiting or group.results is not None) else None
