"""Sessions to time: generated ones, or recorded ones as Chat messages. A step is a reply and what answers it."""

import json
import random
from functools import cache
from itertools import accumulate, cycle
from pathlib import Path

from dreamd_server import formats, tokens, transcripts
from dreamd_server.formats import Role
from tests import chat


@cache
def _vocabulary():
    """Words from Python's own documentation of its keywords, by frequency: real English, and on every machine."""
    from collections import Counter
    from pydoc_data.topics import topics

    counts = Counter(word for text in topics.values() for word in text.split() if word.isalpha())
    return list(counts), list(accumulate(counts.values()))


class _Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.words, self.weights = _vocabulary()
        self.names = [self.new_name() for _ in range(300)]

    def new_name(self):
        first, second = self.rng.choices(self.words, k=2)
        return self.rng.choice([f"{first}_{second}", f"{first}{second.title()}", f"src/{first}/{second}.py"])

    def prose(self, words):
        return " ".join(self.rng.choices(self.words, cum_weights=self.weights, k=words)).capitalize() + "."

    def name(self):
        if self.rng.random() < 0.03:
            self.names.append(self.new_name())
        return self.rng.choice(self.names[-300:])

    def output(self):
        lines = min(int(self.rng.lognormvariate(2.3, 1.3)) + 1, 400)
        return "\n".join(f"{n:4} {self.name()}({self.name()})  # {self.prose(7)}" for n in range(lines))

    def round(self):
        call_id = f"call_{self.rng.getrandbits(64):x}"
        reply = chat.calls(call_id, arguments=json.dumps({"path": self.name(), "why": self.prose(15)}))
        return [reply | {"content": self.prose(20)}, chat.result(call_id, self.output())]


def size(messages):
    return sum(tokens.by_name(tokens.EXACT).count(json.dumps(message)) for message in messages)


def generated(total_tokens, seed=0):
    """A coding agent's day: tasks of a few to dozens of rounds, with outputs of very uneven size."""
    writer = _Writer(seed)
    steps = [[chat.user(writer.prose(25))]]
    while total_tokens > 0:
        task = [writer.round() for _ in range(int(writer.rng.expovariate(1 / 8)))]
        task.append([chat.answer(writer.prose(120)), chat.user(writer.prose(25))])
        total_tokens -= sum(map(size, task))
        steps += task
    return steps


def _as_chat(transcript):
    messages = []
    for recorded in transcript.messages:
        reading = formats.read(transcript.format, formats.dump(recorded.message))
        messages += [chat.result(result.call_id, result.text) for result in reading.results]
        if reading.role is Role.ASSISTANT and (reading.text or reading.calls):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append(chat.answer(""))
            messages[-1]["content"] += reading.text
            for call in reading.calls:
                messages[-1].setdefault("tool_calls", []).extend(
                    chat.calls(call.id, arguments=call.arguments)["tool_calls"]
                )
        elif reading.text:
            messages.append(chat.user(reading.text))
    return messages


def recorded(folder, total_tokens):
    """The folder's transcripts one after another, again and again if need be."""
    steps = [[]]
    for path in cycle(sorted(Path(folder).rglob("*.json*"))):
        for message in _as_chat(transcripts.load(path)):
            if message["role"] == "assistant" and steps[-1]:
                if (total_tokens := total_tokens - size(steps[-1])) <= 0:
                    return steps
                steps.append([])
            steps[-1].append(message)
    raise SystemExit(f"{folder} holds no .json or .jsonl file")
