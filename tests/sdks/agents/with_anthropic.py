import anthropic
from book import INSTRUCTIONS, MODEL, STREAMS, converse, read_page

client = anthropic.Anthropic()
history = []


def answer(question):
    history.append({"role": "user", "content": question})
    runner = client.beta.messages.tool_runner(
        model=MODEL,
        max_tokens=4096,
        thinking={"type": "enabled", "budget_tokens": 1024},
        system=INSTRUCTIONS,
        tools=[anthropic.beta_tool(read_page)],
        messages=list(history),
        stream=STREAMS,
        thread=False,  # or the provider holds the history, and the proxy sees only what is new
    )
    for turn in runner:
        reply = turn.get_final_message() if STREAMS else turn
        history.append({"role": "assistant", "content": reply.content})
        if results := runner.generate_tool_call_response():
            history.append(results)
    return reply.content[-1].text


converse(answer)
