"""Short ways to write a conversation, and to turn it into a memory without a server."""

import json
from itertools import count

from dreamd_server.core.incoming import incoming
from dreamd_server.core.log import Log, LogState
from dreamd_server.core.memory_text import memory_text
from dreamd_server.formats import DIALECTS, Format
from dreamd_server.memory import building
from dreamd_server.memory.protocol import Source
from dreamd_server.tokens import EXACT, by_name

_CALL_NUMBERS = count()


def inline(function, /, *args, **kwargs):
    return function(*args, **kwargs)


def tool(name, output, /, **arguments):
    """A call and its result."""
    id = f"call_{next(_CALL_NUMBERS)}"
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": output if isinstance(output, str) else json.dumps(output)},
    ]


def filler(tokens):
    """Text that has no identifiers and is no loop."""
    words = ["the", "river", "rose", "and", "fell", "while", "boats", "waited", "near", "stone", "steps"]
    return " ".join(words[(number * number + number // 7) % len(words)] for number in range(tokens))


class History:
    def __init__(self, summarizer=None, format=Format.OPENAI_CHAT):
        self.tokenizer = by_name(EXACT)
        self.summarizer = summarizer
        self.format = format
        self.log = Log(LogState(), DIALECTS[format], archive=None)
        self.built = None
        self.memories = {}  # by checkpoint

    def source(self, messages, limit=6_000, **fields):
        first = self.log.last_sequence + 1
        lead_in = self.log.entries(self.log.end.round, first - 1) if first > 1 else []
        for message in messages:
            self.log.add(incoming(self.format, json.dumps(message), self.tokenizer.count), b"", False)
        last = self.log.last_sequence
        return Source(self.format, first, last, self.log.entries(first, last), lead_in, limit, **fields)

    def compact(self, messages, limit=6_000, **fields):
        """The text of the memory after one more segment."""
        number = len(self.memories) + 1
        source = self.source(messages, limit, number=number, **fields)
        previous, draft = self.built and self.built.merge_state, self.summarizer and self.summarizer.draft(source)
        self.built = building.build(previous, source, draft, self.summarizer, self.tokenizer, inline)
        self.memories[number] = self.built.memory
        return self.text(limit)

    def text(self, limit):
        return memory_text(self.built.memory, limit, self.tokenizer.count)[0]

    def carried(self):
        """The texts that go with the memory, in the order of their claim to the room."""
        return [
            stored.text
            for item in self.built.memory.carried
            if item.stored_in
            for stored in self.memories[item.stored_in].carried
            if stored.source == item.source
        ]


def memory_of(messages, limit=6_000):
    return History().compact(messages, limit)


def part_of(tag, *messages):
    """One section of the memory of a request and these messages, which are numbered from 2."""
    return section(memory_of([{"role": "user", "content": "Go."}, *messages]), tag)


def section(memory, tag):
    return memory.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0]
