"""Protobuf messages to and from the server's own types."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, TypeVar

from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import structs

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api import typed
from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.entry import Entry
from dreamd_server.core.layout.serving import Kind, Served, verbatim
from dreamd_server.core.notes import Note
from dreamd_server.core.state import Usage
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, dump, parse
from dreamd_server.formats.refusals import too_large
from dreamd_server.formats.usage import MOST_TOKENS, ReportedUsage, model_name, read_usage
from dreamd_server.search.finding import Hit
from dreamd_server.sessions.requests import Answer, Difference, Posted, Spec, Write
from dreamd_server.store.archive import Checkpoint
from dreamd_server.store.branches import SideBranch
from dreamd_server.store.records import Record

E = TypeVar("E", bound=IntEnum)


def _member(enum: type[E], field: str, value: int) -> E:
    try:
        return enum(value)
    except ValueError:
        raise InvalidInput(f"{field} has the unknown value {value}") from None


def policy_fields(policy: pb.Policy) -> dict[str, int]:
    return {field.name: value for field, value in policy.ListFields()}


def format_of(value: int) -> Format | None:
    return _member(Format, "format", value) if value else None


def _prompt(spec: pb.SessionSpec) -> str:
    content: object = spec.system
    if spec.system_blocks:
        try:
            wrapped = parse(f'{{"blocks":{spec.system_blocks}}}')
        except InvalidInput as error:
            raise error.said_of("system_blocks") from None
        if len(wrapped) > 1 or not isinstance(content := wrapped["blocks"], list):
            raise InvalidInput("system_blocks is not a JSON array")
    return dump({"role": "system", "content": content}) if content else ""


def _add_spec(write: Write, request: pb.AppendMessageRequest | pb.SyncSessionRequest | pb.GetContextRequest) -> None:
    write.spec_digest = request.spec_digest
    if request.HasField("spec"):
        spec = request.spec
        write.spec = Spec(policy=policy_fields(spec.policy), labels=dict(spec.labels), prompt=_prompt(spec))
        write.format, write.policy, write.labels = format_of(spec.format), {}, {}


def _reported(usage: pb.ReportedUsage) -> ReportedUsage | None:
    """None if it is all zero, as from a server that counts nothing."""
    try:
        figures = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
        reported = read_usage(parse(usage.json)) if usage.json else ReportedUsage(*figures)
    except InvalidInput as error:
        raise error.said_of("reported_usage") from None
    if not all(0 <= figure < MOST_TOKENS for figure in figures):
        raise InvalidInput(f"each figure of reported_usage must be from 0 to {MOST_TOKENS - 1:,}")
    if reported.cache_read_tokens + reported.cache_write_tokens > reported.input_tokens:
        raise InvalidInput("reported_usage has more cached tokens than input_tokens, which must include them")
    return structs.replace(reported, model=model_name(usage.model)) if reported.input_tokens else None


def write(request: pb.AppendMessageRequest | pb.SyncSessionRequest, keys: list[str] | None = None) -> Write:
    """`keys` are those of a sync's whole list."""
    first_number = max(len(keys or ()) - len(request.messages), 0) + 1
    messages, any_is_typed = [], False
    for number, message in enumerate(request.messages, first_number):
        json, is_typed = message.json, typed.is_typed(message)
        if bool(json) == is_typed:
            raise InvalidInput(f"message {number} needs either `json` or the typed fields, and not both")
        if is_typed and message.is_response:
            raise InvalidInput(f"message {number} has `is_response`, which goes with `json`, not the typed fields")
        messages.append(Posted(json or typed.to_json(message), message.pin, is_response=message.is_response))
        any_is_typed |= is_typed
    converted = Write(
        session_id=request.session_id,
        messages=messages,
        keys=keys,
        format=format_of(request.format),
        is_typed=any_is_typed,
        task_state=_member(TaskState, "task_state", request.task_state),
        policy=policy_fields(request.policy) if request.HasField("policy") else {},
        labels=dict(request.labels) if request.labels else {},
        cursor=Cursor.parse(request.cursor),
        return_context=request.return_context,
        usage=_reported(request.reported_usage) if request.HasField("reported_usage") else None,
    )
    if isinstance(request, pb.AppendMessageRequest):
        converted.request_id = request.request_id
        converted.expected_sequence = request.expected_sequence if request.HasField("expected_sequence") else None
    _add_spec(converted, request)
    return converted


def empty_write(request: pb.GetContextRequest) -> Write:
    converted = Write(session_id=request.session_id, messages=[], return_context=True, max_tokens=request.max_tokens)
    converted.cursor = Cursor.parse(request.cursor)
    converted.refusal = too_large(request.provider_error) if request.provider_error else None
    _add_spec(converted, request)
    return converted


def usage(counts: Usage, tokenizer: str) -> pb.Usage:
    return pb.Usage(**structs.asdict(counts), tokenizer=tokenizer)


def _kind(served: Served) -> Any:
    return pb.KIND_REDACTED if served.replaces_callers_copy and served.kind is not Kind.MEMORY else served.kind


def _message(served: Served, is_typed: bool) -> pb.Message:
    message = typed.from_json(served.json) if is_typed else pb.Message(json=served.json)
    message.sequence, message.tokens, message.kind = served.sequence, served.tokens, _kind(served)
    return message


def logged_message(entry: Entry, is_typed: bool) -> pb.Message:
    message = _message(verbatim(entry), is_typed)
    message.pin = entry.pin
    if entry.at:
        message.create_time.CopyFrom(timestamp(entry.at))
    return message


def _add_messages(field: Any, messages: Iterable[Served], is_typed: bool) -> None:
    if is_typed:
        field.extend(_message(served, is_typed) for served in messages)
        return
    for served in messages:  # in place, which saves copying the text
        field.add(json=served.json, sequence=served.sequence, tokens=served.tokens, kind=_kind(served))


def fill_context(context: pb.Context, difference: Difference, counts: pb.Usage) -> None:
    context.reused, context.cursor, context.last_sequence = (
        difference.reused,
        difference.cursor,
        difference.last_sequence,
    )
    context.usage.CopyFrom(counts)
    _add_messages(context.messages, difference.messages, difference.is_typed)
    if difference.system:
        _add_messages(context.system, difference.system, is_typed=False)


def fill_written(response: pb.AppendMessageResponse | pb.SyncSessionResponse, answer: Answer, tokenizer: str) -> None:
    response.spec_digest, response.needs_spec = answer.spec_digest, answer.needs_spec
    if answer.needs_spec or answer.needs_messages:
        return
    counts = usage(answer.usage, tokenizer)
    response.last_sequence, response.policy_differs = answer.last_sequence, answer.policy_differs
    response.usage.CopyFrom(counts)
    if answer.context:
        fill_context(response.context, answer.context, counts)
    if answer.overflow:
        response.context_error.reason, response.context_error.last_sequence = answer.overflow


def hit(found: Hit) -> pb.Hit:
    return pb.Hit(
        session_id=found.session_id,
        sequence=found.sequence,
        branch=found.branch,
        role=found.role.name.lower(),
        snippet=found.snippet,
        exact=found.exact,
        create_time=timestamp(found.at),
    )


def timestamp(seconds: float) -> Timestamp:
    return Timestamp(seconds=int(seconds), nanos=int(seconds % 1 * 1e6) * 1_000)


def session(record: Record, tokenizer: str, last_error: str, memory: str = "") -> pb.Session:
    state = record.state
    return pb.Session(
        session_id=record.id,
        last_sequence=state.log.last_sequence,
        usage=usage(state.usage, tokenizer),
        policy=pb.Policy(**structs.asdict(state.policy)),
        labels=record.labels,
        create_time=timestamp(record.created_at),
        update_time=timestamp(record.updated_at),
        memory=memory,
        last_error=record.damage or last_error,
        pending_checkpoints=state.pending,
        format=f"FORMAT_{state.format.name}",
        memory_last_sequence=state.view.checkpoint.last_sequence,
        calls=state.account.calls,
        pins=list(state.log.pins),
    )


def note(added: Note) -> pb.Note:
    return pb.Note(name=added.name, text=added.text, last_sequence=added.last_sequence)


def branch(found: SideBranch) -> pb.Branch:
    stored, first_sequence = found
    return pb.Branch(
        branch=stored.number,
        first_sequence=first_sequence,
        last_sequence=stored.last,
        update_time=timestamp(stored.left_at),
    )


def checkpoint(stored: Checkpoint) -> pb.Checkpoint:
    segment, committed_at = stored.segment, stored.committed_at
    return pb.Checkpoint(
        name=stored.name,
        number=segment.number,
        state=pb.STATE_SCRAP if stored.is_scrap else pb.STATE_COMMITTED if committed_at else pb.STATE_PENDING,
        first_sequence=segment.first_sequence,
        last_sequence=segment.last_sequence,
        notes=stored.notes if committed_at else "",
        summarizer=stored.summarizer,
        error=stored.error,
        source_tokens=segment.tokens,
        memory_tokens=stored.memory_tokens,
        create_time=timestamp(stored.created_at),
        commit_time=timestamp(committed_at) if committed_at else None,
    )
