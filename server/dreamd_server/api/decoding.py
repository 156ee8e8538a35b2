"""Requests from bytes. A tiny field takes up to sixty times its size once decoded, so they are counted first."""

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from dreamd_server import limits
from dreamd_server.errors import InvalidInput, OverLimit

_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_BYTES = {1: 8, 5: 4}
_SMALLEST_FIELD_BYTES = 2


def decoded(kind: type[Message], data: bytes) -> Message:
    most = limits.IMPORT_PART_BYTES if kind.DESCRIPTOR.name == "ImportSessionRequest" else limits.REQUEST_BYTES
    if len(data) > most:
        raise OverLimit(f"the request has {len(data):,} bytes; the limit is {most // limits.MIB} MiB")
    try:
        if len(data) > limits.REQUEST_ITEMS * _SMALLEST_FIELD_BYTES:
            _Count(data).fields(kind.DESCRIPTOR, 0, len(data))  # type: ignore[arg-type]
        return kind.FromString(data)
    except (DecodeError, IndexError):
        raise InvalidInput(f"the request is not a valid {kind.DESCRIPTOR.name}; is all its text UTF-8?") from None


class _Count:
    """Walks the wire format, and keeps nothing."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._items = self._fields = 0

    def fields(self, descriptor: Descriptor, at: int, end: int) -> None:
        while at < end:
            self._fields += 1
            if self._fields > limits.REQUEST_FIELDS:
                raise OverLimit(f"the request has more keys or fields than the limit of {limits.REQUEST_FIELDS:,}")
            tag, at = self._varint(at)
            if tag & 7 in _FIXED_BYTES:
                at += _FIXED_BYTES[tag & 7]
            elif tag & 7 == _VARINT:
                at = self._varint(at)[1]
            elif tag & 7 == _DELIMITED:
                size, at = self._varint(at)
                field = descriptor.fields_by_number.get(tag >> 3)
                if field and field.message_type:
                    self._item(field.message_type, at, at + size)
                at += size
            else:
                raise DecodeError

    def _item(self, descriptor: Descriptor, at: int, end: int) -> None:
        self._items += 1
        if self._items > limits.REQUEST_ITEMS:
            what = "more messages, typed calls and labels"
            raise OverLimit(f"the request has {what} than the limit of {limits.REQUEST_ITEMS:,}; send them in parts")
        self.fields(descriptor, at, end)

    def _varint(self, at: int) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[at]
            value, at = value | (byte & 0x7F) << shift, at + 1
            if byte < 0x80:
                return value, at
        raise DecodeError
