"""One session that branches, with a count of its drafts."""

import json
from functools import partial
from hashlib import sha256

from dreamd_server.core.cursors import Cursor
from dreamd_server.formats import Format
from dreamd_server.search.finding import search
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store import branches
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from tests.chat import task
from tests.core.rig import Rig, sessions_on
from tests.looking import context_of


def tasks(count, first=0, tokens=0):
    return [message for number in range(first, first + count) for message in task(f"mark{number}x", tokens)]


def key(message):
    return sha256(json.dumps(message).encode()).hexdigest()


class Branching:
    def __init__(self, database, format=Format.OPENAI_CHAT, id="s", **policy):
        self.rig, self.id, self.format, self.policy = Rig(database), id, format, {"dream_tokens": 0} | policy
        self.cursor = None

    def sync(self, messages, bodies=None):
        return self._write(
            messages if bodies is None else messages[len(messages) - bodies :], keys=[*map(key, messages)]
        )

    def append(self, messages, **fields):
        return self._write(messages, **fields)

    def rewind(self, last_sequence=0, **fields):
        return self.rig.sessions.rewind(self.id, last_sequence, **fields)

    def settled(self):
        self.rig.settle()
        return self.context()

    def context(self):
        """Its messages, which a server with nothing cached must agree on."""
        warm, cold = (context_of(each, self.id) for each in (self.rig.sessions, sessions_on(self.rig.database)))
        assert warm == cold
        return [served.json for served in (*warm.system, *warm.messages)]

    @property
    def drafts(self):
        return self.rig.summarizer.drafts

    def log(self, branch=0):
        return [json.loads(entry.json) for entry in self.rig.log(self.id, branch)]

    def branches(self):
        found = self._browse(lambda _, archive: branches.set_aside(archive))
        return [(branch.number, first, branch.last) for branch, first in found]

    def found(self, query, set_aside=True):
        hits = self._browse(partial(search, query=query, limit=100, set_aside=set_aside))
        return sorted((hit.branch, hit.sequence) for hit in hits if query in hit.snippet)

    def exported(self):
        return [lines.written(line) for line in export(self.rig.database, DEFAULT_TENANT, self.id)]

    def stored_messages(self):
        def count(record, _):
            runs = [record.key, *(run for run, *_ in self.rig.database.read("runs", record.key))]
            return len(self.rig.database.read_each("message_sizes", [(run, 1, 2**31) for run in runs]))

        return self._browse(count)

    def _browse(self, action):
        return browse(self.rig.database, DEFAULT_TENANT, self.id, action)

    def _write(self, messages, **fields):
        posted = [Posted(json.dumps(message)) for message in messages]
        write = Write(session_id=self.id, messages=posted, format=self.format, policy=self.policy, **fields)
        write.cursor, write.return_context = self.cursor, True
        answer = self.rig.sessions.write(write)
        self.cursor = Cursor.parse(answer.context.cursor) if answer.context else self.cursor
        return answer
