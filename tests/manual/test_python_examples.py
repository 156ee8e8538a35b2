"""Runs the Python client's snippets in the manual, given only the names that a page leaves to its reader."""

import json
from functools import partial

import openai
import pytest
from openai import OpenAI

import dreamd
from tests.chat import bulk, user
from tests.client.provider import Provider
from tests.manual.snippets import snippets
from tests.model_server import completion

(FIRST,) = snippets("python.md", "python")
OPENING, SHORTEN, RECALL, SYNC = snippets("clients.md", "python")


@pytest.fixture
def client(sidecar):
    with dreamd.Client(sidecar.address, token="", tls_ca="") as client:
        yield client


def run(snippet, session_id, **names):
    exec(snippet.replace("chat-42", session_id), names)
    return names


def call(call_id, name, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def test_the_first_snippet_stores_a_question_and_its_answer(sidecar, session_id, model, monkeypatch):
    for name, value in (model.environment | {"DREAMD_ADDRESS": sidecar.address}).items():
        monkeypatch.setenv(name, value)
    model.answer = lambda request: completion("Just orders.")
    run(FIRST, session_id, model="stand-in")
    said = [message["content"] for message in sidecar.prompt(session_id)]
    assert said == ["You run our database.", "List the tables.", "Just orders."]
    assert model.prompts == ["You run our database.\nList the tables."]


def test_the_shorten_snippet_gets_a_reply_after_a_refusal(client, session_id, model):
    provider, session = Provider(model, window=20_000), client.session(session_id)
    readers = {"openai": openai, "llm": OpenAI(base_url=model.url, api_key="key"), "model": "stand-in"}
    names = run(SHORTEN, session_id, **readers, session=session, context=session.append(user(bulk(14_000))))
    assert (names["reply"].choices[0].message.content, len(provider.refusals)) == ("Done.", 1)


def test_opening_a_session_takes_effect_with_its_first_append(client, session_id):
    session = run(OPENING, session_id, client=client, prompt="Be brief.")["session"]
    with pytest.raises(dreamd.NotFound):
        session.info()
    context = session.append({"role": "user", "content": "Hello."})
    assert [block["text"] for block in context.system] == ["Be brief."]
    assert (session.info().labels, context.usage.max_context_tokens) == ({"user": "u7"}, 60_000)


def test_the_recall_snippet_answers_recall_and_leaves_other_tools_to_the_reader(client, session_id, model):
    session = client.session(session_id)
    context = session.append({"role": "user", "content": "The parcel is PK-7731."})
    calls = [call("a", "recall", query="parcel"), call("b", "clock")]
    model.answer = lambda request: completion(None, "tool_calls", tool_calls=calls)
    readers = {"llm": OpenAI(base_url=model.url, api_key="key"), "model": "stand-in", "tools": []}
    names = run(RECALL, session_id, **readers, dreamd=dreamd, session=session, context=context, run=lambda _: "noon")
    recalled, other = names["context"].messages[-2:]
    assert "PK-7731" in recalled["content"]
    assert other == {"role": "tool", "tool_call_id": "b", "content": "noon"}


def test_the_sync_snippet_makes_the_log_equal_to_the_list(client, session_id):
    def to_chat(item):
        return {"role": item[0], "content": item[1]}

    names = {"session": client.session(session_id), "content_hash": repr, "partial": partial, "to_chat": to_chat}
    for answer in ("Three.", "Four."):
        items = [("user", "How many?"), ("assistant", answer)]
        context = run(SYNC, session_id, **names, items=items)["context"]
        assert context.messages == [to_chat(item) for item in items]
