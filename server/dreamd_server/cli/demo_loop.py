"""The demo's agent loop: the one that a real agent has, with a script where the model would be."""

import json
import sqlite3

import dreamd
from dreamd_server.cli import demo_agent
from dreamd_server.cli.settling import settle
from dreamd_server.cli.views.narration import Narration


def run_tasks(session: dreamd.Session, shop: sqlite3.Connection, narration: Narration) -> list[tuple[int, int]]:
    """Returns the history's tokens and the context's, for each model call."""
    calls: list[tuple[int, int]] = []
    for request, script in demo_agent.tasks(shop):
        narration.request(request)
        context = session.append({"role": "user", "content": request})
        answer, context = _work(session, context, script(), shop, calls, narration)
        session.append({"role": "assistant", "content": answer})
        narration.answer(answer, context.usage, settle(session))
    return calls


def _work(
    session: dreamd.Session,
    context: dreamd.Context,
    script: demo_agent.Script,
    shop: sqlite3.Connection,
    calls: list[tuple[int, int]],
    narration: Narration,
) -> tuple[str, dreamd.Context]:
    output = None
    while True:
        calls.append((context.usage.history_tokens, context.usage.context_tokens))
        try:
            call = next(script) if output is None else script.send(output)
        except StopIteration as finished:
            return finished.value, context
        id = f"call_{len(calls)}"
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        session.append({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]})
        if call.name == "recall":
            output = session.recall(call.arguments)
        else:
            output = demo_agent.run_sql(shop, call.arguments["query"])
        context = session.append({"role": "tool", "tool_call_id": id, "content": output})
        narration.tool(
            call.name, call.arguments["query"] if call.name == "sql" else function["arguments"], context.tokens[-1]
        )
