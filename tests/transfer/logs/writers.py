"""Small logs in each tool's shape."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from dreamd_server.formats import DIALECTS
from dreamd_server.transfer import files

NOON = 1_800_000_000


def stamp(second):
    return datetime.fromtimestamp(NOON + second, UTC).isoformat().replace("+00:00", "Z")


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def read(path, remarks=None):
    found = files.find([path])
    assert not found.errors
    return [each for source in found.sources for each in files.read(source, [] if remarks is None else remarks)]


def gist(recording, said):
    """Its texts, its calls as `name()`, and its results as `=output`."""
    reading = DIALECTS[recording.format].read(said.message)
    results, calls = [f"={each.text}" for each in reading.results], [f"{each.name}()" for each in reading.calls]
    return " ".join([*results, *reading.texts, *calls])


def requests(recording):
    return [[gist(recording, recording.said[at]) for at in recording.request(reply)] for reply, _ in recording.calls()]


def stories(recording):
    return [[gist(recording, said) for said in story] for story in recording.stories()]


class ClaudeLog:
    def __init__(self, session="c1", **common):
        self.rows, self.last, self.second, self.common = [], None, 0, {"sessionId": session} | common

    def line(self, type, **fields):
        self.second += 1
        uuid = f"{self.common['sessionId']}-{self.common.get('agentId', '')}-{len(self.rows)}"
        row = {"parentUuid": self.last, "type": type, "uuid": uuid, "timestamp": stamp(self.second)}
        self.rows.append(row | self.common | fields)
        self.last = uuid
        return uuid

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def result(self, id, output, **fields):
        return self.user([{"type": "tool_result", "tool_use_id": id, "content": output}], **fields)

    def reply(self, block, id=None, model="claude-sonnet-4-5", usage=None, **fields):
        message = {
            "id": id or f"msg_{len(self.rows)}",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": block} if isinstance(block, str) else block],
            "usage": {"input_tokens": 10, "output_tokens": 1} if usage is None else usage,
        }
        return self.line("assistant", message=message, **fields)

    def call(self, name, id=None, **fields):
        return self.reply({"type": "tool_use", "id": name, "name": name, "input": {}}, id, **fields)

    def compact(self, summary, **metadata):
        fields = {"parentUuid": None, "logicalParentUuid": self.last, "compactMetadata": metadata}
        self.line("system", subtype="compact_boundary", **fields)
        return self.user(summary, isCompactSummary=True)


class CodexLog:
    def __init__(self, id="x1", **meta):
        self.rows, self.total = [], 0
        self.line("session_meta", id=id, **meta)
        self.line("turn_context", model="gpt-5")

    def line(self, kind, **payload):
        at = len(self.rows)
        self.rows.append({"timestamp": stamp(at), "ordinal": at, "type": kind, "payload": payload})

    def say(self, role, text):
        part = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        self.line("response_item", type="message", role=role, content=[part])

    def call(self, name):
        self.line("response_item", type="function_call", call_id=name, name=name, arguments="{}")

    def result(self, id, output):
        self.line("response_item", type="function_call_output", call_id=id, output=output)

    def count(self, tokens, cached=0):
        self.total += tokens
        last = {"input_tokens": tokens, "cached_input_tokens": cached, "output_tokens": 5}
        info = {"total_token_usage": {"input_tokens": self.total}, "last_token_usage": last}
        self.line("event_msg", type="token_count", info=info)

    def task(self, question, answer, tokens=100):
        self.say("user", question)
        self.say("assistant", answer)
        self.count(tokens)


class PiLog:
    def __init__(self, api="openai-completions"):
        self.rows = [{"type": "session", "version": 3, "id": "p1", "timestamp": stamp(0)}]
        self.last, self.api = None, api

    def entry(self, type, **fields):
        id = f"e{len(self.rows)}"
        self.rows.append({"type": type, "id": id, "parentId": self.last, "timestamp": stamp(len(self.rows))} | fields)
        self.last = id
        return id

    def say(self, role, content, **fields):
        return self.entry("message", message={"role": role, "content": content} | fields)

    def reply(self, *parts, stop="stop"):
        content = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        usage = {"input": 10, "output": 2, "cacheRead": 30, "cacheWrite": 5}
        return self.say("assistant", content, api=self.api, model="m", usage=usage, stopReason=stop)


class OpenCodeLog:
    def __init__(self, id="ses_1", parent=None):
        self.id, self.parent, self.messages = id, parent, []

    def message(self, role, *parts, **info):
        at = len(self.messages)
        info = {"id": f"msg_{self.id}_{at:03}", "role": role, "time": {"created": (NOON + at) * 1000}} | info
        parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
        self.messages.append({"info": info, "parts": parts})
        return info["id"]

    def reply(self, *parts, **info):
        tokens = {"input": 10, "output": 2, "reasoning": 1, "cache": {"read": 30, "write": 5}}
        finish = {"type": "step-finish", "tokens": tokens}
        return self.message("assistant", {"type": "step-start"}, *parts, finish, modelID="m", finish="stop", **info)

    def export(self, path):
        path.write_text(
            json.dumps({"info": {"id": self.id, "parentID": self.parent}, "messages": self.messages}, indent=2)
        )
        return path

    def store(self, path):
        with closing(sqlite3.connect(path)) as database:
            self.insert(database)
        return path

    def insert(self, database):
        database.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE IF NOT EXISTS session (id, parent_id, time_created);
            CREATE TABLE IF NOT EXISTS message (id, session_id, time_created, data);
            CREATE TABLE IF NOT EXISTS part (id, message_id, session_id, data);
        """)
        database.execute("INSERT INTO session VALUES (?, ?, 0)", (self.id, self.parent))
        for message in self.messages:
            id = (info := dict(message["info"])).pop("id")
            row = (id, self.id, info["time"]["created"], json.dumps(info))
            database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", row)
            parts = [(f"{id}_{at:03}", id, self.id, json.dumps(part)) for at, part in enumerate(message["parts"])]
            database.executemany("INSERT INTO part VALUES (?, ?, ?, ?)", parts)
        database.commit()
