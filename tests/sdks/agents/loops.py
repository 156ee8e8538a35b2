"""Tool loops for libraries with OpenAI's shapes. The history holds the library's own objects, as its manual shows."""

import json

from book import FUNCTION, INSTRUCTIONS, MODEL, read_page


def chat(call_model):
    history = [{"role": "system", "content": INSTRUCTIONS}]
    tools = [{"type": "function", "function": FUNCTION}]

    def answer(question):
        history.append({"role": "user", "content": question})
        while True:
            reply = call_model(model=MODEL, messages=history, tools=tools).choices[0].message
            history.append(reply)
            if not reply.tool_calls:
                return reply.content
            for call in reply.tool_calls:
                page = read_page(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": page})

    return answer


def responses(call_model):
    history = []
    fixed = {"instructions": INSTRUCTIONS, "tools": [{"type": "function", **FUNCTION}], "store": False}

    def answer(question):
        history.append({"role": "user", "content": question})
        while True:
            reply = call_model(model=MODEL, input=history, include=["reasoning.encrypted_content"], **fixed)
            history.extend(reply.output)
            if not (calls := [item for item in reply.output if item.type == "function_call"]):
                return reply.output_text
            for call in calls:
                page = read_page(**json.loads(call.arguments))
                history.append({"type": "function_call_output", "call_id": call.call_id, "output": page})

    return answer
