"""The real Agents SDK and its OpenAI models, against a provider that counts and refuses."""

from importlib.util import find_spec

import openai
import pytest

import dreamd
from tests.chat import bulk
from tests.client.provider import Provider, stream
from tests.model_server import failure
from tests.needs import require

require(find_spec("agents"), "needs openai-agents")

from agents import (  # noqa: E402
    Agent,
    ModelRetrySettings,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RetryDecision,
    RunConfig,
    Runner,
    function_tool,
)
from agents.run_config import ModelInputData  # noqa: E402

from dreamd.adapters.openai_agents import DreamdSession  # noqa: E402
from tests.adapters.agents_rig import both_ways  # noqa: E402

pytestmark = pytest.mark.anyio
READ = ("read", {"tokens": 1_500})


class Rig:
    def __init__(self, client, session_id, model):
        self.provider, self.reads = Provider(model, window=20_000), []
        self.llm = openai.AsyncOpenAI(base_url=model.url, api_key="key", max_retries=0)
        self.client, self.session_id = client, session_id

        @function_tool
        def read(tokens: int) -> str:
            self.reads.append(tokens)
            return bulk(tokens)

        self.agent = Agent("main", model=OpenAIResponsesModel("m", self.llm), tools=[read])

    async def run(self, question, *script, streamed=False, configure=DreamdSession.run_config):
        self.provider.script += script
        session = DreamdSession(self.client, self.session_id)
        options = {"session": session, "run_config": configure(session), "max_turns": 100}
        if not streamed:
            return await Runner.run(self.agent, question, **options)
        result = Runner.run_streamed(self.agent, question, **options)
        async for _ in result.stream_events():
            pass
        return result

    async def resume(self, call, streamed):
        """Runs until the call needs approval, and then on with a new session object."""
        self.agent.tools[0].needs_approval = True
        state = (await self.run("Read.", call, streamed=streamed)).to_state()
        state.approve(*state.get_interruptions())
        return await self.run(state, streamed=streamed)

    async def bills(self):
        return [call.bill async for call in self.client.session(self.session_id).calls() if call.bill]

    async def assert_each_call_is_billed_once(self):
        billed = [(bill.sent.total, bill.is_measured, bill.model) for bill in await self.bills()]
        assert billed == [(count, True, "m") for count in self.provider.counts]

    async def error_of_the_estimate(self):
        """The session holds the last request and a short reply."""
        return abs((await self.client.session(self.session_id).info()).usage.request_tokens - self.provider.counts[-1])


@pytest.fixture
async def rig(sidecar, session_id, model):
    async with dreamd.AsyncClient(sidecar.address) as client:
        rig = Rig(client, session_id, model)
        async with rig.llm:
            yield rig


@both_ways
@pytest.mark.parametrize("script", [[], [READ, READ]], ids=["one call", "three calls"])
async def test_the_filter_alone_reports_usage(rig, streamed, script):
    await rig.run(
        bulk(900), *script, streamed=streamed, configure=lambda s: RunConfig(call_model_input_filter=s.filter)
    )
    assert await rig.error_of_the_estimate() < 50
    await rig.assert_each_call_is_billed_once()


@both_ways
async def test_a_bill_has_the_runs_model_and_its_cache_reads(rig, streamed):
    config = RunConfig(model=OpenAIResponsesModel("other", rig.llm))
    await rig.run("Hello.", streamed=streamed, configure=lambda session: session.run_config(config))
    assert [(bill.model, bill.sent.cache_read) for bill in await rig.bills()] == [("other", 1_000)]


@both_ways
async def test_without_the_filter_each_call_is_billed_by_an_estimate(rig, streamed):
    await rig.run("Read.", READ, READ, streamed=streamed, configure=lambda _: None)
    assert [bill.is_measured for bill in await rig.bills()] == [False] * 3


@both_ways
async def test_the_usage_of_an_agent_that_runs_as_a_tool_is_not_the_sessions(rig, streamed):
    helper = rig.agent.clone(name="helper").as_tool("helper", "Helps.")
    rig.agent = rig.agent.clone(tools=[helper], tool_use_behavior="stop_on_first_tool")
    await rig.run(bulk(900), ("helper", {"input": "Read."}), READ, READ, READ, "Read.", streamed=streamed)
    del rig.provider.counts[1:]
    assert await rig.error_of_the_estimate() < 100
    await rig.assert_each_call_is_billed_once()


@both_ways
@pytest.mark.parametrize("kind", [OpenAIResponsesModel, OpenAIChatCompletionsModel])
async def test_a_long_session_is_refused_once_and_no_tool_runs_twice(rig, streamed, kind):
    rig.agent.model, rig.agent.model_settings = kind("m", rig.llm), ModelSettings(include_usage=True)
    for _ in range(3):
        assert (await rig.run("Read on.", *[READ] * 12, streamed=streamed)).final_output == "Done."
    assert (len(rig.provider.refusals), len(rig.reads)) == (1, 36)
    await rig.assert_each_call_is_billed_once()


@both_ways
async def test_a_question_that_is_too_long_is_clipped_and_stored_once(rig, streamed):
    rig.provider.refuses_in_the_stream = True
    await rig.run(bulk(14_000), streamed=streamed)
    assert len(rig.provider.refusals) == 1
    assert [entry.message["role"] async for entry in rig.client.session(rig.session_id).log()] == ["user", "assistant"]
    # The task's end clips the question anew, so the forecast is for the next request and not the last.
    forecast = (await rig.client.session(rig.session_id).info()).usage.request_tokens
    await rig.run("Thanks.", streamed=streamed)
    assert forecast == pytest.approx(rig.provider.counts[-1], rel=0.03)
    await rig.assert_each_call_is_billed_once()


@both_ways
async def test_a_resumed_run_reports_usage(rig, streamed):
    await rig.resume(READ, streamed)
    await rig.assert_each_call_is_billed_once()
    assert await rig.error_of_the_estimate() < 50


@both_ways
async def test_a_resumed_run_is_retried(rig, streamed):
    assert (await rig.resume(("read", {"tokens": 14_000}), streamed)).final_output == "Done."
    assert (len(rig.provider.refusals), rig.reads) == (1, [14_000])


@both_ways
async def test_a_second_refusal_ends_the_run(rig, streamed):
    rig.provider.window = 100
    with pytest.raises(openai.BadRequestError):
        await rig.run(bulk(14_000), streamed=streamed)
    assert len(rig.provider.refusals) == 2


async def test_a_call_is_not_repeated_once_output_has_streamed(rig, model):
    events = [event.to_dict() async for event in await rig.llm.responses.create(model="m", input="Hi", stream=True)]
    broken = stream([*events[:2], {"type": "error", **failure(400, "Too long.", "context_length_exceeded").body}])
    with pytest.raises(openai.APIError):
        await rig.run(bulk(9_000), broken, streamed=True)
    assert len(model.requests) == 2


async def test_another_error_ends_the_run_at_once(rig, model):
    with pytest.raises(openai.InternalServerError):
        await rig.run("Hello.", failure(500))
    assert len(model.requests) == 1


@pytest.mark.parametrize("place", ["agent", "run"])
async def test_the_users_retry_settings_keep_their_whole_allowance(rig, place):
    seen = []

    def policy(failure):
        seen.append((failure.attempt, failure.max_retries))
        return RetryDecision(retry=True, delay=0)

    settings = ModelSettings(retry=ModelRetrySettings(max_retries=2, policy=policy))
    config = RunConfig(model_settings=settings if place == "run" else None)
    rig.agent.model_settings = settings if place == "agent" else ModelSettings()
    with pytest.raises(openai.InternalServerError):
        await rig.run(bulk(14_000), *[failure(500)] * 3, configure=lambda session: session.run_config(config))
    assert (len(rig.provider.refusals), seen, rig.provider.script) == (1, [(1, 2), (2, 2)], [])


async def test_the_users_filter_sees_the_context_of_both_attempts(rig, model):
    def reminding(data):
        return ModelInputData([*data.model_data.input, {"role": "user", "content": "Be brief."}], "Changed.")

    await rig.run(bulk(14_000), configure=lambda s: s.run_config(RunConfig(call_model_input_filter=reminding)))
    sent = [(r.body["instructions"], len(r.body["input"]), r.body["input"][-1]["content"]) for r in model.requests]
    assert sent == [("Changed.", 2, "Be brief.")] * 2


async def test_a_refusal_in_an_agent_that_runs_as_a_tool_leaves_the_session_alone(rig):
    rig.agent = rig.agent.clone(tools=[rig.agent.clone(name="helper").as_tool("helper", "Helps.")])
    await rig.run("Go.", ("helper", {"input": "Read."}), ("read", {"tokens": 14_000}))
    assert len(rig.provider.refusals) == 1
    assert (await rig.client.session(rig.session_id).info()).usage.model_window_tokens == 128_000
