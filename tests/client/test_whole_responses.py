"""What the real SDKs return, streamed or not, is stored as its message and reports its usage."""

import asyncio
import json
from functools import partial

import anthropic
import openai
import pytest

import dreamd
from tests.chat import bulk
from tests.client.provider import Provider, stream

QUESTION = {"role": "user", "content": bulk(1_000)}
FORMATS = ["openai_chat", "openai_responses", "anthropic"]


class Sdk:
    def __init__(self, format, url, is_async=False, is_beta=False):
        if format == "anthropic":
            llm = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url, api_key="key")
            api, request = (llm.beta if is_beta else llm).messages, {"messages": [QUESTION], "max_tokens": 99}
        else:
            llm = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url, api_key="key")
            is_chat = format == "openai_chat"
            api, request = (
                (llm.chat.completions, {"messages": [QUESTION]}) if is_chat else (llm.responses, {"input": [QUESTION]})
            )
        self.create, self.stream = partial(api.create, model="m", **request), partial(api.stream, model="m", **request)
        self.getter = {"openai_chat": "get_final_completion", "anthropic": "get_final_message"}.get(
            format, "get_final_response"
        )


def plain(sdk, append):
    return append(sdk.create())


def dumped(sdk, append):
    return append(sdk.create().model_dump())


def http_body(sdk, append):
    return append(sdk.create().to_dict())


def final_object(sdk, append):
    with sdk.stream() as helper:
        return append(getattr(helper, sdk.getter)())


def unread_helper(sdk, append):
    with sdk.stream() as helper:
        return append(helper)


def closed_helper(sdk, append):
    with sdk.stream() as helper:
        list(helper)
    return append(helper)


def helpers_events(sdk, append):
    with sdk.stream() as helper:
        return append(list(helper))


def raw_events(sdk, append):
    return append(list(sdk.create(stream=True)))


@pytest.fixture
def provider(model):
    provider = Provider(model)
    provider.script = [("read", {"path": "a.txt", "limit": None})]
    return provider


def asked(client, format):
    session = client.session("s", format=format)
    session.append(QUESTION)
    return session


def assert_stored_and_reported(context, provider):
    _, reply = context.messages
    call = (reply.get("tool_calls") or reply.get("content") or [reply])[0]
    arguments = call.get("input") or json.loads(call.get("function", call)["arguments"])
    assert arguments == {"path": "a.txt", "limit": None}
    assert not {"usage", "model", "index", "parsed_arguments"} & {*reply, *call, *call.get("function", ())}
    assert 0 < context.usage.request_tokens - provider.counts[-1] < 100


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "held", [plain, dumped, http_body, final_object, unread_helper, closed_helper, helpers_events, raw_events]
)
def test_a_whole_response_stores_its_message_and_reports_its_usage(client, provider, format, held):
    assert_stored_and_reported(held(Sdk(format, provider.url), asked(client, format).append), provider)


@pytest.mark.parametrize("held", [unread_helper, raw_events])
def test_anthropics_beta_streams_are_taken(client, provider, held):
    sdk = Sdk("anthropic", provider.url, is_beta=True)
    assert_stored_and_reported(held(sdk, asked(client, "anthropic").append), provider)


@pytest.mark.parametrize("format", ["openai_responses", "anthropic"])
def test_a_last_event_that_holds_the_response_is_enough(client, provider, format):
    with Sdk(format, provider.url).stream() as helper:
        *_, last = helper
    assert_stored_and_reported(asked(client, format).append(last), provider)


def test_a_last_event_may_be_a_dict(client, provider):
    *_, last = Sdk("openai_responses", provider.url).create(stream=True)
    assert_stored_and_reported(asked(client, "openai_responses").append(last.to_dict()), provider)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"error": {"message": "Slow down."}}, "is a provider's error"),
        ({"type": "error", "error": {"message": "Slow down."}}, "is a provider's error"),
        ({"choices": [{"delta": {"content": "Ye"}}]}, "is a chunk of a stream"),
        ({"object": "response", "output": []}, "open a session with the format openai_responses"),
    ],
)
def test_a_dict_that_holds_no_reply_for_the_session_is_refused_for_what_it_is(client, body, complaint):
    with pytest.raises(dreamd.InvalidInput, match=complaint):
        asked(client, "openai_chat").append(body)


@pytest.mark.parametrize("message", [{"role": "assistant", "content": "Yes."}, {"type": "new_item", "output": []}])
def test_a_dict_that_only_has_keys_of_a_response_is_stored_as_it_is(client, message):
    given = message | {"model": "m", "usage": {"input_tokens": 700}, "choices": [], "error": {"code": 1}, "empty": None}
    assert asked(client, "openai_responses").append(given).messages == [QUESTION, given]


@pytest.mark.parametrize("format", FORMATS)
def test_the_async_client_reads_an_async_helper_to_its_end(sidecar, provider, format):
    async def main():
        async with dreamd.AsyncClient(sidecar.address) as client:
            session = client.session("s", format=format)
            await session.append(QUESTION)
            async with Sdk(format, provider.url, is_async=True).stream() as helper:
                return await session.append(helper)

    assert_stored_and_reported(asyncio.run(main()), provider)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("part", "complaint"),
    [
        (lambda raw: [list(raw)[:2]], "without a finished reply"),
        (list, "only a part of a stream"),
        (lambda raw: [raw], "Stream, which keeps no reply"),
    ],
    ids=["cut short", "unpacked", "the raw stream"],
)
def test_less_than_a_whole_stream_is_refused_with_what_to_pass(client, provider, format, part, complaint):
    session = asked(client, format)
    with Sdk(format, provider.url).create(stream=True) as raw, pytest.raises(dreamd.InvalidInput, match=complaint):
        session.append(*part(raw))
    assert session.info().last_sequence == 1


@pytest.mark.parametrize("format", FORMATS)
def test_a_helper_whose_stream_broke_off_is_refused(client, provider, format):
    sdk = Sdk(format, provider.url)
    provider.script.append(stream([event.to_dict() for event in sdk.create(stream=True)][:2]))
    with pytest.raises(dreamd.InvalidInput, match="without a finished reply"):
        unread_helper(sdk, asked(client, format).append)


def chunk(finish_reason=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    return {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}


@pytest.mark.parametrize("held", [unread_helper, raw_events])
def test_a_reply_that_ran_out_of_tokens_is_stored_whatever_the_servers_habits(client, provider, held):
    filter_results = {"id": "", "object": "", "created": 0, "model": "", "choices": []}
    words = [chunk(role="assistant", content=word) for word in ("Once ", "upon")]
    provider.script = [stream([filter_results, *words, chunk("length")])]
    context = held(Sdk("openai_chat", provider.url), asked(client, "openai_chat").append)
    assert context.messages[-1] == {"role": "assistant", "content": "Once upon"}


def test_events_whose_last_one_lacks_the_output_are_added_up(client, provider):
    sdk = Sdk("openai_responses", provider.url)
    events = [event.to_dict() for event in sdk.create(stream=True)]
    del events[-1]["response"]["output"]
    provider.script.append(stream(events))
    assert_stored_and_reported(raw_events(sdk, asked(client, "openai_responses").append), provider)
