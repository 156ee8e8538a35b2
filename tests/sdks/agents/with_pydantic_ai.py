from book import API, INSTRUCTIONS, MODEL, STREAMS, converse, read_page
from pydantic_ai import Agent

PREFIX, SETTINGS = {
    "chat": ("openai-chat", {}),
    "responses": ("openai-responses", {"openai_store": False}),
    "anthropic": (
        "anthropic",
        {
            "anthropic_thinking": {"type": "enabled", "budget_tokens": 1024},
            "anthropic_cache_messages": True,
            "max_tokens": 4096,
        },
    ),
}[API]
agent = Agent(f"{PREFIX}:{MODEL}", instructions=INSTRUCTIONS, tools=[read_page], model_settings=SETTINGS)
history = []


async def read_events(_, events):
    async for _ in events:
        pass


def answer(question):
    run = agent.run_sync(question, message_history=history, event_stream_handler=read_events if STREAMS else None)
    history[:] = run.all_messages()
    return run.output


converse(answer)
