"""A real LangChain agent around a scripted model. As a program, it resumes a run and prints what the model got."""

import json
import sys
import uuid

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, messages_to_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

import dreamd
from dreamd.adapters.langchain import DreamdMiddleware
from tests.chat import bulk

BUDGET = 3_000


class ScriptedModel(BaseChatModel):
    replies: list = []  # noqa: RUF012 (pydantic copies them)
    inputs: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.inputs.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


def call(name="read", content="", **arguments):
    return AIMessage(content, tool_calls=[{"name": name, "args": arguments, "id": uuid.uuid4().hex}])


def thinking(signature):
    return [{"type": "thinking", "thinking": "Let me see.", "signature": signature}]


@tool(response_format="content_and_artifact")
def read(tokens: int, label: str = ""):
    """Reads."""
    return label + bulk(tokens), {"size": tokens}


@tool(return_direct=True)
def submit(tokens: int):
    """Ends the run."""
    return bulk(tokens)


class Rig:
    def __init__(self, client, thread_id, *, before=(), after=(), tools=(), policy=None, **agent_options):
        self.model = ScriptedModel()
        self.config = {"configurable": {"thread_id": thread_id}}
        middleware = DreamdMiddleware(client, **{"max_context_tokens": BUDGET, "dream_tokens": 0} | (policy or {}))
        self.agent = create_agent(
            self.model,
            [read, submit, *tools],
            middleware=[*before, middleware, *after],
            **{"checkpointer": InMemorySaver()} | agent_options,
        )

    @property
    def inputs(self):
        return self.model.inputs

    def script(self, *replies):
        self.model.replies += [AIMessage(reply) if isinstance(reply, str | list) else reply for reply in replies]

    def run(self, input, *replies):
        self.script(*replies)
        return self.agent.invoke({"messages": input}, self.config)["messages"]


def texts(messages, type=None):
    return [message.text for message in messages if type in (None, message.type)]


def memories(messages):
    return [text for text in texts(messages) if text.startswith("<memory>")]


if __name__ == "__main__":
    address, thread_id, database = sys.argv[1:]
    with dreamd.Client(address) as client, SqliteSaver.from_conn_string(database) as saver:
        rig = Rig(client, thread_id, checkpointer=saver)
        rig.script("Done.")
        rig.agent.invoke(None, rig.config)
        print(json.dumps(messages_to_dict(rig.inputs[0])))
