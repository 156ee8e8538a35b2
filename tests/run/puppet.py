"""The command of these tests. It evaluates each line of its input, and prints the value as a line of JSON."""

import json
import os
import signal
import sys
import urllib.request

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
messages, signals = [], []


def post(url, body, key="dummy"):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {key}"})
    with _direct.open(request, timeout=100) as reply:
        return reply.read().decode(), reply.headers.get("x-dreamd", "")


def chat(text="Hello.", key="dummy"):
    """One more turn of a conversation. Returns what dreamd says that it did: nothing, if the call passed it by."""
    messages.append({"role": "user", "content": text})
    body = {"model": "m", "stream": True, "messages": messages}
    stream, done = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
    messages.append(json.loads(stream.partition("\n")[0].removeprefix("data: "))["choices"][0]["delta"])
    return done


def long_chat():
    return chat(f"Report {len(messages)}. " + "The crate reached the north dock before noon.\n" * 1_000)


def note_signals(*numbers):
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    signals.extend(numbers)


def next_signal():
    return signal.sigwait(signals)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    for line in sys.stdin:
        try:
            value = eval(line)
        except OSError as error:
            value = type(error).__name__
        print(json.dumps(value, default=list), flush=True)
