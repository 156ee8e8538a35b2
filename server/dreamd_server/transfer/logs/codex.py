"""Codex's rollout: the Responses items in order, among events that give usage, compactions and rollbacks."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, field

from dreamd_server.core.harnesses import Use
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Format, Json, Reading, Role, dump
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.formats.writing import stray_result
from dreamd_server.memory.facts import harness_text
from dreamd_server.transfer.logs.recording import Place, RecordedCall, Recording, Said
from dreamd_server.transfer.logs.rows import Flaw, Row, Tokens, seconds

TOOL = "codex"
_TYPES = ("session_meta", "response_item", "event_msg", "compacted", "turn_context", "token_usage_record")
_NEVER_SENT = ("ghost_snapshot", "other")
_PRIVATE_FIELD = "internal_chat_message_metadata_passthrough"


class _Line(Struct):
    payload: Json = {}
    timestamp: str | None = None
    ordinal: int = 0


class _Meta(Struct):
    id: str = ""
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None


class _Usage(Struct, frozen=True):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0


class _Counts(Struct):
    total_token_usage: _Usage = field(default_factory=_Usage)
    last_token_usage: _Usage = field(default_factory=_Usage)


class _Event(Struct):
    type: str = ""
    info: object = None
    num_turns: object = 0


class _Settings(Struct):
    model: str | None = None
    usage: _Usage | None = None


class _Compacted(Struct):
    message: str = ""
    replacement_history: list[Json] | None = None


def wrote(first: Row) -> bool:
    is_early = not first.kind and {"id", "timestamp", "instructions"} <= first.fields.keys()
    return (is_early and "messages" not in first.fields) or (first.kind in _TYPES and "payload" in first.fields)


def read(path: Path, rows: Iterable[Row]) -> list[Recording]:
    reader = _Reader(Recording(path.stem, TOOL, Format.OPENAI_RESPONSES))
    for row in rows:
        reader.take(row)
    return [reader.recording]


class _Reader:
    def __init__(self, recording: Recording) -> None:
        self.recording, self._place = recording, Place()
        self._model = self._origin = ""
        self._first_own_line = 0
        self._waiting: set[str] = set()  # call ids
        self._turns: list[Place] = []  # ahead of each message of the user's
        self._seen: set[bytes] = set()
        self._is_replying = False
        self._unmeasured: RecordedCall | None = None
        self._early_usage: _Usage | None = None  # older versions log it ahead of the reply
        self._recorded: _Usage | None = None  # newer ones log it twice
        self._total = _Usage()

    def take(self, row: Row) -> None:
        if "payload" not in row.fields:
            self._take_bare(row)
            return
        if row.kind not in _TYPES:
            return
        line = row.shaped(_Line)
        if row.kind == "session_meta":
            self._take_meta(row.shaped(_Meta, line.payload))
        elif row.kind == "response_item":
            self._take_item(line.payload, row, seconds(line.timestamp), line.ordinal >= self._first_own_line)
        elif row.kind == "event_msg":
            self._take_event(row.shaped(_Event, line.payload), row)
        elif row.kind == "compacted":
            self._start_over(row.shaped(_Compacted, line.payload), row, seconds(line.timestamp))
        else:
            settings = row.shaped(_Settings, line.payload)
            self._model = settings.model or self._model
            if settings.usage:
                self._recorded = settings.usage
                self._measure(settings.usage)

    def _take_bare(self, row: Row) -> None:
        """The earliest versions wrote a heading and then the items themselves."""
        if row.kind:
            self._take_item(row.fields, row, 0, is_own=True)
        elif "id" in row.fields:
            self._take_meta(row.shaped(_Meta))
        elif "record_type" not in row.fields:
            raise Flaw(row.where, "has neither a `type` nor a `payload`")

    def _take_meta(self, meta: _Meta) -> None:
        """A fork has its own heading, and then a copy of its origin's log."""
        if not self._origin:
            self.recording.id, self.recording.part_of = meta.id or self.recording.id, meta.parent_thread_id or ""
            self._first_own_line = meta.subagent_history_start_ordinal or 0
        self._origin = meta.id or self.recording.id

    def _take_item(self, item: Json, row: Row, at: float, is_own: bool) -> None:
        if item.get("type") in _NEVER_SENT:
            return
        item, reading = self._accepted(item, row)
        said, is_reply = Said(item, row.where, at), reading.role is Role.ASSISTANT and not reading.is_unknown
        if is_reply and is_own and not self._is_replying:
            said.call = self._unmeasured = RecordedCall(f"{self._origin} {_digest(item).hex()}", self._model)
        if _is_the_users(reading):
            self._turns.append(self._place)
            self._early_usage = None
        self._place, self._is_replying = self.recording.add(self._place, said), is_reply
        if said.call and self._early_usage:
            self._measure(self._early_usage)
            self._is_replying, self._early_usage = True, None
        self._seen.add(_digest(item))

    def _accepted(self, item: Json, row: Row) -> tuple[Json, Reading]:
        item.pop(_PRIVATE_FIELD, None)
        try:
            reading = DIALECTS[Format.OPENAI_RESPONSES].read(item)
        except InvalidInput as error:
            raise Flaw(row.where, f"the item {error}") from None
        self._waiting.update(call.id for call in reading.calls)
        for result in reading.results:
            if result.call_id not in self._waiting:
                return self._accepted({"role": "user", "content": stray_result(result.text)}, row)
            self._waiting.remove(result.call_id)
        return item, reading

    def _take_event(self, event: _Event, row: Row) -> None:
        if event.type == "token_count" and event.info:
            counts = row.shaped(_Counts, event.info)
            if counts.total_token_usage != self._total:  # it is sent again whenever the rate limits change
                if counts.last_token_usage != self._recorded:
                    self._measure(counts.last_token_usage)
                self._total, self._recorded = counts.total_token_usage, None
        elif event.type in ("task_complete", "turn_aborted"):
            self._is_replying, self._unmeasured = False, None
        elif event.type == "thread_rolled_back" and self._turns and (turns := row.shaped(int, event.num_turns)) > 0:
            kept = max(len(self._turns) - turns, 0)
            self._place, self._turns, self._is_replying = self._turns[kept], self._turns[:kept], False

    def _measure(self, usage: _Usage) -> None:
        if not usage.input_tokens:
            return
        if not (call := self._unmeasured):
            self._early_usage = usage
            return
        read, written = usage.cached_input_tokens, usage.cache_write_input_tokens
        call.usage = ReportedUsage(usage.input_tokens, usage.output_tokens, read, written)
        call.key += f" {usage.input_tokens} {usage.output_tokens}"
        self._unmeasured, self._is_replying = None, False

    def _start_over(self, compacted: _Compacted, row: Row, at: float) -> None:
        self._place = Place(self._place.parent, starts_over=True)
        self._is_replying, self._unmeasured, self._early_usage = False, None, None
        for item in compacted.replacement_history or [{"role": "user", "content": compacted.message}]:
            if item.get("type") not in _NEVER_SENT:
                item, _ = self._accepted(item, row)
                said = Said(item, row.where, at, is_copy=_digest(item) in self._seen)
                self._place = self.recording.add(self._place, said)
                self._seen.add(_digest(item))


def _digest(item: Json) -> bytes:
    return sha256(dump({key: value for key, value in sorted(item.items()) if key != "id"}).encode()).digest()[:12]


def _is_the_users(reading: Reading) -> bool:
    if reading.role is not Role.USER:
        return False
    blocks = (block for text in reading.texts for block in harness_text.in_a_user_message(text))
    return bool(reading.media) or any(block.use is Use.OWN_WORDS for block in blocks)
