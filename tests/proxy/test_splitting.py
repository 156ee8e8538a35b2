"""A request's body, split at its messages."""

import json
import random
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd_server.formats import Format
from dreamd_server.formats.wire import requests
from dreamd_server.formats.wire.requests import split

CHAT, RESPONSES, ANTHROPIC = Format
texts = st.text(st.sampled_from('a"\\ud{}[],: é😀\ud83d\udc00'), max_size=8)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.just("messages"), inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values, max_size=3)


@given(objects, st.lists(objects, min_size=1, max_size=4), values, st.sampled_from([None, 0, "\t"]))
def test_the_pieces_are_the_messages_and_only_their_list_can_change(fields, messages, tools, indent):
    def written(messages):
        return json.dumps(fields | {"messages": messages, "tools": [tools]}, indent=indent).encode()

    data = written(messages)
    body = split(CHAT, data)
    assert [json.loads(bytes(piece)) for piece in body.messages] == json.loads(data)["messages"]
    assert json.loads(bytes(body.tools)) == json.loads(data)["tools"]
    assert data.startswith(body.before) and data.endswith(body.after)
    assert json.loads(b"".join(body.with_messages([b"{}"]))) == json.loads(written([{}]))


def test_a_lone_surrogate_keeps_its_bytes():
    body = split(ANTHROPIC, rb'{"system":"\uD83D","messages":[{"content":"a\ud83d \\ud"}],"model":"\udc00"}')
    assert (bytes(body.messages[0]), body.model) == (rb'{"content":"a\ud83d \\ud"}', "\udc00")


def test_a_nested_list_of_the_same_name_is_not_taken_for_the_messages():
    body = split(RESPONSES, b'{"a":{"input":[{"n":1},{"n":3}]},"input":[{"n":1},{"n":2}]}')
    assert b"".join(body.with_messages([b"{}"])) == b'{"a":{"input":[{"n":1},{"n":3}]},"input":[{}]}'


def test_a_nested_copy_of_the_messages_is_never_the_one_that_changes():
    body = split(CHAT, b'{"metadata":{"messages":[{"n":1}]},"messages":[{"n":1}]}')
    assert (
        body is None or b"".join(body.with_messages([b"{}"])) == b'{"metadata":{"messages":[{"n":1}]},"messages":[{}]}'
    )


@pytest.mark.parametrize(
    ("fields", "model", "reply_tokens"),
    [
        ({"model": "m", "max_tokens": 5}, "m", 5),
        ({"max_completion_tokens": 7, "max_tokens": None}, "", 7),
        ({"max_output_tokens": 9, "previous_response_id": None}, "", 9),
        ({"model": 3, "max_tokens": "many", "tools": None}, "", 0),
    ],
)
def test_the_model_and_the_replys_limit_are_read_where_they_make_sense(fields, model, reply_tokens):
    body = split(CHAT, json.dumps({"messages": [{}]} | fields).encode())
    assert (body.model, body.reply_tokens, body.tools) == (model, reply_tokens, b"")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"[{}]",
        b"{}",
        b'{"input":[]}',
        b'{"input":"Hello."}',
        b'{"input":[{},"Hello."]}',
        b'{"input":[{}]} more',
        b'{"input":[{}],"input":[{}]}',
        b'{"input":[],"input":[{}]}',
        b'{"\\u0069nput":[{"a":1}],"input":[{}]}',
        b'{"model":"a","input":[{}],"model":"a"}',
        b'{"input":[{}],"conversation":{"id":"c"}}',
        b'{"input":[{}],"previous_response_id":"r"}',
        b'{"input":[{}],"\xff":1}',
        pytest.param(b'{"input":[{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}]}", id="deep"),
    ],
)
def test_any_other_shape_is_left_alone(data):
    assert split(RESPONSES, data) is None


def long_history(seed):
    sizes = random.Random(seed)
    return [{"n": f"{seed} {n} \ud83d", "text": "x" * sizes.choice([10, 9_000, 200_000])} for n in range(40)]


def messages_in(fields):
    body = split(CHAT, json.dumps(fields).encode())
    assert body.fingerprints == [sha256(piece).digest() for piece in body.messages]
    return [json.loads(bytes(piece)) for piece in body.messages]


def test_of_a_history_that_was_split_before_only_the_end_is_scanned(monkeypatch):
    history, scanned, scan = long_history("grows"), [], requests._scan
    messages_in({"messages": history})
    monkeypatch.setattr(requests, "_scan", lambda format, data: scanned.append(len(data)) or scan(format, data))
    assert messages_in({"system": "New.", "messages": [*history, {}]}) == [*history, {}]
    assert sum(scanned) < len(json.dumps(history)) / 5


def test_a_known_history_is_split_rightly_wherever_it_is_edited_or_cut():
    history = long_history("edited")
    for place, message in enumerate(history):
        halves = [message | {"text": message["text"][:-5]}, {}]
        for messages in (history, [*history[:place], *halves, *history[place + 1 :]], history[: place + 1]):
            assert messages_in({"messages": messages}) == messages


def test_known_messages_in_another_list_are_not_taken_for_the_history():
    history = long_history("nested")
    messages_in({"messages": history})
    assert messages_in({"metadata": {"messages": history}, "messages": [{}]}) == [{}]


def test_a_known_history_does_not_hide_a_broken_end():
    data = json.dumps({"messages": long_history("broken")}).encode()
    assert split(CHAT, data) and split(CHAT, data[:-1]) is None


def test_a_thread_holds_its_whole_history_only_when_it_is_created():
    def with_thread(thread):
        return split(Format.ANTHROPIC, json.dumps({"thread": thread, "messages": [{}]}).encode())

    assert with_thread({"type": "create"}) and not with_thread({"type": "continue", "previous_message_id": "msg_1"})
