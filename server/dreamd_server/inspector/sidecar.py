"""The inspector's only way to a sidecar, which can do nothing but read."""

from collections.abc import Mapping, MutableSequence
from dataclasses import dataclass
from typing import Any, Literal

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.savings import Price

Json = dict[str, Any]
Read = Literal[
    "ChartCalls",
    "GetCall",
    "GetCheckpoint",
    "GetContext",
    "GetSession",
    "ListMessages",
    "ListSavings",
    "ListSessions",
    "LocateMessages",
    "SearchHistory",
    "SearchSessions",
    "SumSavings",
]


@dataclass(frozen=True)
class Sidecar:
    client: dreamd.Client
    title: str  # what the page calls it
    prices: Mapping[str, Price]

    def read(self, method: Read, **fields: Any) -> Any:
        return self.client.rpc(method, getattr(pb, f"{method}Request")(**fields))


def as_json(message: Message) -> Json:
    """Unlike protobuf's own JSON, integers stay numbers, times are seconds, and enums lose their prefix."""

    def value_of(field: Any) -> object:
        value = getattr(message, field.name)
        if isinstance(value, Message):
            if not message.HasField(field.name):
                return None
            return value.ToMilliseconds() / 1_000 if isinstance(value, Timestamp) else as_json(value)
        if field.enum_type:
            prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
            return field.enum_type.values_by_number[value].name.removeprefix(prefix).lower() if value else ""
        if isinstance(value, MutableSequence):
            return [as_json(each) if isinstance(each, Message) else each for each in value]
        return dict(value) if isinstance(value, Mapping) else value

    return {field.name: value_of(field) for field in message.DESCRIPTOR.fields}
