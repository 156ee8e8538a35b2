"""A real LangChain agent, whose model calls a provider that counts and refuses through the real OpenAI SDK."""

import asyncio
from importlib.util import find_spec
from itertools import count
from typing import Any

import openai
import pytest

import dreamd
from tests.chat import bulk
from tests.client.provider import Provider, stream
from tests.model_server import failure
from tests.needs import require

require(find_spec("langchain"), "needs langchain")

from langchain.agents import create_agent  # noqa: E402
from langchain.agents.middleware import dynamic_prompt, wrap_model_call  # noqa: E402
from langchain_core.exceptions import ContextOverflowError  # noqa: E402
from langchain_core.language_models import BaseChatModel  # noqa: E402
from langchain_core.language_models.chat_models import generate_from_stream  # noqa: E402
from langchain_core.messages import AIMessageChunk, convert_to_openai_messages  # noqa: E402
from langchain_core.outputs import ChatGenerationChunk  # noqa: E402
from langchain_core.tools import tool  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402

from dreamd.adapters.langchain import DreamdMiddleware  # noqa: E402

READ = ("read", {"tokens": 1_500})
WAYS = {
    "invoke": lambda agent, *arguments: agent.invoke(*arguments),
    "ainvoke": lambda agent, *arguments: asyncio.run(agent.ainvoke(*arguments)),
    "stream": lambda agent, *arguments: list(agent.stream(*arguments, stream_mode="messages")),
    "stream_events": lambda agent, *arguments: list(agent.stream_events(*arguments, version="v3")),
}
every_way = pytest.mark.parametrize("way", WAYS)
pytestmark = pytest.mark.filterwarnings("ignore:.*(beta|experimental|stream_events)")


class ChatModel(BaseChatModel):
    llm: Any
    details: dict

    @property
    def _llm_type(self):
        return "chat"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for chunk in self.llm.chat.completions.create(
            model="m", messages=convert_to_openai_messages(messages), stream=True
        ):
            if usage := chunk.usage:
                counts = {"input_tokens": usage.prompt_tokens, "output_tokens": 9, "total_tokens": usage.total_tokens}
                yield ChatGenerationChunk(
                    message=AIMessageChunk(
                        "",
                        usage_metadata=counts | {"input_token_details": self.details},
                        response_metadata={"model_name": chunk.model},
                    )
                )
                continue
            delta = chunk.choices[0].delta
            calls = [
                {"id": call.id, "index": 0, "name": call.function.name, "args": call.function.arguments}
                for call in delta.tool_calls or []
            ]
            yield ChatGenerationChunk(message=AIMessageChunk(delta.content or "", tool_call_chunks=calls))


class Rig:
    def __init__(self, client, thread_id, model):
        self.provider, self.reads = Provider(model, window=20_000), []
        self.llm = openai.OpenAI(base_url=model.url, api_key="key", max_retries=0)
        self.client, self.thread_id, self.saver = client, thread_id, InMemorySaver()
        self.details = {}

    def run(self, question, *script, way="invoke", before=(), after=(), **policy):
        @tool
        def read(tokens: int):
            """Reads."""
            self.reads.append(tokens)
            return bulk(tokens)

        self.provider.script += script
        middleware = [*before, DreamdMiddleware(self.client, **policy), *after]
        agent = create_agent(
            ChatModel(llm=self.llm, details=self.details), [read], middleware=middleware, checkpointer=self.saver
        )
        return WAYS[way](agent, {"messages": question}, {"configurable": {"thread_id": self.thread_id}})

    @property
    def bills(self):
        return [call.bill for call in self.client.session(self.thread_id).calls() if call.bill]

    @property
    def usage(self):
        return self.client.session(self.thread_id).info().usage


@pytest.fixture
def rig(sidecar, session_id, model):
    with dreamd.Client(sidecar.address) as client:
        yield Rig(client, session_id, model)


def failing_after(*deltas):
    chunks = [{"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return stream([*chunks, failure(400, "Too long.", "context_length_exceeded").body])


@every_way
def test_each_calls_usage_is_reported(rig, way):
    rig.run(bulk(900), READ, READ, way=way)
    assert abs(rig.usage.request_tokens - rig.provider.counts[-1]) < 50


@pytest.mark.parametrize(
    ("details", "is_long_lived"),
    [
        ({"cache_read": 700, "cache_creation": 300}, False),
        ({"flex_cache_read": 700, "flex_cache_creation": 300, "flex": 1_000}, False),
        ({"cache_read": 700, "cache_creation": 0, "ephemeral_5m_input_tokens": 300}, False),
        ({"cache_read": 700, "cache_creation": 0, "ephemeral_1h_input_tokens": 300}, True),
        ({"cache_read": 700, "cache_creation": 300, "ephemeral_1h_input_tokens": 300}, True),
    ],
)
def test_cache_figures_reach_the_bill_under_each_of_langchains_names(rig, details, is_long_lived):
    rig.details = details
    rig.run("Hello.")
    (bill,) = rig.bills
    assert (bill.sent, bill.is_long_lived) == (dreamd.InputTokens(rig.provider.counts[0], 700, 300), is_long_lived)


def test_usage_is_reported_while_the_system_prompt_changes_the_budget(rig):
    sizes, estimates = count(100, 100), []

    @wrap_model_call
    def looking(request, handler):
        estimates.append(rig.usage.request_tokens)
        return handler(request)

    growing = dynamic_prompt(lambda request: bulk(next(sizes)))
    rig.run(bulk(900), *[READ] * 4, before=[growing], after=[looking], max_context_tokens=50_000)
    assert estimates[-1] == pytest.approx(rig.provider.counts[-1], rel=0.05)
    assert [bill.sent.total for bill in rig.bills] == rig.provider.counts


@every_way
def test_a_long_session_is_refused_once_and_no_tool_runs_twice(rig, way):
    for _ in range(3):
        rig.run("Read on.", *[READ] * 12, way=way)
    assert (len(rig.provider.refusals), len(rig.reads)) == (1, 36)
    assert [(bill.sent.total, bill.model) for bill in rig.bills] == [(count, "m") for count in rig.provider.counts]


@every_way
def test_a_second_refusal_ends_the_run(rig, way):
    rig.provider.window = 100
    with pytest.raises(openai.BadRequestError):
        rig.run(bulk(14_000), way=way)
    assert len(rig.provider.refusals) == 2


@every_way
def test_another_error_ends_the_run_at_once(rig, model, way):
    with pytest.raises(openai.InternalServerError):
        rig.run("Hello.", failure(500), way=way)
    assert len(model.requests) == 1


@pytest.mark.parametrize("way", ["stream", "stream_events"])
def test_a_refusal_after_output_is_handed_back_but_not_retried(rig, model, way):
    with pytest.raises(openai.APIError):
        rig.run(bulk(9_000), failing_after({"content": "Well"}), way=way)
    assert len(model.requests) == 1
    assert rig.usage.context_tokens < 9_000


def test_a_refusal_after_an_empty_chunk_is_retried(rig, model):
    rig.run(bulk(9_000), failing_after({"role": "assistant"}), way="stream")
    assert len(model.requests) == 2


def test_langchains_own_overflow_error_counts_in_any_wording(rig):
    @wrap_model_call
    def refusing(request, handler):
        if len(request.messages[0].text) > 50_000:
            raise ContextOverflowError("Zu lang.")
        return handler(request)

    assert rig.run(bulk(9_000), after=[refusing])["messages"][-1].text == "Done."


def test_the_providers_error_stands_when_the_sidecar_is_away(dead_address, session_id, model):
    with dreamd.Client(dead_address, retry_seconds=0) as client, pytest.raises(openai.BadRequestError):
        Rig(client, session_id, model).run(bulk(14_000))
    assert len(model.requests) == 1
