"""Runs the Python snippets of docs/adapters.md, given only the names that the page leaves to its reader."""

import ast
from importlib.util import find_spec

import pytest

import dreamd
from tests.manual.snippets import snippets
from tests.needs import require

LANGCHAIN, AGENTS_SDK = snippets("adapters.md", "python")


@pytest.fixture
def logged(sidecar, session_id, monkeypatch):
    monkeypatch.setenv("DREAMD_ADDRESS", sidecar.address)
    with dreamd.Client() as client:
        yield lambda: [entry.message for entry in client.session(session_id).log()]


def test_the_langchain_snippet_stores_a_question_and_its_answer(session_id, logged):
    require(
        find_spec("langchain") and find_spec("langgraph.checkpoint.sqlite"), "needs langchain and a SQLite checkpointer"
    )
    from tests.adapters.langchain_rig import AIMessage, InMemorySaver, ScriptedModel, create_agent

    names = {"model": ScriptedModel(replies=[AIMessage("Just orders.")]), "tools": [], "checkpointer": InMemorySaver()}
    exec(LANGCHAIN.replace("chat-42", session_id), {"dreamd": dreamd, "create_agent": create_agent, **names})
    assert [message["content"] for message in logged()] == ["List the tables.", "Just orders."]


@pytest.mark.anyio
async def test_the_agents_sdk_snippet_answers_recall(session_id, logged):
    require(find_spec("agents"), "needs openai-agents")
    from tests.adapters.agents_rig import Agent, Runner, ScriptedModel, call, say

    model = ScriptedModel()
    model.extend([[call("recall", sequence=1)], [say("PK-7731.")]])
    names = {"dreamd": dreamd, "Runner": Runner, "agent": Agent("main", model=model), "question": "Where is PK-7731?"}
    await eval(compile(AGENTS_SDK.replace("chat-42", session_id), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    await names["session"]._client.close()
    _, _, recalled, _ = logged()
    assert "Where is PK-7731?" in recalled["output"]
