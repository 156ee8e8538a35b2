"""Answers a question from Python's reference manual, in a plain tool loop that sends its whole history each time."""

import json
import os
import sys
from pydoc_data.topics import topics
from typing import Any

from openai import OpenAI

MOST_CALLS = 100
TOPIC = {"type": "object", "properties": {"topic": {"type": "string", "enum": list(topics)}}, "required": ["topic"]}
LOOKUP: Any = {"type": "function", "function": {"name": "lookup", "description": "Reads a topic.", "parameters": TOPIC}}


def lookup(arguments: str) -> str:
    try:
        return topics[json.loads(arguments)["topic"]]
    except (ValueError, LookupError, TypeError):
        return "There is no such topic."


def answer(question: str) -> str:
    client = OpenAI()
    history: list[Any] = [{"role": "user", "content": question}]
    for _ in range(MOST_CALLS):
        completion = client.chat.completions.create(model=os.environ["AGENT_MODEL"], messages=history, tools=[LOOKUP])
        history.append(reply := completion.choices[0].message)
        if not reply.tool_calls:
            return reply.content or ""
        for call in reply.tool_calls:
            if call.type == "function":
                history.append({"role": "tool", "tool_call_id": call.id, "content": lookup(call.function.arguments)})
    sys.exit(f"no answer after {MOST_CALLS} calls")


if __name__ == "__main__":
    print(answer(sys.argv[1]))
