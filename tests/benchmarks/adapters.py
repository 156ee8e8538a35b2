"""Times a step through each Python adapter, beside the bare client: python -m tests.benchmarks.adapters

A step stores a call with its result and makes the model's next input. The real framework runs around a scripted model,
and only the time inside the adapter counts. A first step is that of a run on a new adapter, as on another pod.
"""

import asyncio
import os
import statistics
import tempfile
import time
import uuid
from pathlib import Path

os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")

from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import convert_to_messages

import dreamd
from tests import chat, vocabulary
from tests.adapters import agents_rig, langchain_rig
from tests.sidecar import Sidecar

SESSION_TOKENS = (2_000, 200_000)
RUNS, STEPS = 5, 10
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
    with dreamd.Client(sidecar.address) as client:
        client.session(session_id, **POLICY).append(*history(tokens))
        for _ in range(RUNS):
            sidecar.settle(session_id)
            session, seconds = client.session(session_id, **POLICY), []
            for messages in [[chat.user("Go on.")]] + [chat.tool_round(OUTPUT_TOKENS)] * STEPS:
                started = time.perf_counter()
                assert session.append(*messages).messages
                seconds.append(time.perf_counter() - started)
            session.append(chat.answer("Done."))
            yield seconds


def langchain(sidecar, session_id, tokens):
    marks = []

    def marking(name):
        return wrap_model_call(
            lambda request, handler: marks.append(time.perf_counter()) or handler(request), name=name
        )

    with dreamd.Client(sidecar.address) as client:
        around = {"before": [marking("before")], "after": [marking("after")]}
        messages = convert_to_messages(history(tokens))
        for run in range(RUNS + 1):  # the first fills the session
            marks.clear()
            rig = langchain_rig.Rig(client, session_id, policy=POLICY, checkpointer=None, **around)
            calls = [langchain_rig.call(tokens=OUTPUT_TOKENS) for _ in range(STEPS if run else 0)]
            messages = rig.run([*messages, "Go on."], *calls, "Done.")
            sidecar.settle(session_id)
            if run:
                yield [after - before for before, after in zip(marks[::2], marks[1::2], strict=True)]


def openai_agents(sidecar, session_id, tokens):
    def timed(session, name, seconds):
        method = getattr(session, name)

        async def call(*arguments, wrapper=None):
            started = time.perf_counter()
            result = await (method(*arguments) if name == "_filter" else method(*arguments, wrapper=wrapper))
            seconds[-1] += time.perf_counter() - started
            if name == "_filter":
                seconds.append(0)
            return result

        setattr(session, name, call)

    async def run(client):
        sidecar.settle(session_id)
        rig, seconds = agents_rig.Rig(client, session_id, **POLICY), [0]
        for name in ("get_items", "add_items", "_filter"):
            timed(rig.session, name, seconds)
        calls = [[agents_rig.call(tokens=OUTPUT_TOKENS)] for _ in range(STEPS)]
        await rig.run("Go on.", *calls, [agents_rig.say("Done.")])
        return seconds[:-1]

    async def runs():
        async with dreamd.AsyncClient(sidecar.address) as client:
            await client.session(session_id, format="openai_responses").append(*map(as_item, history(tokens)))
            return [await run(client) for _ in range(RUNS)]

    return asyncio.run(runs())


def main():
    vocabulary.provide()
    with tempfile.TemporaryDirectory() as folder:
        sidecar = Sidecar(Path(folder)).start()
        try:
            print(f"{'milliseconds':14} {'tokens':>8} {'step: median':>13} {'least':>6} {'first step: median':>19}")
            for measure in (bare_client, langchain, openai_agents):
                for tokens in SESSION_TOKENS:
                    runs = [[1_000 * step for step in run] for run in measure(sidecar, uuid.uuid4().hex, tokens)]
                    steps = [step for run in runs for step in run[1:]]
                    first = statistics.median(run[0] for run in runs)
                    figures = f"{statistics.median(steps):13.2f} {min(steps):6.2f} {first:19.2f}"
                    print(f"{measure.__name__:14} {tokens:8,} {figures}", flush=True)
        finally:
            sidecar.kill()


if __name__ == "__main__":
    main()
