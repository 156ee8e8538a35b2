"""A reply, read as it passes."""

import gzip
import json
import zlib

import pytest
import zstandard

from dreamd_server import limits
from dreamd_server.formats import Format
from dreamd_server.formats.wire.encodings import Decoder
from dreamd_server.formats.wire.replies import ReplyReader
from dreamd_server.formats.wire.values import Reply
from tests.proxy.provider import event, events, said, whole_reply

CHAT, RESPONSES, ANTHROPIC = Format
CALLS = [{"id": id, "type": "function", "function": {"name": "run", "arguments": '{"a": "é"}'}} for id in "xy"]
MESSAGES = {
    CHAT: [{"role": "assistant", "content": "Look\u2028here 😀", "reasoning_content": "Hm.", "tool_calls": CALLS}],
    RESPONSES: [{"type": "reasoning", "id": "rs", "encrypted_content": "e"}, *said(RESPONSES, "Half \ud83d")],
    ANTHROPIC: [
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "sig"},
                {"type": "redacted_thinking", "data": "d"},
                {"type": "text", "text": "Look."},
                {"type": "tool_use", "id": "t", "name": "run", "input": {"a": [1, "é"]}},
            ],
        }
    ],
}
every_format = pytest.mark.parametrize("format", Format, ids=lambda format: format.name)


def read(format, chunks, encoding=""):
    reader = ReplyReader(format, encoding)
    for chunk in chunks:
        reader.feed(chunk)
    return reader.reply()


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def chat_message(*deltas):
    return read(CHAT, [event({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]).messages[0]


@every_format
@pytest.mark.parametrize("size", [1, 7, 100_000])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_as_the_same_reply_unstreamed_however_it_is_cut(format, size, line_end):
    whole = whole_reply(format, MESSAGES[format])
    streamed = b"".join([b": waiting\n\n", *events(format, MESSAGES[format])]).replace(b"\n", line_end)
    expected = Reply(MESSAGES[format], whole["usage"], is_whole=True)
    assert read(format, cut(streamed, size)) == expected
    assert read(format, cut(line_end + json.dumps(whole).encode(), size)) == expected


@every_format
def test_a_stream_that_stops_early_is_not_whole(format):
    chunks = events(format, MESSAGES[format])
    ending = {CHAT: 3, RESPONSES: 1, ANTHROPIC: 2}[format]
    assert not any(read(format, chunks[:sent]).is_whole for sent in range(1, len(chunks) - ending + 1))


@pytest.mark.parametrize(
    ("format", "usual", "other"),
    [
        (CHAT, b'"stop"', b'"length"'),
        (RESPONSES, b"completed", b"incomplete"),
        (RESPONSES, b"completed", b"failed"),
        (ANTHROPIC, b"end_turn", b"max_tokens"),
        (ANTHROPIC, b"end_turn", b"pause_turn"),
        (ANTHROPIC, b"message_stop", b"error"),
    ],
)
def test_a_reply_that_was_cut_off_paused_or_failed_is_not_whole(format, usual, other):
    reply = read(format, [chunk.replace(usual, other) for chunk in events(format, said(format, "Hello."))])
    assert (reply.messages, reply.is_whole) == (said(format, "Hello."), False)


def test_items_count_when_the_last_event_has_no_output():
    chunks = [*events(RESPONSES, MESSAGES[RESPONSES])[:-1], event({"type": "response.completed", "response": {}})]
    assert read(RESPONSES, chunks) == Reply(MESSAGES[RESPONSES], None, is_whole=True)


def test_citations_are_gathered_on_their_block():
    chunks = events(ANTHROPIC, said(ANTHROPIC, "So."))
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "citations_delta", "citation": {"n": 1}}}
    (message,) = read(ANTHROPIC, [*chunks[:3], event(delta), event(delta), *chunks[3:]]).messages
    assert message["content"] == [{"type": "text", "text": "So.", "citations": [{"n": 1}, {"n": 1}]}]


def test_repeated_roles_nulls_and_halved_characters_leave_one_plain_message():
    deltas = [{"role": "assistant", "content": text, "tool_calls": None} for text in ("\ud83d", None, "\ude00")]
    assert chat_message(*deltas) == {"role": "assistant", "content": "😀"}


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
def test_calls_that_come_whole_stay_apart(index):
    assert chat_message(*({"tool_calls": [call | index]} for call in CALLS))["tool_calls"] == CALLS


def test_only_the_first_choice_is_read():
    choices = [{"index": index, "delta": {"content": text}} for index, text in enumerate("ab")]
    assert read(CHAT, [event({"choices": choices})]).messages[0]["content"] == "a"


@every_format
@pytest.mark.parametrize("data", [b"", b"<html>", b"{", b"{}", b"data: [1]\n\n", b"data: \xff\n\n"])
def test_what_is_no_reply_reads_as_none(format, data):
    assert read(format, [data]) is None


@pytest.mark.parametrize("encoding", ["gzip", "zstd", "br", "unheard-of"])
def test_a_reply_that_cannot_be_decoded_reads_as_none(encoding):
    assert read(CHAT, events(CHAT, said(CHAT, "Hello.")), encoding) is None


def test_a_reply_past_the_limit_reads_as_none(monkeypatch):
    monkeypatch.setattr(limits, "PROXY_REPLY_BYTES", 5_000)
    assert read(CHAT, events(CHAT, said(CHAT, "x" * 3_000))).is_whole
    assert read(CHAT, events(CHAT, said(CHAT, "x" * 5_000))) is None


@pytest.mark.parametrize(
    ("encoding", "packed"),
    [
        ("GZip", gzip.compress(b"one ", mtime=0) + gzip.compress(b"two", mtime=0)),
        ("zstd", zstandard.compress(b"one ") + zstandard.compress(b"two")),
        ("deflate", zlib.compress(b"one two", wbits=-15)),
    ],
    ids=["gzip members", "zstd frames", "bare deflate"],
)
@pytest.mark.parametrize("size", [1, 100])
def test_less_usual_forms_of_an_encoding_are_decoded(encoding, packed, size):
    decoder = Decoder(encoding, 100)
    assert b"".join(piece for chunk in cut(packed, size) for piece in decoder.pieces(chunk)) == b"one two"
