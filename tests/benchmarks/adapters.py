"""Times a step through each Python adapter, beside the bare client: python -m tests.benchmarks.adapters

A step stores a call with its result and makes the model's next input. The real framework runs around a scripted model,
and only the time inside the adapter counts. A new session and a long one take their steps in turn, so the machine's
drift falls on both alike. A first step is that of a run on a new adapter, as on another pod.
"""

import asyncio
import os
import time
import uuid
from statistics import median

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")

from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import convert_to_messages

import dreamd
from tests import chat, vocabulary
from tests.adapters import agents_rig, langchain_rig
from tests.benchmarks.timing import running

SESSION_TOKENS = (2_000, 200_000)
RUNS, STEPS = 10, 10
OUTPUT_TOKENS = 20
POLICY = {"max_context_tokens": 128_000, "dream_tokens": 8_000}


def history(tokens):
    """Tasks of 2,000 tokens, in 18 messages."""
    for task in range(tokens // 2_000):
        yield chat.user(f"Please check host-{task}.")
        for id in (uuid.uuid4().hex for _ in range(8)):
            yield from (chat.calls(id), chat.result(id, chat.bulk(240)))
        yield chat.answer(f"I checked host-{task}.")


def as_item(message):
    match message:
        case {"tool_calls": [call]}:
            return {"type": "function_call", "call_id": call["id"], **call["function"]}
        case {"tool_call_id": id, "content": output}:
            return {"type": "function_call_output", "call_id": id, "output": output}
    return message


def bare_client(sidecar, session_id, tokens):
    """This and the other adapters give the seconds of each step, and do nothing between two."""
    with dreamd.Client(sidecar.address) as client:
        client.session(session_id, **POLICY).append(*history(tokens))
        for _ in range(RUNS):
            sidecar.settle(session_id)
            session = client.session(session_id, **POLICY)
            for messages in [[chat.user("Go on.")]] + [chat.tool_round(OUTPUT_TOKENS)] * STEPS:
                started = time.perf_counter()
                assert session.append(*messages).messages
                yield time.perf_counter() - started
            session.append(chat.answer("Done."))


def langchain(sidecar, session_id, tokens):
    marks = []

    def marking(name):
        return wrap_model_call(
            lambda request, handler: marks.append(time.perf_counter()) or handler(request), name=name
        )

    with dreamd.Client(sidecar.address) as client:
        around = {"before": [marking("before")], "after": [marking("after")], "policy": POLICY, "checkpointer": None}
        messages = convert_to_messages(history(tokens))
        messages = langchain_rig.Rig(client, session_id, **around).run([*messages, "Go on."], "Done.")
        for _ in range(RUNS):
            sidecar.settle(session_id)
            rig = langchain_rig.Rig(client, session_id, **around)
            rig.script(*(langchain_rig.call(tokens=OUTPUT_TOKENS) for _ in range(STEPS)), "Done.")
            for state in rig.agent.stream({"messages": [*messages, "Go on."]}, rig.config, stream_mode="values"):
                if (messages := state["messages"])[-1].type == "ai" and marks:
                    yield marks[-1] - marks[-2]
                    marks.clear()


def openai_agents(sidecar, session_id, tokens):
    seconds, steps = [], asyncio.Queue()

    def timed(session, name):
        method = getattr(session, name)

        async def call(*arguments, wrapper=None):
            started = time.perf_counter()
            result = await (method(*arguments) if name == "_filter" else method(*arguments, wrapper=wrapper))
            seconds.append(time.perf_counter() - started)
            if name == "_filter":
                steps.put_nowait(sum(seconds))
                seconds.clear()
                await steps.join()
            return result

        setattr(session, name, call)

    with asyncio.Runner() as loop:
        client = dreamd.AsyncClient(sidecar.address)
        loop.run(client.session(session_id, format="openai_responses").append(*map(as_item, history(tokens))))
        for _ in range(RUNS):
            sidecar.settle(session_id)
            seconds.clear()
            rig = agents_rig.Rig(client, session_id, **POLICY)
            for name in ("get_items", "add_items", "_filter"):
                timed(rig.session, name)
            calls = [[agents_rig.call(tokens=OUTPUT_TOKENS)] for _ in range(STEPS)]
            run = loop.get_loop().create_task(rig.run("Go on.", *calls, [agents_rig.say("Done.")]))
            for _ in range(STEPS + 1):
                yield loop.run(steps.get())
                steps.task_done()
            loop.get_loop().run_until_complete(run)
        loop.run(client.close())


def main():
    vocabulary.provide()
    print("| Median milliseconds | New session | 200,000 tokens | Ratio | Its first step |\n|---|---|---|---|---|")
    with running() as sidecar:
        for adapter in (bare_client, langchain, openai_agents):
            rows = list(zip(*(adapter(sidecar, uuid.uuid4().hex, tokens) for tokens in SESSION_TOKENS), strict=True))
            first = median(long for _, long in rows[:: STEPS + 1])
            del rows[:: STEPS + 1]
            new, long = map(median, zip(*rows, strict=True))
            figures = f"{new * 1e3:.2f} | {long * 1e3:.2f} | {long / new:.2f}x | {first * 1e3:.1f}"
            print(f"| {adapter.__name__} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
