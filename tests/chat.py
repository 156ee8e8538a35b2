"""Builders of OpenAI Chat messages."""


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def answer(text):
    return {"role": "assistant", "content": text}


def calls(*ids, arguments="{}"):
    function = {"name": "lookup", "arguments": arguments}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": id, "type": "function", "function": function} for id in ids],
    }


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def bulk(tokens):
    """Text of exactly that many tokens."""
    return " lorem" * tokens


def tool_round(tokens, label="x"):
    return [calls("c", arguments=f'{{"item": "{label}"}}'), result("c", bulk(tokens))]


def task(label, tokens=0):
    """A finished task, with rounds of at most 1,000 tokens."""
    rounds = [message for at in range(0, tokens, 1_000) for message in tool_round(min(tokens - at, 1_000), label)]
    return [user(f"Please check {label}."), *rounds, answer(f"I checked {label}.")]
