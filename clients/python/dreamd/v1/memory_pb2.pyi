from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Format(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FORMAT_UNSPECIFIED: _ClassVar[Format]
    FORMAT_OPENAI_CHAT: _ClassVar[Format]
    FORMAT_OPENAI_RESPONSES: _ClassVar[Format]
    FORMAT_ANTHROPIC: _ClassVar[Format]

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_VERBATIM: _ClassVar[Kind]
    KIND_MEMORY: _ClassVar[Kind]
    KIND_SHORTENED: _ClassVar[Kind]
    KIND_FILLER: _ClassVar[Kind]
    KIND_CARRIED: _ClassVar[Kind]
    KIND_REDACTED: _ClassVar[Kind]

class TaskState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_STATE_UNSPECIFIED: _ClassVar[TaskState]
    TASK_STATE_RUNNING: _ClassVar[TaskState]
    TASK_STATE_FINISHED: _ClassVar[TaskState]

class MemoryRole(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MEMORY_ROLE_UNSPECIFIED: _ClassVar[MemoryRole]
    MEMORY_ROLE_SYSTEM: _ClassVar[MemoryRole]
    MEMORY_ROLE_USER: _ClassVar[MemoryRole]
    MEMORY_ROLE_MERGED: _ClassVar[MemoryRole]

class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATE_UNSPECIFIED: _ClassVar[State]
    STATE_PENDING: _ClassVar[State]
    STATE_COMMITTED: _ClassVar[State]
    STATE_SCRAP: _ClassVar[State]

class CacheBreak(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CACHE_BREAK_UNSPECIFIED: _ClassVar[CacheBreak]
    CACHE_BREAK_DREAMD: _ClassVar[CacheBreak]
    CACHE_BREAK_CALLER: _ClassVar[CacheBreak]
    CACHE_BREAK_TIME: _ClassVar[CacheBreak]

class Place(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PLACE_UNSPECIFIED: _ClassVar[Place]
    PLACE_VERBATIM: _ClassVar[Place]
    PLACE_SHORTENED: _ClassVar[Place]
    PLACE_CARRIED: _ClassVar[Place]
    PLACE_MEMORY: _ClassVar[Place]
    PLACE_LEFT_OUT: _ClassVar[Place]
    PLACE_REPLACED_PIN: _ClassVar[Place]
    PLACE_DROPPED: _ClassVar[Place]
    PLACE_OTHER_BRANCH: _ClassVar[Place]
    PLACE_NOT_YET_SAID: _ClassVar[Place]
FORMAT_UNSPECIFIED: Format
FORMAT_OPENAI_CHAT: Format
FORMAT_OPENAI_RESPONSES: Format
FORMAT_ANTHROPIC: Format
KIND_UNSPECIFIED: Kind
KIND_VERBATIM: Kind
KIND_MEMORY: Kind
KIND_SHORTENED: Kind
KIND_FILLER: Kind
KIND_CARRIED: Kind
KIND_REDACTED: Kind
TASK_STATE_UNSPECIFIED: TaskState
TASK_STATE_RUNNING: TaskState
TASK_STATE_FINISHED: TaskState
MEMORY_ROLE_UNSPECIFIED: MemoryRole
MEMORY_ROLE_SYSTEM: MemoryRole
MEMORY_ROLE_USER: MemoryRole
MEMORY_ROLE_MERGED: MemoryRole
STATE_UNSPECIFIED: State
STATE_PENDING: State
STATE_COMMITTED: State
STATE_SCRAP: State
CACHE_BREAK_UNSPECIFIED: CacheBreak
CACHE_BREAK_DREAMD: CacheBreak
CACHE_BREAK_CALLER: CacheBreak
CACHE_BREAK_TIME: CacheBreak
PLACE_UNSPECIFIED: Place
PLACE_VERBATIM: Place
PLACE_SHORTENED: Place
PLACE_CARRIED: Place
PLACE_MEMORY: Place
PLACE_LEFT_OUT: Place
PLACE_REPLACED_PIN: Place
PLACE_DROPPED: Place
PLACE_OTHER_BRANCH: Place
PLACE_NOT_YET_SAID: Place

class ToolCall(_message.Message):
    __slots__ = ("id", "name", "arguments")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    arguments: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class Message(_message.Message):
    __slots__ = ("json", "role", "content", "tool_calls", "tool_call_id", "pin", "sequence", "tokens", "kind", "is_response", "create_time")
    JSON_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    IS_RESPONSE_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    json: str
    role: str
    content: str
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    tool_call_id: str
    pin: str
    sequence: int
    tokens: int
    kind: Kind
    is_response: bool
    create_time: _timestamp_pb2.Timestamp
    def __init__(self, json: _Optional[str] = ..., role: _Optional[str] = ..., content: _Optional[str] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., tool_call_id: _Optional[str] = ..., pin: _Optional[str] = ..., sequence: _Optional[int] = ..., tokens: _Optional[int] = ..., kind: _Optional[_Union[Kind, str]] = ..., is_response: bool = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Policy(_message.Message):
    __slots__ = ("max_context_tokens", "window_tokens", "dream_tokens", "memory_tokens", "keep_tasks", "memory_role", "model_window_tokens", "max_context_images", "max_context_bytes")
    MAX_CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_TOKENS_FIELD_NUMBER: _ClassVar[int]
    DREAM_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    KEEP_TASKS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_ROLE_FIELD_NUMBER: _ClassVar[int]
    MODEL_WINDOW_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_CONTEXT_IMAGES_FIELD_NUMBER: _ClassVar[int]
    MAX_CONTEXT_BYTES_FIELD_NUMBER: _ClassVar[int]
    max_context_tokens: int
    window_tokens: int
    dream_tokens: int
    memory_tokens: int
    keep_tasks: int
    memory_role: MemoryRole
    model_window_tokens: int
    max_context_images: int
    max_context_bytes: int
    def __init__(self, max_context_tokens: _Optional[int] = ..., window_tokens: _Optional[int] = ..., dream_tokens: _Optional[int] = ..., memory_tokens: _Optional[int] = ..., keep_tasks: _Optional[int] = ..., memory_role: _Optional[_Union[MemoryRole, str]] = ..., model_window_tokens: _Optional[int] = ..., max_context_images: _Optional[int] = ..., max_context_bytes: _Optional[int] = ...) -> None: ...

class ReportedUsage(_message.Message):
    __slots__ = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "json", "model")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    JSON_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    json: str
    model: str
    def __init__(self, input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ..., cache_write_tokens: _Optional[int] = ..., json: _Optional[str] = ..., model: _Optional[str] = ...) -> None: ...

class SessionSpec(_message.Message):
    __slots__ = ("format", "policy", "labels", "system", "system_blocks")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    format: Format
    policy: Policy
    labels: _containers.ScalarMap[str, str]
    system: str
    system_blocks: str
    def __init__(self, format: _Optional[_Union[Format, str]] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., system: _Optional[str] = ..., system_blocks: _Optional[str] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("history_tokens", "context_tokens", "memory_tokens", "pinned_tokens", "max_context_tokens", "tokenizer", "carried_tokens", "request_tokens", "model_window_tokens")
    HISTORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    PINNED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    CARRIED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MODEL_WINDOW_TOKENS_FIELD_NUMBER: _ClassVar[int]
    history_tokens: int
    context_tokens: int
    memory_tokens: int
    pinned_tokens: int
    max_context_tokens: int
    tokenizer: str
    carried_tokens: int
    request_tokens: int
    model_window_tokens: int
    def __init__(self, history_tokens: _Optional[int] = ..., context_tokens: _Optional[int] = ..., memory_tokens: _Optional[int] = ..., pinned_tokens: _Optional[int] = ..., max_context_tokens: _Optional[int] = ..., tokenizer: _Optional[str] = ..., carried_tokens: _Optional[int] = ..., request_tokens: _Optional[int] = ..., model_window_tokens: _Optional[int] = ...) -> None: ...

class Context(_message.Message):
    __slots__ = ("messages", "reused", "cursor", "system", "last_sequence", "usage")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REUSED_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    reused: int
    cursor: str
    system: _containers.RepeatedCompositeFieldContainer[Message]
    last_sequence: int
    usage: Usage
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., reused: _Optional[int] = ..., cursor: _Optional[str] = ..., system: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., last_sequence: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ...) -> None: ...

class ContextError(_message.Message):
    __slots__ = ("reason", "last_sequence")
    REASON_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    last_sequence: int
    def __init__(self, reason: _Optional[str] = ..., last_sequence: _Optional[int] = ...) -> None: ...

class Session(_message.Message):
    __slots__ = ("session_id", "last_sequence", "usage", "policy", "labels", "create_time", "update_time", "memory", "last_error", "pending_checkpoints", "format", "memory_last_sequence", "calls", "pins", "notes")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    UPDATE_TIME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    PENDING_CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    last_sequence: int
    usage: Usage
    policy: Policy
    labels: _containers.ScalarMap[str, str]
    create_time: _timestamp_pb2.Timestamp
    update_time: _timestamp_pb2.Timestamp
    memory: str
    last_error: str
    pending_checkpoints: int
    format: Format
    memory_last_sequence: int
    calls: int
    pins: _containers.RepeatedScalarFieldContainer[str]
    notes: _containers.RepeatedCompositeFieldContainer[Note]
    def __init__(self, session_id: _Optional[str] = ..., last_sequence: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., update_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., memory: _Optional[str] = ..., last_error: _Optional[str] = ..., pending_checkpoints: _Optional[int] = ..., format: _Optional[_Union[Format, str]] = ..., memory_last_sequence: _Optional[int] = ..., calls: _Optional[int] = ..., pins: _Optional[_Iterable[str]] = ..., notes: _Optional[_Iterable[_Union[Note, _Mapping]]] = ...) -> None: ...

class Note(_message.Message):
    __slots__ = ("name", "text", "last_sequence")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    text: str
    last_sequence: int
    def __init__(self, name: _Optional[str] = ..., text: _Optional[str] = ..., last_sequence: _Optional[int] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("name", "state", "first_sequence", "last_sequence", "notes", "summarizer", "error", "source_tokens", "memory_tokens", "create_time", "commit_time", "number")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SUMMARIZER_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SOURCE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    COMMIT_TIME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: State
    first_sequence: int
    last_sequence: int
    notes: str
    summarizer: str
    error: str
    source_tokens: int
    memory_tokens: int
    create_time: _timestamp_pb2.Timestamp
    commit_time: _timestamp_pb2.Timestamp
    number: int
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[State, str]] = ..., first_sequence: _Optional[int] = ..., last_sequence: _Optional[int] = ..., notes: _Optional[str] = ..., summarizer: _Optional[str] = ..., error: _Optional[str] = ..., source_tokens: _Optional[int] = ..., memory_tokens: _Optional[int] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., commit_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., number: _Optional[int] = ...) -> None: ...

class AppendMessageRequest(_message.Message):
    __slots__ = ("session_id", "messages", "format", "request_id", "expected_sequence", "task_state", "policy", "labels", "cursor", "return_context", "spec", "spec_digest", "reported_usage")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TASK_STATE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    RETURN_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REPORTED_USAGE_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    format: Format
    request_id: str
    expected_sequence: int
    task_state: TaskState
    policy: Policy
    labels: _containers.ScalarMap[str, str]
    cursor: str
    return_context: bool
    spec: SessionSpec
    spec_digest: str
    reported_usage: ReportedUsage
    def __init__(self, session_id: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., format: _Optional[_Union[Format, str]] = ..., request_id: _Optional[str] = ..., expected_sequence: _Optional[int] = ..., task_state: _Optional[_Union[TaskState, str]] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., cursor: _Optional[str] = ..., return_context: bool = ..., spec: _Optional[_Union[SessionSpec, _Mapping]] = ..., spec_digest: _Optional[str] = ..., reported_usage: _Optional[_Union[ReportedUsage, _Mapping]] = ...) -> None: ...

class AppendMessageResponse(_message.Message):
    __slots__ = ("last_sequence", "usage", "context", "context_error", "policy_differs", "spec_digest", "needs_spec")
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_ERROR_FIELD_NUMBER: _ClassVar[int]
    POLICY_DIFFERS_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SPEC_FIELD_NUMBER: _ClassVar[int]
    last_sequence: int
    usage: Usage
    context: Context
    context_error: ContextError
    policy_differs: bool
    spec_digest: str
    needs_spec: bool
    def __init__(self, last_sequence: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., context_error: _Optional[_Union[ContextError, _Mapping]] = ..., policy_differs: bool = ..., spec_digest: _Optional[str] = ..., needs_spec: bool = ...) -> None: ...

class StreamAppendsRequest(_message.Message):
    __slots__ = ("append", "traceparent", "tracestate")
    APPEND_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    TRACESTATE_FIELD_NUMBER: _ClassVar[int]
    append: AppendMessageRequest
    traceparent: str
    tracestate: str
    def __init__(self, append: _Optional[_Union[AppendMessageRequest, _Mapping]] = ..., traceparent: _Optional[str] = ..., tracestate: _Optional[str] = ...) -> None: ...

class StreamAppendsResponse(_message.Message):
    __slots__ = ("append",)
    APPEND_FIELD_NUMBER: _ClassVar[int]
    append: AppendMessageResponse
    def __init__(self, append: _Optional[_Union[AppendMessageResponse, _Mapping]] = ...) -> None: ...

class GetContextRequest(_message.Message):
    __slots__ = ("session_id", "cursor", "max_tokens", "spec", "spec_digest", "provider_error")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_ERROR_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    cursor: str
    max_tokens: int
    spec: SessionSpec
    spec_digest: str
    provider_error: str
    def __init__(self, session_id: _Optional[str] = ..., cursor: _Optional[str] = ..., max_tokens: _Optional[int] = ..., spec: _Optional[_Union[SessionSpec, _Mapping]] = ..., spec_digest: _Optional[str] = ..., provider_error: _Optional[str] = ...) -> None: ...

class GetContextResponse(_message.Message):
    __slots__ = ("context", "spec_digest", "needs_spec", "was_too_long")
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SPEC_FIELD_NUMBER: _ClassVar[int]
    WAS_TOO_LONG_FIELD_NUMBER: _ClassVar[int]
    context: Context
    spec_digest: str
    needs_spec: bool
    was_too_long: bool
    def __init__(self, context: _Optional[_Union[Context, _Mapping]] = ..., spec_digest: _Optional[str] = ..., needs_spec: bool = ..., was_too_long: bool = ...) -> None: ...

class SyncSessionRequest(_message.Message):
    __slots__ = ("session_id", "keys", "messages", "format", "task_state", "policy", "labels", "cursor", "return_context", "spec", "spec_digest", "reported_usage", "changed_keys")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    TASK_STATE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    RETURN_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REPORTED_USAGE_FIELD_NUMBER: _ClassVar[int]
    CHANGED_KEYS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    keys: _containers.RepeatedScalarFieldContainer[str]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    format: Format
    task_state: TaskState
    policy: Policy
    labels: _containers.ScalarMap[str, str]
    cursor: str
    return_context: bool
    spec: SessionSpec
    spec_digest: str
    reported_usage: ReportedUsage
    changed_keys: ChangedKeys
    def __init__(self, session_id: _Optional[str] = ..., keys: _Optional[_Iterable[str]] = ..., messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., format: _Optional[_Union[Format, str]] = ..., task_state: _Optional[_Union[TaskState, str]] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., cursor: _Optional[str] = ..., return_context: bool = ..., spec: _Optional[_Union[SessionSpec, _Mapping]] = ..., spec_digest: _Optional[str] = ..., reported_usage: _Optional[_Union[ReportedUsage, _Mapping]] = ..., changed_keys: _Optional[_Union[ChangedKeys, _Mapping]] = ...) -> None: ...

class ChangedKeys(_message.Message):
    __slots__ = ("list_id", "kept", "added")
    LIST_ID_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    ADDED_FIELD_NUMBER: _ClassVar[int]
    list_id: str
    kept: int
    added: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, list_id: _Optional[str] = ..., kept: _Optional[int] = ..., added: _Optional[_Iterable[str]] = ...) -> None: ...

class SyncSessionResponse(_message.Message):
    __slots__ = ("matched", "needs_messages", "last_sequence", "usage", "context", "context_error", "policy_differs", "spec_digest", "needs_spec", "set_aside", "list_id", "needs_keys")
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    NEEDS_MESSAGES_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_ERROR_FIELD_NUMBER: _ClassVar[int]
    POLICY_DIFFERS_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SPEC_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    LIST_ID_FIELD_NUMBER: _ClassVar[int]
    NEEDS_KEYS_FIELD_NUMBER: _ClassVar[int]
    matched: int
    needs_messages: bool
    last_sequence: int
    usage: Usage
    context: Context
    context_error: ContextError
    policy_differs: bool
    spec_digest: str
    needs_spec: bool
    set_aside: int
    list_id: str
    needs_keys: bool
    def __init__(self, matched: _Optional[int] = ..., needs_messages: bool = ..., last_sequence: _Optional[int] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., context_error: _Optional[_Union[ContextError, _Mapping]] = ..., policy_differs: bool = ..., spec_digest: _Optional[str] = ..., needs_spec: bool = ..., set_aside: _Optional[int] = ..., list_id: _Optional[str] = ..., needs_keys: bool = ...) -> None: ...

class CompactSessionRequest(_message.Message):
    __slots__ = ("session_id", "wait", "instructions")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    wait: bool
    instructions: str
    def __init__(self, session_id: _Optional[str] = ..., wait: bool = ..., instructions: _Optional[str] = ...) -> None: ...

class CompactSessionResponse(_message.Message):
    __slots__ = ("usage", "checkpoints")
    USAGE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    usage: Usage
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    def __init__(self, usage: _Optional[_Union[Usage, _Mapping]] = ..., checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ...) -> None: ...

class RewindSessionRequest(_message.Message):
    __slots__ = ("session_id", "last_sequence", "cursor", "branch", "request_id")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    last_sequence: int
    cursor: str
    branch: int
    request_id: str
    def __init__(self, session_id: _Optional[str] = ..., last_sequence: _Optional[int] = ..., cursor: _Optional[str] = ..., branch: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class RewindSessionResponse(_message.Message):
    __slots__ = ("last_sequence",)
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    last_sequence: int
    def __init__(self, last_sequence: _Optional[int] = ...) -> None: ...

class ForkSessionRequest(_message.Message):
    __slots__ = ("session_id", "new_session_id", "last_sequence", "request_id", "spec_digest")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    NEW_SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    new_session_id: str
    last_sequence: int
    request_id: str
    spec_digest: str
    def __init__(self, session_id: _Optional[str] = ..., new_session_id: _Optional[str] = ..., last_sequence: _Optional[int] = ..., request_id: _Optional[str] = ..., spec_digest: _Optional[str] = ...) -> None: ...

class ForkSessionResponse(_message.Message):
    __slots__ = ("session", "spec_digest")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SPEC_DIGEST_FIELD_NUMBER: _ClassVar[int]
    session: Session
    spec_digest: str
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ..., spec_digest: _Optional[str] = ...) -> None: ...

class AddNoteRequest(_message.Message):
    __slots__ = ("session_id", "text")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    text: str
    def __init__(self, session_id: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class AddNoteResponse(_message.Message):
    __slots__ = ("note",)
    NOTE_FIELD_NUMBER: _ClassVar[int]
    note: Note
    def __init__(self, note: _Optional[_Union[Note, _Mapping]] = ...) -> None: ...

class UnpinRequest(_message.Message):
    __slots__ = ("session_id", "name")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    name: str
    def __init__(self, session_id: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class UnpinResponse(_message.Message):
    __slots__ = ("existed",)
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    existed: bool
    def __init__(self, existed: bool = ...) -> None: ...

class RedactRequest(_message.Message):
    __slots__ = ("session_id", "labels", "text", "sequences", "branch", "dry_run", "page_token")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    labels: _containers.ScalarMap[str, str]
    text: str
    sequences: _containers.RepeatedScalarFieldContainer[int]
    branch: int
    dry_run: bool
    page_token: str
    def __init__(self, session_id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., text: _Optional[str] = ..., sequences: _Optional[_Iterable[int]] = ..., branch: _Optional[int] = ..., dry_run: bool = ..., page_token: _Optional[str] = ...) -> None: ...

class Removal(_message.Message):
    __slots__ = ("session_id", "messages", "notes")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    messages: int
    notes: int
    def __init__(self, session_id: _Optional[str] = ..., messages: _Optional[int] = ..., notes: _Optional[int] = ...) -> None: ...

class RedactResponse(_message.Message):
    __slots__ = ("removals", "next_page_token")
    REMOVALS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    removals: _containers.RepeatedCompositeFieldContainer[Removal]
    next_page_token: str
    def __init__(self, removals: _Optional[_Iterable[_Union[Removal, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class Branch(_message.Message):
    __slots__ = ("branch", "first_sequence", "last_sequence", "update_time")
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    UPDATE_TIME_FIELD_NUMBER: _ClassVar[int]
    branch: int
    first_sequence: int
    last_sequence: int
    update_time: _timestamp_pb2.Timestamp
    def __init__(self, branch: _Optional[int] = ..., first_sequence: _Optional[int] = ..., last_sequence: _Optional[int] = ..., update_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ListBranchesRequest(_message.Message):
    __slots__ = ("session_id", "page_size", "page_token")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    page_size: int
    page_token: str
    def __init__(self, session_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListBranchesResponse(_message.Message):
    __slots__ = ("branches", "next_page_token")
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    branches: _containers.RepeatedCompositeFieldContainer[Branch]
    next_page_token: str
    def __init__(self, branches: _Optional[_Iterable[_Union[Branch, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListMessagesRequest(_message.Message):
    __slots__ = ("session_id", "first_sequence", "last_sequence", "page_size", "page_token", "branch")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    first_sequence: int
    last_sequence: int
    page_size: int
    page_token: str
    branch: int
    def __init__(self, session_id: _Optional[str] = ..., first_sequence: _Optional[int] = ..., last_sequence: _Optional[int] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., branch: _Optional[int] = ...) -> None: ...

class ListMessagesResponse(_message.Message):
    __slots__ = ("messages", "next_page_token")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[Message]
    next_page_token: str
    def __init__(self, messages: _Optional[_Iterable[_Union[Message, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SearchHistoryRequest(_message.Message):
    __slots__ = ("session_id", "query", "limit", "set_aside")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    query: str
    limit: int
    set_aside: bool
    def __init__(self, session_id: _Optional[str] = ..., query: _Optional[str] = ..., limit: _Optional[int] = ..., set_aside: bool = ...) -> None: ...

class Hit(_message.Message):
    __slots__ = ("sequence", "snippet", "role", "branch", "session_id", "exact", "create_time")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SNIPPET_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    snippet: str
    role: str
    branch: int
    session_id: str
    exact: bool
    create_time: _timestamp_pb2.Timestamp
    def __init__(self, sequence: _Optional[int] = ..., snippet: _Optional[str] = ..., role: _Optional[str] = ..., branch: _Optional[int] = ..., session_id: _Optional[str] = ..., exact: bool = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class SearchHistoryResponse(_message.Message):
    __slots__ = ("hits",)
    HITS_FIELD_NUMBER: _ClassVar[int]
    hits: _containers.RepeatedCompositeFieldContainer[Hit]
    def __init__(self, hits: _Optional[_Iterable[_Union[Hit, _Mapping]]] = ...) -> None: ...

class SearchSessionsRequest(_message.Message):
    __slots__ = ("query", "labels", "limit")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    QUERY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    query: str
    labels: _containers.ScalarMap[str, str]
    limit: int
    def __init__(self, query: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., limit: _Optional[int] = ...) -> None: ...

class SearchSessionsResponse(_message.Message):
    __slots__ = ("hits", "searched_sessions", "is_partial")
    HITS_FIELD_NUMBER: _ClassVar[int]
    SEARCHED_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    IS_PARTIAL_FIELD_NUMBER: _ClassVar[int]
    hits: _containers.RepeatedCompositeFieldContainer[Hit]
    searched_sessions: int
    is_partial: bool
    def __init__(self, hits: _Optional[_Iterable[_Union[Hit, _Mapping]]] = ..., searched_sessions: _Optional[int] = ..., is_partial: bool = ...) -> None: ...

class GetRecallToolRequest(_message.Message):
    __slots__ = ("format", "across_sessions")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    ACROSS_SESSIONS_FIELD_NUMBER: _ClassVar[int]
    format: Format
    across_sessions: bool
    def __init__(self, format: _Optional[_Union[Format, str]] = ..., across_sessions: bool = ...) -> None: ...

class GetRecallToolResponse(_message.Message):
    __slots__ = ("json",)
    JSON_FIELD_NUMBER: _ClassVar[int]
    json: str
    def __init__(self, json: _Optional[str] = ...) -> None: ...

class RecallRequest(_message.Message):
    __slots__ = ("session_id", "arguments", "labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    arguments: str
    labels: _containers.ScalarMap[str, str]
    def __init__(self, session_id: _Optional[str] = ..., arguments: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class RecallResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class ListCheckpointsRequest(_message.Message):
    __slots__ = ("session_id", "page_size", "page_token")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    page_size: int
    page_token: str
    def __init__(self, session_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListCheckpointsResponse(_message.Message):
    __slots__ = ("checkpoints", "next_page_token")
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    next_page_token: str
    def __init__(self, checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetCheckpointRequest(_message.Message):
    __slots__ = ("session_id", "number", "branch")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    number: int
    branch: int
    def __init__(self, session_id: _Optional[str] = ..., number: _Optional[int] = ..., branch: _Optional[int] = ...) -> None: ...

class GetCheckpointResponse(_message.Message):
    __slots__ = ("checkpoint", "memory", "last_number")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    LAST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    memory: str
    last_number: int
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., memory: _Optional[str] = ..., last_number: _Optional[int] = ...) -> None: ...

class InputTokens(_message.Message):
    __slots__ = ("total", "cache_read", "cache_write")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_FIELD_NUMBER: _ClassVar[int]
    total: int
    cache_read: int
    cache_write: int
    def __init__(self, total: _Optional[int] = ..., cache_read: _Optional[int] = ..., cache_write: _Optional[int] = ...) -> None: ...

class Bill(_message.Message):
    __slots__ = ("sent", "baseline", "output_tokens", "is_measured", "model", "is_long_lived", "calls")
    SENT_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    IS_MEASURED_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    IS_LONG_LIVED_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    sent: InputTokens
    baseline: InputTokens
    output_tokens: int
    is_measured: bool
    model: str
    is_long_lived: bool
    calls: int
    def __init__(self, sent: _Optional[_Union[InputTokens, _Mapping]] = ..., baseline: _Optional[_Union[InputTokens, _Mapping]] = ..., output_tokens: _Optional[int] = ..., is_measured: bool = ..., model: _Optional[str] = ..., is_long_lived: bool = ..., calls: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("number", "create_time", "last_sequence", "context_tokens", "history_tokens", "memory_tokens", "stood_tokens", "checkpoint", "memory_last_sequence", "tail_first_sequence", "branch", "bill", "cache_break")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_TOKENS_FIELD_NUMBER: _ClassVar[int]
    STOOD_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIRST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    BILL_FIELD_NUMBER: _ClassVar[int]
    CACHE_BREAK_FIELD_NUMBER: _ClassVar[int]
    number: int
    create_time: _timestamp_pb2.Timestamp
    last_sequence: int
    context_tokens: int
    history_tokens: int
    memory_tokens: int
    stood_tokens: int
    checkpoint: int
    memory_last_sequence: int
    tail_first_sequence: int
    branch: int
    bill: Bill
    cache_break: CacheBreak
    def __init__(self, number: _Optional[int] = ..., create_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., last_sequence: _Optional[int] = ..., context_tokens: _Optional[int] = ..., history_tokens: _Optional[int] = ..., memory_tokens: _Optional[int] = ..., stood_tokens: _Optional[int] = ..., checkpoint: _Optional[int] = ..., memory_last_sequence: _Optional[int] = ..., tail_first_sequence: _Optional[int] = ..., branch: _Optional[int] = ..., bill: _Optional[_Union[Bill, _Mapping]] = ..., cache_break: _Optional[_Union[CacheBreak, str]] = ...) -> None: ...

class ListCallsRequest(_message.Message):
    __slots__ = ("session_id", "page_size", "page_token", "first_number")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FIRST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    page_size: int
    page_token: str
    first_number: int
    def __init__(self, session_id: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., first_number: _Optional[int] = ...) -> None: ...

class ListCallsResponse(_message.Message):
    __slots__ = ("calls", "next_page_token")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    next_page_token: str
    def __init__(self, calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class GetCallRequest(_message.Message):
    __slots__ = ("session_id", "number")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    number: int
    def __init__(self, session_id: _Optional[str] = ..., number: _Optional[int] = ...) -> None: ...

class GetCallResponse(_message.Message):
    __slots__ = ("call", "context", "is_exact")
    CALL_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FIELD_NUMBER: _ClassVar[int]
    IS_EXACT_FIELD_NUMBER: _ClassVar[int]
    call: Call
    context: Context
    is_exact: bool
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., context: _Optional[_Union[Context, _Mapping]] = ..., is_exact: bool = ...) -> None: ...

class ChartCallsRequest(_message.Message):
    __slots__ = ("session_id", "first_number", "last_number", "spans")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    LAST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    first_number: int
    last_number: int
    spans: int
    def __init__(self, session_id: _Optional[str] = ..., first_number: _Optional[int] = ..., last_number: _Optional[int] = ..., spans: _Optional[int] = ...) -> None: ...

class CallSpan(_message.Message):
    __slots__ = ("first_number", "last_number", "peak", "least_context_tokens", "adoptions", "breaks_by_dreamd", "breaks_by_caller", "breaks_by_time")
    FIRST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    LAST_NUMBER_FIELD_NUMBER: _ClassVar[int]
    PEAK_FIELD_NUMBER: _ClassVar[int]
    LEAST_CONTEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    ADOPTIONS_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_DREAMD_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_CALLER_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_TIME_FIELD_NUMBER: _ClassVar[int]
    first_number: int
    last_number: int
    peak: Call
    least_context_tokens: int
    adoptions: int
    breaks_by_dreamd: int
    breaks_by_caller: int
    breaks_by_time: int
    def __init__(self, first_number: _Optional[int] = ..., last_number: _Optional[int] = ..., peak: _Optional[_Union[Call, _Mapping]] = ..., least_context_tokens: _Optional[int] = ..., adoptions: _Optional[int] = ..., breaks_by_dreamd: _Optional[int] = ..., breaks_by_caller: _Optional[int] = ..., breaks_by_time: _Optional[int] = ...) -> None: ...

class ChartCallsResponse(_message.Message):
    __slots__ = ("spans",)
    SPANS_FIELD_NUMBER: _ClassVar[int]
    spans: _containers.RepeatedCompositeFieldContainer[CallSpan]
    def __init__(self, spans: _Optional[_Iterable[_Union[CallSpan, _Mapping]]] = ...) -> None: ...

class MessageName(_message.Message):
    __slots__ = ("sequence", "branch")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    branch: int
    def __init__(self, sequence: _Optional[int] = ..., branch: _Optional[int] = ...) -> None: ...

class LocateMessagesRequest(_message.Message):
    __slots__ = ("session_id", "messages", "call")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    messages: _containers.RepeatedCompositeFieldContainer[MessageName]
    call: int
    def __init__(self, session_id: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[MessageName, _Mapping]]] = ..., call: _Optional[int] = ...) -> None: ...

class Location(_message.Message):
    __slots__ = ("place", "checkpoint")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    place: Place
    checkpoint: int
    def __init__(self, place: _Optional[_Union[Place, str]] = ..., checkpoint: _Optional[int] = ...) -> None: ...

class LocateMessagesResponse(_message.Message):
    __slots__ = ("locations",)
    LOCATIONS_FIELD_NUMBER: _ClassVar[int]
    locations: _containers.RepeatedCompositeFieldContainer[Location]
    def __init__(self, locations: _Optional[_Iterable[_Union[Location, _Mapping]]] = ...) -> None: ...

class ListSavingsRequest(_message.Message):
    __slots__ = ("session_id", "labels", "start_time", "page_size", "page_token")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    labels: _containers.ScalarMap[str, str]
    start_time: _timestamp_pb2.Timestamp
    page_size: int
    page_token: str
    def __init__(self, session_id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., start_time: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class Savings(_message.Message):
    __slots__ = ("day", "bill", "breaks_by_dreamd", "breaks_by_caller", "breaks_by_time")
    DAY_FIELD_NUMBER: _ClassVar[int]
    BILL_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_DREAMD_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_CALLER_FIELD_NUMBER: _ClassVar[int]
    BREAKS_BY_TIME_FIELD_NUMBER: _ClassVar[int]
    day: _timestamp_pb2.Timestamp
    bill: Bill
    breaks_by_dreamd: int
    breaks_by_caller: int
    breaks_by_time: int
    def __init__(self, day: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., bill: _Optional[_Union[Bill, _Mapping]] = ..., breaks_by_dreamd: _Optional[int] = ..., breaks_by_caller: _Optional[int] = ..., breaks_by_time: _Optional[int] = ...) -> None: ...

class SessionSavings(_message.Message):
    __slots__ = ("session_id", "labels", "savings")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SAVINGS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    labels: _containers.ScalarMap[str, str]
    savings: _containers.RepeatedCompositeFieldContainer[Savings]
    def __init__(self, session_id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., savings: _Optional[_Iterable[_Union[Savings, _Mapping]]] = ...) -> None: ...

class ListSavingsResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[SessionSavings]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[SessionSavings, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class SumSavingsRequest(_message.Message):
    __slots__ = ("labels",)
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class SumSavingsResponse(_message.Message):
    __slots__ = ("savings",)
    SAVINGS_FIELD_NUMBER: _ClassVar[int]
    savings: _containers.RepeatedCompositeFieldContainer[Savings]
    def __init__(self, savings: _Optional[_Iterable[_Union[Savings, _Mapping]]] = ...) -> None: ...

class GetSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class GetSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class UpdateSessionRequest(_message.Message):
    __slots__ = ("session_id", "policy", "labels")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    policy: Policy
    labels: _containers.ScalarMap[str, str]
    def __init__(self, session_id: _Optional[str] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UpdateSessionResponse(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: Session
    def __init__(self, session: _Optional[_Union[Session, _Mapping]] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ("page_size", "page_token", "labels", "newest_first")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NEWEST_FIRST_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    labels: _containers.ScalarMap[str, str]
    newest_first: bool
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., newest_first: bool = ...) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ("sessions", "next_page_token")
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[Session]
    next_page_token: str
    def __init__(self, sessions: _Optional[_Iterable[_Union[Session, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class DeleteSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = ("existed",)
    EXISTED_FIELD_NUMBER: _ClassVar[int]
    existed: bool
    def __init__(self, existed: bool = ...) -> None: ...

class DeleteSessionsRequest(_message.Message):
    __slots__ = ("session_ids", "labels", "dry_run", "page_token")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SESSION_IDS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    session_ids: _containers.RepeatedScalarFieldContainer[str]
    labels: _containers.ScalarMap[str, str]
    dry_run: bool
    page_token: str
    def __init__(self, session_ids: _Optional[_Iterable[str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., dry_run: bool = ..., page_token: _Optional[str] = ...) -> None: ...

class DeleteSessionsResponse(_message.Message):
    __slots__ = ("removals", "next_page_token")
    REMOVALS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    removals: _containers.RepeatedCompositeFieldContainer[Removal]
    next_page_token: str
    def __init__(self, removals: _Optional[_Iterable[_Union[Removal, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class WatchSessionResponse(_message.Message):
    __slots__ = ("usage", "checkpoints", "last_sequence")
    USAGE_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    usage: Usage
    checkpoints: _containers.RepeatedCompositeFieldContainer[Checkpoint]
    last_sequence: int
    def __init__(self, usage: _Optional[_Union[Usage, _Mapping]] = ..., checkpoints: _Optional[_Iterable[_Union[Checkpoint, _Mapping]]] = ..., last_sequence: _Optional[int] = ...) -> None: ...

class ExportSessionRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class ExportSessionResponse(_message.Message):
    __slots__ = ("lines",)
    LINES_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lines: _Optional[_Iterable[str]] = ...) -> None: ...

class ImportSessionRequest(_message.Message):
    __slots__ = ("lines", "dry_run")
    LINES_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedScalarFieldContainer[str]
    dry_run: bool
    def __init__(self, lines: _Optional[_Iterable[str]] = ..., dry_run: bool = ...) -> None: ...

class ImportSessionResponse(_message.Message):
    __slots__ = ("session_id", "created", "last_sequence")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    created: bool
    last_sequence: int
    def __init__(self, session_id: _Optional[str] = ..., created: bool = ..., last_sequence: _Optional[int] = ...) -> None: ...
