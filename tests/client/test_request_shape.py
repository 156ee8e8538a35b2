"""SDK objects, built as each SDK builds them from a provider's answer."""

import json
from datetime import date

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletionMessage, ParsedChatCompletionMessage
from openai.types.responses import (
    Response,
    ResponseCodeInterpreterToolCall,
    ResponseFunctionToolCall,
    ResponseReasoningItem,
)
from openai.types.responses.response_compaction_item import ResponseCompactionItem

import dreamd
from dreamd._messages import encode
from dreamd_server.formats import Format, request_messages

CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"path": null}'}}


def sent(message):
    (wire,) = encode([message])
    (text,) = request_messages(Format.OPENAI_CHAT, wire.json) if wire.is_response else [wire.json]
    return json.loads(text)


def test_chat_reply_loses_nulls_empty_calls_and_annotations():
    reply = ChatCompletionMessage.construct(role="assistant", content="Hi", refusal=None, annotations=[], tool_calls=[])
    assert sent(reply) == {"role": "assistant", "content": "Hi"}


def test_chat_reply_keeps_fields_that_the_sdk_does_not_know():
    call = CALL | {"extra_content": {"google": {"thought_signature": "s", "other": None}}}
    reply = ChatCompletionMessage.construct(role="assistant", content=None, tool_calls=[call], reasoning_content="hm")
    assert sent(reply) == {"role": "assistant", "tool_calls": [call], "reasoning_content": "hm"}


def test_parsed_and_streamed_reply_loses_what_the_sdk_added():
    call = CALL | {"index": 0, "function": CALL["function"] | {"parsed_arguments": {"path": None}}}
    reply = ParsedChatCompletionMessage[object].construct(
        role="assistant", parsed={"a": date(2020, 1, 1)}, tool_calls=[call]
    )
    assert sent(reply) == {"role": "assistant", "tool_calls": [CALL]}


def test_audio_goes_back_as_its_id():
    audio = {"id": "a1", "data": "AAAA", "expires_at": 1, "transcript": "Hi"}
    assert sent(ChatCompletionMessage.construct(role="assistant", audio=audio))["audio"] == {"id": "a1"}


def test_responses_items_use_wire_names_and_lose_output_only_fields():
    call = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}", "async": True}
    reasoning = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"}
    compaction = {"type": "compaction", "id": "k", "encrypted_content": "x"}
    assert sent(ResponseFunctionToolCall.construct(**call)) == call
    assert sent(ResponseReasoningItem.construct(**reasoning, status=None)) == reasoning
    assert sent(ResponseCompactionItem.construct(**compaction, created_by="someone")) == compaction


def test_null_that_a_request_requires_stays():
    item = {"type": "code_interpreter_call", "id": "i", "container_id": "c", "status": "completed", "code": "1"}
    assert sent(ResponseCodeInterpreterToolCall.construct(**item)) == item | {"outputs": None}


def test_anthropic_reply_becomes_role_and_content_and_nulls_in_tool_input_survive():
    citation = {"type": "char_location", "cited_text": "x", "document_index": 0, "document_title": None}
    content = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "t", "name": "ls", "input": {"path": None, "parsed": [None], "n": 2**70}},
    ]
    cited = {"type": "text", "text": "So.", "citations": [citation | {"file_id": "f"}]}
    reply = Message.construct(id="m", type="message", role="assistant", model="m", content=[*content, cited], usage={})
    expected = {"role": "assistant", "content": [*content, cited | {"citations": [citation]}]}
    assert sent(reply) == expected
    assert sent({"role": "assistant", "content": reply.content}) == expected


def test_a_whole_response_is_stored_as_its_messages(client):
    call = {"type": "function_call", "call_id": "c", "name": "ls", "arguments": "{}"}
    output = [{"type": "reasoning", "id": "r", "summary": []}, call]
    session = client.session("s", format="openai_responses")
    session.append({"role": "user", "content": "Hi"}, Response.construct(id="x", output=output))
    assert [entry.message for entry in session.log(2)] == output


def test_plain_dict_goes_as_it_is():
    message = {"content": None, "role": "assistant", "tool_calls": [], "annotations": [], "parsed": None}
    assert list(sent(message).items()) == list(message.items())


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ([{}], r"is a list; pass several as append\(\*messages\)"),
        ("Hi", "is a str"),
        ({"content": b""}, "holds a bytes"),
        ({"n": float("nan")}, "cannot be written as JSON"),
    ],
)
def test_what_is_no_message_is_refused_by_number(message, cause):
    with pytest.raises(dreamd.InvalidInput, match=f"message 2 .*{cause}"):
        encode([{}, message])
