"""Replies as HTTP bodies, as each SDK's objects dump them, and as Go's structs marshal them."""

import json

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, request_messages
from tests.formats.sdk_types import check

CHAT, RESPONSES, ANTHROPIC = Format
CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"path": null}'}}
CITATION = {"type": "char_location", "cited_text": "x", "document_index": 0, "document_title": None}
CITATION |= {"start_char_index": 0, "end_char_index": 1}
BLOCKS = [
    {"type": "thinking", "thinking": "", "signature": "s"},
    {"type": "text", "text": "So.", "citations": [CITATION]},
    {"type": "tool_use", "id": "t", "name": "ls", "input": {"path": None, "parsed": [None], "id": "", "n": 2**70}},
    {"type": "tool_use", "id": "u", "name": "pwd", "input": {}},
]
TEXT = {"type": "output_text", "text": "Hi", "annotations": []}
ITEMS = [
    {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"},
    {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [TEXT]},
    {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}", "async": True},
    {"type": "code_interpreter_call", "id": "i", "container_id": "c", "status": "failed", "code": "1", "outputs": None},
]


def shaped(format, value):
    return [json.loads(text) for text in request_messages(format, json.dumps(value))]


def completion(message):
    return {"id": "x", "object": "chat.completion", "choices": [{"index": 0, "message": message, "logprobs": None}]}


def anthropic_reply(content):
    return {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": content, "stop_sequence": None}


@pytest.mark.parametrize("dumped", [None, {}, {"by_alias": True, "exclude_unset": True}, {"exclude_none": True}])
@pytest.mark.parametrize(
    ("format", "model", "body", "expected"),
    [
        (
            CHAT,
            ChatCompletion,
            completion({"role": "assistant", "content": None, "annotations": [], "tool_calls": [CALL]}),
            [{"role": "assistant", "tool_calls": [CALL]}],
        ),
        (RESPONSES, Response, {"id": "x", "object": "response", "error": None, "output": ITEMS}, ITEMS),
        (ANTHROPIC, Message, anthropic_reply(BLOCKS), [{"role": "assistant", "content": BLOCKS}]),
    ],
)
def test_a_whole_response_becomes_what_the_request_types_take(format, model, body, expected, dumped):
    given = body if dumped is None else model.construct(**body).model_dump(**dumped)
    assert shaped(format, given) == expected
    for message in expected:
        if format is not ANTHROPIC:  # its request type also admits the response's, so it proves nothing
            check(format, message)
        assert shaped(format, message) == [message]


def test_fields_that_no_sdk_knows_pass_through_with_their_nulls_and_zeros():
    call = CALL | {"id": "", "extra_content": {"google": {"thought_signature": "s", "other": None}}}
    message = {"role": "assistant", "content": "", "tool_calls": [call], "reasoning_content": ""}
    assert shaped(CHAT, message | {"refusal": None}) == [message]
    item = {"type": "future_call", "id": "f", "count": 0, "detail": {"parsed": None}}
    assert shaped(RESPONSES, item | {"created_by": "someone"}) == [item]


def test_what_parsing_and_streaming_helpers_add_is_dropped():
    call = CALL | {"index": 0, "function": CALL["function"] | {"parsed_arguments": {"path": None}}}
    message = {"role": "assistant", "parsed": {"a": 1}, "tool_calls": [call]}
    assert shaped(CHAT, message) == [{"role": "assistant", "tool_calls": [CALL]}]
    blocks = [
        BLOCKS[1] | {"parsed_output": 1, "citations": [CITATION | {"file_id": "f"}]},
        BLOCKS[3] | {"__json_buf": ""},
    ]
    assert shaped(ANTHROPIC, {"role": "assistant", "content": blocks})[0]["content"] == [BLOCKS[1], BLOCKS[3]]


def test_audio_goes_back_as_its_id():
    audio = {"id": "a1", "data": "AAAA", "expires_at": 1, "transcript": "Hi"}
    assert shaped(CHAT, {"role": "assistant", "audio": audio}) == [{"role": "assistant", "audio": {"id": "a1"}}]


def test_a_chat_struct_loses_its_zero_values():
    zeros = {"refusal": "", "annotations": None, "function_call": {"arguments": "", "name": ""}}
    zeros["audio"] = {"id": "", "data": "", "expires_at": 0, "transcript": ""}
    message = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    struct = message | zeros | {"tool_calls": [CALL | {"custom": {"input": "", "name": ""}}]}
    assert shaped(CHAT, completion(struct)) == [message]


def test_anthropic_structs_lose_the_fields_of_other_variants():
    union = {"OfWebSearchResultBlockArray": None, "error_code": "", "type": ""}
    zeros = {"citations": None, "text": "", "signature": "", "thinking": "", "data": "", "id": "", "input": None}
    zeros |= {"name": "", "tool_use_id": "", "content": union, "caller": {"type": "", "tool_id": ""}}
    found = [{"type": "web_search_result", "url": "u", "title": "t", "encrypted_content": "e"}]
    search = {"type": "web_search_tool_result", "tool_use_id": "s", "content": found}
    structs = [zeros | block for block in [*BLOCKS, search]]
    structs[1]["citations"] = [CITATION | {"document_title": "", "url": "", "start_page_number": 0}]
    structs[4]["content"] = union | {"OfWebSearchResultBlockArray": found}
    assert shaped(ANTHROPIC, anthropic_reply(structs))[0]["content"] == [*BLOCKS, search]


def test_responses_structs_lose_the_fields_of_other_variants():
    zeros = {
        "id": "",
        "content": None,
        "role": "",
        "status": "",
        "arguments": "",
        "call_id": "",
        "name": "",
        "code": "",
    }
    zeros |= {"action": {"type": "", "x": 0}, "summary": None, "output": {"OfString": ""}, "async": False, "error": ""}
    click = {"type": "computer_call", "id": "k", "call_id": "k", "status": "completed", "pending_safety_checks": []}
    click["action"] = {"type": "click", "button": "left", "x": 0, "y": 7}
    structs = [zeros | item for item in [*ITEMS, click]]
    structs[1]["content"] = [TEXT | {"refusal": "", "logprobs": None}]
    structs[4]["action"] = click["action"] | {"scroll_x": 0, "query": ""}
    assert shaped(RESPONSES, {"error": {"code": "", "message": ""}, "output": structs}) == [*ITEMS, click]


def test_a_message_that_needs_no_change_keeps_its_text():
    text = '{ "role": "assistant", "content": "\\u00e9", "n": 1.50 }'
    assert request_messages(CHAT, text) == [text]


@pytest.mark.parametrize(
    ("format", "value", "cause"),
    [
        (CHAT, {"error": {"message": "Slow down"}}, "is a provider's error"),
        (ANTHROPIC, {"type": "error", "error": {"type": "overloaded_error"}}, "is a provider's error"),
        (CHAT, {"choices": [{"message": {}}] * 2}, "has 2 choices"),
        (CHAT, {"choices": None}, "has 0 choices"),
        (CHAT, {"choices": [{"delta": {"content": "H"}}]}, "is a chunk of a stream"),
        (CHAT, {"role": "assistant", "tool_calls": "ls"}, "needs a list of objects for `tool_calls`"),
        (CHAT, {"output": ITEMS}, "OPENAI_RESPONSES format's `output`"),
        (ANTHROPIC, completion({}), "OPENAI_CHAT format's `choices`"),
        (RESPONSES, {"output": ["x"]}, "needs a list of objects for `output`"),
    ],
)
def test_what_is_no_reply_is_refused_with_the_cause(format, value, cause):
    with pytest.raises(InvalidInput, match=cause):
        shaped(format, value)
