"""Agents that call a strict provider through the proxy's rules, in one thread and without HTTP."""

import asyncio
import json
import random
import re
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from dreamd_server.formats import Format
from dreamd_server.formats.wire.values import Body, Reply
from dreamd_server.proxy.calls import AgentCall
from dreamd_server.proxy.conversations import ProxiedConversations
from dreamd_server.store import records
from tests.agents import rules
from tests.chat import bulk
from tests.core.rig import Rig

APIS = {Format.OPENAI_CHAT: "chat", Format.OPENAI_RESPONSES: "responses", Format.ANTHROPIC: "anthropic"}
MARK = {"type": "ephemeral"}
_random = random.Random(0)


def random_id(prefix):
    return f"{prefix}_{_random.getrandbits(96):024x}"


class Inline(Executor):
    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


@dataclass
class Result:
    outcome: str
    session_id: str
    bodies: list  # each that the provider got
    error: dict | None
    reply: list

    @property
    def messages(self):
        return self.bodies[-1].get("messages") or self.bodies[-1]["input"]

    @property
    def text(self):
        return json.dumps(self.messages)

    @property
    def handles(self):
        return re.findall(r"handle ([0-9a-f]{32})", self.text)


class World(Rig):
    def __init__(self, database):
        self.window, self.refuse = 10**9, lambda body: None
        super().__init__(database)

    def start(self, database):
        """Also a restart: nothing stays in RAM."""
        super().start(database)
        self.proxy = ProxiedConversations(self.sessions, Inline())

    def tokens(self, body):
        text = json.dumps(body)
        return 2_000 + text.count(" lorem") * 3 // 2 + len(text.replace(" lorem", "")) // 4

    def records(self, tenant="default"):
        return records.page(self.database, tenant, "", {}, 1_000)

    def recall(self, handle, tenant="default", **arguments):
        return self.proxy.recall(tenant, handle, json.dumps(arguments))

    def call(self, format, messages, reply, headers=None, tenant="default", only_counts=False, **fields):
        """`reply` makes the reply's messages from the request that the provider took."""
        key, fields = "input" if format is Format.OPENAI_RESPONSES else "messages", {"model": "m"} | fields
        before = f'{json.dumps(fields)[:-1]}, "{key}": ['.encode()
        pieces = [json.dumps(message).encode() for message in messages]
        tools = json.dumps(fields.get("tools", [])).encode()
        body = Body(format, before, pieces, b"]}", fields["model"], fields.get("max_tokens", 0), tools)
        exchange = self.proxy.exchange(AgentCall(tenant, body, "upstream", headers or {}, only_counts=only_counts))
        return asyncio.run(self._forward(exchange, body, reply))

    async def _forward(self, exchange, body, reply):
        attempt, bodies, errors = await exchange.first(), [], []
        first = attempt
        while attempt:
            bodies.append(sent := json.loads(b"".join(attempt.body or body.with_messages(body.messages))))
            tokens = self.tokens(sent)
            if not (error := self.refuse(sent) or rules.refusal(APIS[body.format], sent, tokens, self.window)):
                messages = reply(sent)
                exchange.accepted(Reply(messages, {"input_tokens": tokens}, is_whole=True))
                return Result(attempt.outcome, attempt.session_id, bodies, None, messages)
            errors.append(error)
            attempt = await exchange.after_refusal(400, json.dumps(error).encode())
        return Result(first.outcome, first.session_id, bodies, errors[0], [])


class Agent:
    """Holds its whole history and sends all of it each time, with a cache marker on the last message for Anthropic."""

    def __init__(self, world, format=Format.OPENAI_CHAT, header="", history=(), **fields):
        self.world, self.format, self.fields = world, format, fields
        self.headers = {"x-session-id": header} if header else {}
        self.history = json.loads(json.dumps(list(history)))
        self.system = "You are careful."
        self.results = []

    def ask(self, *more, tool=None, text="Done.", **options):
        """One model call, whose reply is not added to the history."""
        messages, fields = [*self.history, *more], self.fields | options
        if self.format is Format.ANTHROPIC:
            content = messages[-1]["content"]
            *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            messages[-1] = messages[-1] | {"content": [*blocks, last | {"cache_control": MARK}]}
            fields = {"system": self.system} | fields
        else:
            messages.insert(0, {"role": "system", "content": self.system})
        reply = lambda sent: self._reply(sent, tool, text)  # noqa: E731
        self.results.append(self.world.call(self.format, messages, reply, self.headers, **fields))
        return self.results[-1]

    def step(self, output=None, text="Done.", settles=True):
        """A call that must succeed. With an output, the model uses a tool that gives it."""
        id = None if output is None else random_id("call")
        result = self.ask(tool=id, text=text)
        assert not result.error, result.error
        self.history += [*result.reply, *([self.output(id, output)] if id else [])]
        if settles:
            self.world.settle()
        return result

    def say(self, text):
        self.history.append({"role": "user", "content": text})

    def task(self, label, rounds=5, tokens=2_000):
        """Returns the result of its first call."""
        self.say(f"Please check {label}.")
        results = [self.step(f"{label}_output_{number}{bulk(tokens)}") for number in range(rounds)]
        return [*results, self.step(text=f"I checked {label}.")][0]

    def tasks(self, count, label="part"):
        for number in range(count):
            self.task(f"{label}{number}.py")
        return self

    def output(self, id, text):
        if self.format is Format.ANTHROPIC:
            return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}
        if self.format is Format.OPENAI_RESPONSES:
            return {"type": "function_call_output", "call_id": id, "output": text}
        return {"role": "tool", "tool_call_id": id, "content": text}

    def _reply(self, sent, id, text):
        if self.format is Format.ANTHROPIC:
            thinking = {"type": "thinking", "thinking": "Hm.", "signature": rules.signature(sent, random_id("s"))}
            said = {"type": "tool_use", "id": id, "name": "read", "input": {}} if id else {"type": "text", "text": text}
            return [{"role": "assistant", "content": [thinking, said]}]
        if self.format is Format.OPENAI_RESPONSES:
            sealed = rules.sealed(random_id("s"))
            reasoning = {"type": "reasoning", "id": random_id("rs"), "summary": [], "encrypted_content": sealed}
            call = {"type": "function_call", "call_id": id, "name": "read", "arguments": "{}"}
            return [reasoning, call if id else {"role": "assistant", "content": text}]
        calls = [{"id": id, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
        return [
            {"role": "assistant", "content": None, "tool_calls": calls}
            if id
            else {"role": "assistant", "content": text}
        ]
