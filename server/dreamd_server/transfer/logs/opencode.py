"""OpenCode's sessions: messages and their parts, from its SQLite file or from `opencode export`."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct, field

from dreamd_server.formats import Format, Json, writing
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.formats.writing import Input, Media, Output, Thought, ToolCall
from dreamd_server.transfer.logs.recording import Place, RecordedCall, Recording, Said
from dreamd_server.transfer.logs.rows import Flaw, Row, Tokens, decoded, seconds

TOOL = "opencode"
_TABLES = {"session", "message", "part"}
_INLINED = ("text/plain", "application/x-directory")  # such a file is followed by a text part with its content
_STANDS_FOR = {"compaction": "[The user asked for a summary.]", "subtask": "[The user ran a sub-agent.]"}


class _Time(Struct):
    created: float = 0
    end: float = 0


class _Cache(Struct):
    read: Tokens = 0
    write: Tokens = 0


class _Usage(Struct):
    input: Tokens = 0
    output: Tokens = 0
    reasoning: Tokens = 0
    cache: _Cache = field(default_factory=_Cache)


class _File(Struct):
    mime: str = ""
    url: str = ""


class _State(Struct):
    status: str = ""
    input: object = field(default_factory=dict)
    output: str = ""
    error: str = "[The call was interrupted.]"
    attachments: list[_File] | None = None
    time: _Time = field(default_factory=_Time)


class _Part(_File, kw_only=True, rename={"call_id": "callID"}):
    type: str
    text: str = ""
    ignored: bool = False
    tool: str = ""
    call_id: str = ""
    state: _State | None = None
    metadata: Json | None = None
    tokens: _Usage | None = None
    tail_start_id: str | None = None


class _Info(Struct, rename={"model": "modelID", "parent_id": "parentID"}):
    id: str
    role: str = ""
    parent_id: str | None = None
    time: _Time = field(default_factory=_Time)
    model: str = ""
    tokens: _Usage | None = None
    summary: object = None  # true for a compaction's
    finish: str | None = None
    error: Json | None = None


class _Message(Struct):
    info: _Info
    parts: list[_Part]


class _Export(Struct):
    info: _Info
    messages: list[_Message]


def read_export(data: bytes) -> list[Recording]:
    export = decoded(data, "the export").shaped(_Export)
    return [_recording(export.info.id, export.info.parent_id, export.messages)]


def sessions(path: Path) -> list[tuple[str, int]] | None:
    """Their ids and sizes, oldest first. None if the database is not OpenCode's."""
    with _opened(path) as database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not tables >= _TABLES:
            return None
        sizes = dict(database.execute("SELECT session_id, sum(length(CAST(data AS BLOB))) FROM part GROUP BY 1"))
        if "session_message" in tables:
            said = "SELECT DISTINCT session_id FROM session_message WHERE type IN ('user', 'assistant')"
            sizes = {id: 0 for (id,) in database.execute(said)} | sizes
        ids = database.execute("SELECT id FROM session ORDER BY time_created, id")
        return [(str(id), sizes[id] or 0) for (id,) in ids if id in sizes]


def read_session(path: Path, id: str) -> list[Recording]:
    with _opened(path) as database:
        (parent,) = database.execute("SELECT parent_id FROM session WHERE id = ?", (id,)).fetchone() or (None,)
        parts: dict[str, list[_Part]] = {}
        query = "SELECT id, message_id, CAST(data AS BLOB) FROM part WHERE session_id = ? ORDER BY id"
        for part_id, message_id, data in database.execute(query, (id,)):
            parts.setdefault(message_id, []).append(decoded(data or b"", f"part {part_id}").shaped(_Part))
        messages = []
        query = "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? ORDER BY time_created, id"
        for message_id, data in database.execute(query, (id,)):
            row = decoded(data or b"", f"message {message_id}")
            info = Row(row.where, row.fields | {"id": message_id}).shaped(_Info)
            messages.append(_Message(info, parts.get(message_id, [])))
    if not messages:
        raise Flaw(f"session {id}", "is kept in tables that this dreamd does not know; try `opencode export`")
    return [_recording(id, parent, messages)]


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    """Even to read, SQLite would leave a write-ahead log beside a file that has none, unless told that none is due."""
    path = path.resolve()
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as database:
            database.execute("BEGIN")  # all queries see one moment
            yield database
    except sqlite3.Error as error:
        raise Flaw("the database", f"cannot be read: {error}") from None


def _recording(id: str, parent: str | None, messages: list[_Message]) -> Recording:
    is_anthropic = "claude" in next((each.info.model for each in messages if each.info.model), "")
    recording = Recording(id, TOOL, Format.ANTHROPIC if is_anthropic else Format.OPENAI_CHAT, parent or "")
    finished = {each.info.parent_id for each in messages if _is_summary(each.info) and not each.info.error}
    place, firsts, kept = Place(), dict[str, int](), list[int]()
    for message in messages:
        info = message.info
        if info.role not in ("user", "assistant"):
            raise Flaw(f"message {info.id}", f"has the unknown role {info.role[:40]!r}")
        firsts[info.id] = len(recording.said)
        if info.id in finished and (asking := next((p for p in message.parts if p.type == "compaction"), None)):
            first = firsts.get(asking.tail_start_id or "", len(recording.said))
            kept = [i for i in range(first, len(recording.said)) if not recording.said[i].is_copy]
            place = Place(place.parent, starts_over=True)
        for said in _asked(recording.format, message) if info.role == "user" else _replies(recording.format, message):
            place = recording.add(place, said)
        if _is_summary(info) and not info.error:
            place, kept = recording.keep(place, kept), []
    if is_anthropic:
        recording.join_user_messages()
    return recording


def _is_summary(info: _Info) -> bool:
    return info.summary is True and bool(info.finish)


def _media(files: Iterable[_File]) -> list[Input]:
    sent = (file for file in files if file.mime not in _INLINED and file.url.startswith("data:"))
    return [Media(file.mime, file.url.partition(",")[2]) for file in sent]


def _asked(format: Format, message: _Message) -> Iterator[Said]:
    texts = (part.text or _STANDS_FOR.get(part.type) for part in message.parts if not part.ignored)
    if parts := [*filter(None, texts), *_media(part for part in message.parts if part.type == "file")]:
        yield Said(
            writing.user_message(format, parts), f"message {message.info.id}", seconds(message.info.time.created)
        )


def _replies(format: Format, message: _Message) -> Iterator[Said]:
    """Older versions put all the steps of a task in one message."""
    info, where = message.info, f"message {message.info.id}"
    is_sent, at = not info.error or info.error.get("name") == "MessageAbortedError", seconds(info.time.created)
    steps: list[list[_Part]] = [[]]
    for part in message.parts:
        if part.type == "step-start" and steps[-1]:
            steps.append([])
        steps[-1].append(part)
    for step in steps:
        if not (parts := [output for part in step if (output := _output(part))]):
            continue
        used = next((part.tokens for part in step if part.tokens), info.tokens if len(steps) == 1 else None) or _Usage()
        total, cache = used.input + used.cache.read + used.cache.write, used.cache
        usage = ReportedUsage(total, used.output + used.reasoning, cache.read, cache.write) if total else None
        call = RecordedCall(f"{at or where} {total} {used.output}", info.model, usage, at)  # a fork has new ids
        reply = writing.reply_message(format, parts)
        yield Said(reply, where, at, call=None if info.summary is True else call, is_sent=is_sent)
        for part in step:
            if part.type == "tool" and (state := part.state):
                at, is_done = max(at, seconds(state.time.end)), state.status == "completed"
                result: list[Input] = [state.output, *_media(state.attachments or ())] if is_done else [state.error]
                yield Said(
                    writing.result_message(format, part.call_id, result, not is_done), where, at, is_sent=is_sent
                )


def _output(part: _Part) -> Output:
    if part.type == "tool" and part.state:
        return ToolCall(part.call_id, part.tool, part.state.input)
    if part.type != "reasoning":
        return part.text
    about = {
        key: value for each in (part.metadata or {}).values() if isinstance(each, dict) for key, value in each.items()
    }
    seal = about.get("signature") or about.get("redactedData") or about.get("reasoningEncryptedContent")
    return Thought(part.text, seal if isinstance(seal, str) else "", bool(about.get("redactedData")))
