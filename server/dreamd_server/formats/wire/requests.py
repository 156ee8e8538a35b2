"""Splits a request's body at its messages, without parsing them."""

import json
import re

from msgspec import DecodeError, Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from dreamd_server.formats.reading import Format
from dreamd_server.formats.wire.known_runs import RUN_BYTES, KnownRuns
from dreamd_server.formats.wire.values import Body, fingerprint

_Span = tuple[int, int]


class _Messages(Struct):
    items: list[Raw] = field(name="messages")


class _Input(Struct):
    items: list[Raw] = field(name="input")


_LISTS: dict[str, Decoder[_Messages] | Decoder[_Input]] = {"messages": Decoder(_Messages), "input": Decoder(_Input)}
_FIELDS = Decoder(dict[str, Raw])
_LIST_OPENINGS = {name: re.compile(rb'"%s"\s*:\s*\[\s*' % name.encode()) for name in _LISTS}
_BEFORE_MESSAGE = re.compile(rb"[\s,]*+(?=\{)")
_BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]++|\\.)*+"\s*:\s*')
_REPLY_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
_HISTORY_AT_PROVIDER = ("previous_response_id", "conversation")
_MOST_VALUES = 8_000_000  # a tiny value takes thirty times its size once it is split off

_known_runs = KnownRuns()


def split(format: Format, data: bytes) -> Body | None:
    """None unless it is JSON of the known shape that holds its whole history."""
    if len(data) > RUN_BYTES and (opening := _LIST_OPENINGS[_list_name(format)].search(data)):
        view, start = memoryview(data), opening.end()
        known = _known_runs.leading(view[start:])
        is_worth_a_copy = known.length > len(data) // 4
        body = _scan(format, b"".join((view[:start], view[start + known.length :]))) if is_worth_a_copy else None
        if body and len(body.before) == start:  # or the known messages were in some other list
            messages, fingerprints = [*known.messages, *body.messages], [*known.fingerprints, *body.fingerprints]
            return replace(body, messages=messages, fingerprints=fingerprints)
    return _scan(format, data)


def _list_name(format: Format) -> str:
    return "input" if format is Format.OPENAI_RESPONSES else "messages"


def _scan(format: Format, data: bytes) -> Body | None:
    if len(data) > 2 * _MOST_VALUES and data.count(b",") > _MOST_VALUES:
        return None
    try:
        try:
            return _cut(format, data, data)
        except DecodeError:
            # msgspec refuses half a surrogate pair. Other escapes of the same length leave every offset as it is.
            return _cut(format, data, data.replace(rb"\ud", rb"\u0").replace(rb"\uD", rb"\u0"))
    except (ValueError, DecodeError, RecursionError):
        return None


def _cut(format: Format, data: bytes, legible: bytes) -> Body | None:
    """Finds the offsets in `legible`, and cuts `data` at them."""
    name = _list_name(format)
    spans = _message_spans(legible, name)
    if not spans:
        return None
    start, end = spans[0][0], spans[-1][1]
    view = memoryview(data)
    rest = b"".join((view[:start], view[end:]))
    places = _field_spans(rest if legible is data else legible[:start] + legible[end:])
    if name not in places or not places[name][0] < start < places[name][1]:
        return None

    def text_of(key: str) -> bytes:
        return rest[slice(*places[key])] if key in places else b"null"

    if any(text_of(key) != b"null" for key in _HISTORY_AT_PROVIDER) or b'"previous_message_id"' in text_of("thread"):
        return None
    messages = [view[first:last] for first, last in spans]
    _known_runs.learn(view, spans, fingerprints := list(map(fingerprint, messages)))
    model = text_of("model")
    return Body(
        format,
        before=view[:start],
        messages=messages,
        after=view[end:],
        model=json.loads(model) if model.startswith(b'"') else "",
        reply_tokens=next((int(limit) for limit in map(text_of, _REPLY_LIMITS) if limit.isdigit()), 0),
        tools=tools if (tools := text_of("tools")) != b"null" else b"",
        fingerprints=fingerprints,
    )


def _message_spans(data: bytes, name: str) -> list[_Span]:
    """msgspec gives the messages' bytes but not their offsets, so they are looked for after each key of that name."""
    messages = _LISTS[name].decode(data).items
    position = 0
    while messages and (opening := _LIST_OPENINGS[name].search(data, position)):
        spans, position = [], opening.end()
        for message in messages:
            gap = _BEFORE_MESSAGE.match(data, position)
            if not (gap and data.startswith(message, gap.end())):
                break
            position = gap.end() + len(message)
            spans.append((gap.end(), position))
        else:
            return spans
    return []


def _field_spans(data: bytes) -> dict[str, _Span]:
    """Where each value of an object lies. Empty if a key occurs twice, since parsers differ on which one counts."""
    spans, position = {}, 0
    for key, value in _FIELDS.decode(data).items():
        gap = _BEFORE_VALUE.match(data, position)
        if not (gap and data.startswith(value, gap.end())):
            return {}
        position = gap.end() + len(value)
        spans[key] = gap.end(), position
    return spans if data[position:].strip() == b"}" else {}
