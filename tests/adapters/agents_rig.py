"""The real Agents SDK around a scripted model. As a program, it resumes a saved run and prints what the model got."""

import asyncio
import json
import sys
import uuid

import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseReasoningItem

import dreamd
from dreamd.adapters.openai_agents import DreamdSession
from tests.chat import bulk

BUDGET = 3_000


def call(name="read", **arguments):
    return function_call(name, arguments, call_id=uuid.uuid4().hex)


def say(text):
    return assistant_message(text, item_id=uuid.uuid4().hex)


def think():
    return ResponseReasoningItem(id=uuid.uuid4().hex, type="reasoning", summary=[], encrypted_content="opaque")


@function_tool
async def read(tokens: int, label: str = "") -> str:
    return label + bulk(tokens)


@function_tool(needs_approval=True)
async def deploy() -> str:
    return "deployed"


class Rig:
    def __init__(self, client, session_id, **policy):
        self.session = DreamdSession(client, session_id, **{"max_context_tokens": BUDGET, "dream_tokens": 0} | policy)
        self.model = ScriptedModel()
        self.agent = Agent("main", model=self.model, tools=[read, deploy, self.session.recall_tool])

    @property
    def inputs(self):
        return [call.input for call in self.model.calls]

    @property
    def last_input(self):
        return self.model.last_call.input

    def options(self, **config):
        config = self.session.run_config(RunConfig(tracing_disabled=True, **config))
        return {"session": self.session, "run_config": config, "max_turns": 100}

    async def run(self, input, *steps, streamed=False, **config):
        self.model.extend(steps)
        if not streamed:
            return await Runner.run(self.agent, input, **self.options(**config))
        result = Runner.run_streamed(self.agent, input, **self.options(**config))
        async for _ in result.stream_events():
            pass
        return result

    async def approve(self, saved_run, *steps, streamed=False):
        state = await RunState.from_string(self.agent, saved_run)
        for interruption in state.get_interruptions():
            state.approve(interruption)
        return await self.run(state, *steps, streamed=streamed)


async def main(address, session_id):
    async with dreamd.AsyncClient(address) as client:
        rig = Rig(client, session_id)
        await rig.approve(sys.stdin.read(), *([call(tokens=900)] for _ in range(5)), [say("Shipped.")])
        print(json.dumps(rig.inputs))


both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["run", "run_streamed"])


def bulk_in(items):
    return json.dumps(items).count(" lorem")


def memories(items):
    return [item["content"] for item in items if str(item.get("content")).startswith("<memory>")]


def questions(items):
    return [item["content"] for item in items if item.get("role") == "user" and not memories([item])]


def outputs(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def assert_valid(items):
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    assert sorted(calls) == sorted(item["call_id"] for item in items if item.get("type") == "function_call_output")
    assert len(memories(items)) <= 1
    assert bulk_in(items) <= BUDGET


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
