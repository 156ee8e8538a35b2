"""Reported usage, and a provider's refusals."""

import json

import anthropic
import openai
import pytest
from openai.types import CompletionUsage

import dreamd
from tests.chat import answer, bulk, user
from tests.client.provider import Provider
from tests.model_server import Reply, failure

USAGES = [
    5_000,
    {"prompt_tokens": 5_000},
    {"input_tokens": 1_000, "cache_read_input_tokens": 4_000},
    CompletionUsage(prompt_tokens=5_000, completion_tokens=1, total_tokens=5_001),
]
TOO_LONG = {"error": {"message": "prompt is too long: 31000 tokens > 30000 maximum"}}


def pasted(client):
    session = client.session("s")
    return session, session.append(user(bulk(29_000)))


def refusal_of(model, reply):
    model.answer = lambda request: reply
    with pytest.raises(openai.APIStatusError) as refusal:
        openai.OpenAI(base_url=model.url, api_key="key", max_retries=0).chat.completions.create(model="m", messages=[])
    return refusal.value


def test_the_limits_of_the_model_are_a_part_of_the_policy(client):
    limits = {"model_window_tokens": 50_000, "max_context_images": 3, "max_context_bytes": 5_000_000}
    session = client.session("s", **limits)
    assert session.append(user("Hello.")).usage.model_window_tokens == 50_000
    assert limits.items() <= session.info().policy.items()


@pytest.mark.parametrize("usage", USAGES, ids=["int", "OpenAI's dict", "Anthropic's dict", "object"])
def test_an_append_and_a_sync_report_usage_in_any_shape(client, usage):
    appended, synced, question = client.session("a"), client.session("b"), user(bulk(1_000))
    appended.append(question)
    synced.sync([("q", question)])
    contexts = (
        appended.append(answer("Yes."), reported_usage=usage),
        synced.sync([("q", question), ("a", answer("Yes."))], reported_usage=usage),
    )
    assert all(5_000 < context.usage.request_tokens < 5_030 for context in contexts)


@pytest.mark.parametrize("usage", [-1, True, 1.5, "5000", [5_000], 2**64])
def test_what_is_no_usage_is_refused_and_nothing_is_stored(client, usage):
    with pytest.raises(dreamd.InvalidInput, match="reported_usage is"):
        client.session("s").append(user("Hello."), reported_usage=usage)
    assert list(client.sessions()) == []


@pytest.mark.parametrize(
    "error", [TOO_LONG, json.dumps(TOO_LONG), json.dumps(TOO_LONG).encode(), TOO_LONG["error"]["message"]]
)
def test_a_refusals_body_or_text_gives_a_shorter_context(client, error):
    session, refused = pasted(client)
    usage = session.shorten(error).usage
    assert usage.context_tokens < refused.usage.context_tokens
    assert usage.request_tokens < usage.model_window_tokens == 30_000


@pytest.mark.parametrize("body", ["", "<html><h1>Too big</h1></html>"])
def test_a_413_needs_no_useful_body(client, model, body):
    session, refused = pasted(client)
    assert session.shorten(refusal_of(model, Reply(body, 413))).usage.context_tokens < refused.usage.context_tokens


def test_a_refusal_that_echoes_the_prompt_is_clipped_and_still_understood(connect, wire, model):
    session, _ = pasted(connect(wire.address))
    echo = {"input": [{"content": "\ud83d é" * 100_000}] * 3} | TOO_LONG["error"]
    assert session.shorten(refusal_of(model, Reply({"error": echo}, 400))).usage.model_window_tokens == 30_000
    assert len(wire.calls[-1][1].provider_error.encode()) <= 6_000


def test_an_error_that_is_not_about_length_is_raised_again(client, model):
    session, context = pasted(client)
    for error in (refusal_of(model, failure(400, "Unknown parameter: 'top_z'.")), TimeoutError()):
        with pytest.raises(type(error)) as raised:
            session.shorten(error)
        assert raised.value is error
    with pytest.raises(dreamd.InvalidInput, match="does not say that the request was too long"):
        session.shorten("Unknown parameter: 'top_z'.")
    assert session.context().cursor == context.cursor


@pytest.mark.parametrize("format", ["openai_chat", "openai_responses", "anthropic"])
@pytest.mark.parametrize(
    ("policy", "refusals"), [({}, 1), ({"model_window_tokens": 20_000}, 0)], ids=["unknown", "given"]
)
def test_a_long_session_keeps_within_the_window(sidecar, model, format, policy, refusals):
    provider, options = Provider(model, window=20_000), {"base_url": model.url, "api_key": "key"}
    llm, claude = openai.OpenAI(**options), anthropic.Anthropic(**options)
    ask = {
        "openai_chat": lambda context: llm.chat.completions.create(model="m", messages=context.messages),
        "openai_responses": lambda context: llm.responses.create(model="m", input=context.messages),
        "anthropic": lambda context: claude.messages.create(model="m", max_tokens=99, messages=context.messages),
    }[format]
    with dreamd.Client(sidecar.address) as client:
        session = client.session("s", format=format, dream_tokens=90_000, **policy)
        for _ in range(30):
            context = session.append(user(bulk(1_500)))
            try:
                reply = ask(context)
            except (openai.BadRequestError, anthropic.BadRequestError) as error:
                reply = ask(session.shorten(error))
            session.append(reply)
    assert (len(provider.counts), len(provider.refusals)) == (30, refusals)
