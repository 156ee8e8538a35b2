"""What one tenant does in the search for crossings: every RPC, the proxy, MCP and the inspector, in a seeded order."""

import json
import random
import re
from functools import partial

import grpc
from google.protobuf.json_format import MessageToDict

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from dreamd_server.inspector.questions import Question
from dreamd_server.inspector.server import ANSWERS
from dreamd_server.inspector.sidecar import Sidecar
from tests.chat import answer, bulk, task, user
from tests.proxy.caller import done
from tests.sidecar import as_message, eventually

METHODS = pb.DESCRIPTOR.services_by_name["MemoryService"].methods_by_name
LABELS = {"customer": "7"}
IDS = ("chat-42", "chat-43")
SPARE = "chat-44"  # is made and deleted at any time
_OPENING = [user(f"Read part {number}.{bulk(9_000)}") for number in range(4)]  # the same for all tenants
_OF_THE_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+)?|\b[0-9a-f]{32}\b|proxy-[0-9a-f]{16}|\b\d{10}(?:\.\d+)?\b"
    r'|"(?:cursor|specDigest)": "[^"]*"'
)


class Script:
    """`seen` gets every answer and refusal, less times and random ids. All that it writes has its `word`."""

    def __init__(self, holder, word, seed):
        self.holder, self.word, self.random = holder, word, random.Random(seed)
        self.seen, self.succeeded = [], set()
        self.other = self  # whose ids and handles it has overheard
        self.proxied_id, self.handle = "proxy-" + "0" * 16, "0" * 32
        self._conversation = [message for asked in _OPENING for message in (asked, answer("Read."))]
        self._keys = []

    def steps(self, rounds):
        """Yields after each."""
        actions = [partial(self.call, name) for name in METHODS]
        actions += [*(partial(self.inspect, name) for name in ANSWERS), self.converse, self.overhear]
        first = [*(partial(self.begin, id) for id in IDS), *[self.converse] * 3]
        for action in first + [each for _ in range(rounds) for each in self.random.sample(actions, len(actions))]:
            action()
            eventually(lambda: not any(each.pending_checkpoints for each in self.holder.call("ListSessions").sessions))
            yield

    def requests(self, id):
        """For each RPC, a function that gives its request's fields."""
        session, pick = {"session_id": id}, self.random.choice
        query = {"query": "check acmeword boltword"}

        def append():
            usage = {"json": json.dumps({"prompt_tokens": self.random.randrange(1_000, 9_000)})}
            cursor = self.holder.append(id, [user(f"Go on, {self.word}.")], return_context=True).context.cursor
            reply = as_message(answer(f"Done, {self.word}."))
            return session | {"messages": [reply], "cursor": cursor, "reported_usage": usage, "request_id": self.name()}

        def sync():
            self._keys = [*self._keys[: pick([1, 9])], self.name()]
            messages = [as_message(user(f"Synced {self.word} {key}.")) for key in self._keys]
            return {"session_id": "synced", "keys": self._keys, "messages": messages, "return_context": True}

        def rewind():
            return session | {"last_sequence": self.holder.append(id, task(self.word)).last_sequence - 2}

        def redact():
            self.holder.append(id, [user(f"The card of {self.word} is 4111-1111.")])
            return pick([session, {"labels": LABELS}]) | {"text": pick(["4111-1111", "Please check more"])}

        def unpin():
            return session | {"name": self.holder.call("AddNote", id, text=f"{self.word} {self.name()}").note.name}

        def delete_several():
            self.holder.append(SPARE, [user(self.word)], labels={"spare": "yes"})
            return pick([{"session_ids": [SPARE]}, {"labels": {"spare": "yes"}}])

        def copy():
            lines = self.exported(id)
            lines[0] = json.dumps(json.loads(lines[0]) | {"session_id": SPARE})
            return self.without_spare({"lines": lines})

        return {
            "AppendMessage": append,
            "StreamAppends": lambda: {"append": append()},
            "GetContext": lambda: session,
            "SyncSession": sync,
            "CompactSession": lambda: session | {"wait": True, "instructions": self.word},
            "RewindSession": rewind,
            "ForkSession": lambda: self.without_spare(session | {"new_session_id": SPARE}),
            "AddNote": lambda: session | {"text": f"Call me {self.word}."},
            "Unpin": unpin,
            "Redact": redact,
            "ListBranches": lambda: session,
            "ListMessages": lambda: session,
            "SearchHistory": lambda: session | query | {"set_aside": True},
            "SearchSessions": lambda: query | {"labels": pick([LABELS, {}])},
            "GetRecallTool": dict,
            "Recall": lambda: session | {"arguments": json.dumps(query), "labels": pick([LABELS, {}])},
            "ListCheckpoints": lambda: session,
            "GetCheckpoint": lambda: session | {"number": 1},
            "ListCalls": lambda: session,
            "GetCall": lambda: session | {"number": 1},
            "ChartCalls": lambda: session,
            "LocateMessages": lambda: session | {"messages": [{"sequence": 1}]},
            "ListSavings": lambda: pick([session, {"labels": LABELS}, {}]),
            "SumSavings": lambda: {"labels": pick([LABELS, {}])},
            "GetSession": lambda: session,
            "UpdateSession": lambda: session | {"labels": {"owner": self.word}, "policy": {"keep_tasks": pick([1, 2])}},
            "ListSessions": lambda: {"labels": pick([LABELS, {}]), "newest_first": pick([True, False])},
            "DeleteSession": lambda: {"session_id": SPARE},
            "DeleteSessions": delete_several,
            "WatchSession": lambda: session,
            "ExportSession": lambda: session,
            "ImportSession": copy,
        }

    def name(self):
        """Equal for two tenants at the same point of their scripts."""
        return f"step-{len(self.seen)}"

    def without_spare(self, fields):
        self.holder.call("DeleteSession", SPARE)
        return fields

    def exported(self, id):
        parts = self.holder.stub.ExportSession(pb.ExportSessionRequest(session_id=id))
        return [line for part in parts for line in part.lines]

    def note(self, name, answered):
        self.seen.append((name, _OF_THE_MOMENT.sub("_", json.dumps(answered, sort_keys=True))))

    def begin(self, id):
        self.holder.append(id, [*task(self.word, 300), *task("more")], labels=LABELS)
        for name in ("AppendMessage", "CompactSession"):
            self.call(name, id)

    def call(self, name, id=None):
        method = METHODS[name]
        try:
            request = getattr(pb, method.input_type.name)(**self.requests(id or self.random.choice(IDS))[name]())
            response = getattr(self.holder.stub, name)(iter([request]) if method.client_streaming else request)
            answered = MessageToDict(next(response) if method.server_streaming else response)
        except grpc.RpcError as refusal:
            self.note(name, [refusal.code().name, refusal.details()])
            return
        if name == "ExportSession":  # the other lines have random parts
            answered = [line.get("json", line["type"]) for line in map(json.loads, answered["lines"])]
        self.succeeded.add(name)
        self.note(name, answered)

    def inspect(self, name):
        asked = Question(self.random.choice(IDS), message=1, checkpoint=1, query="check acmeword boltword")
        if name == "savings":
            asked = Question()
        with dreamd.Client(self.holder.address, token=self.holder.token) as client:
            self.note(name, ANSWERS[name](Sidecar(client, "", {}), asked))

    def converse(self):
        self._conversation.append(user(f"Check {self.word}.{bulk(9_000)}"))
        headers = self.holder.headers | {"x-session-id": "chat-42"}
        did = done(self.holder.proxy.call(Format.OPENAI_CHAT, self._conversation, headers))
        self._conversation.append(answer(f"I checked {self.word}."))
        sent = json.dumps(self.holder.provider.received[-1].messages).replace(" lorem", "")
        self.proxied_id = did["session"]
        # The reply is noted in the background, and may make a checkpoint due.
        eventually(lambda: self.holder.call("ListCalls", self.proxied_id).calls[-1].bill.is_measured)
        self.handle = next(iter(re.findall(r"handle ([0-9a-f]{32})", sent)), self.handle)
        self.note("proxy", [did["outcome"], sent])
        self.note("mcp", self.recalled(self.handle))

    def overhear(self):
        """Takes the id of the other's proxied conversation for a session of its own, and presents its handle."""
        id, handle = self.other.proxied_id, self.other.handle
        if self.other is self:
            id, handle = "proxy-" + "f" * 16, "f" * 32
        self.note("overheard", self.holder.append(id, task(self.word) * 10).last_sequence)
        self.note("overheard", self.recalled(handle))
        self.holder.call("DeleteSession", id)

    def recalled(self, handle):
        headers = self.holder.headers | {"Content-Type": "application/json", "Accept": "application/json"}
        arguments = {"handle": handle, "sequence": 9, "neighbours": 1}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "recall", "arguments": arguments}}
        result = json.loads(self.holder.proxy.send("POST", "/mcp", body, headers).data)["result"]
        return result["content"][0]["text"].replace(" lorem", "")
