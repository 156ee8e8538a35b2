"""Messages for the client's and the commands' tests."""


def user(text):
    return {"role": "user", "content": text}


def answer(text="Done."):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def tool_round(output, name="read", arguments="{}"):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "c", "content": output}]


def task(number, lines=100):
    """Four messages, of about ten tokens a line."""
    output = "\n".join(f"line {line} of the report is in good order" for line in range(lines))
    return [user(f"Check report {number}."), *tool_round(f"{output}\nserial zq{number}x"), answer()]


def tasks(count, lines=100):
    return [message for number in range(count) for message in task(number, lines)]
