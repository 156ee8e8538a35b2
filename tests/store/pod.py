"""A server without its listener and its threads: the test claims and commits each job."""

import json

from dreamd_server import tokens
from dreamd_server.core.memory_text import Line, Memory, Section
from dreamd_server.core.policy import Policy
from dreamd_server.limits import MIB
from dreamd_server.memory.protocol import Built
from dreamd_server.search.across import search_sessions
from dreamd_server.search.finding import search
from dreamd_server.search.indexing import Indexer
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import jobs, records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.jobs import LeaseLost, ModelState, SetAside
from tests import chat

BUILT = Built(Memory((Section("notes", "Notes", (Line("It was checked.", 5, 1.0),)),)), 5, b"\0state\xff")
EXPIRED = -1  # seconds of a lease


class Pod:
    def __init__(self, database):
        self.database = database
        tokenizer = tokens.by_name(tokens.ESTIMATE)
        cache = SessionCache(database, tokenizer.count, 64 * MIB, on_work=lambda: None)
        self.sessions = Sessions(cache, tokenizer, Policy(dream_tokens=0))

    def append(self, session_id, messages, request_id="", **fields):
        """Messages are dicts or Posted."""
        posted = [message if isinstance(message, Posted) else Posted(json.dumps(message)) for message in messages]
        return self.sessions.write(Write(session_id=session_id, messages=posted, request_id=request_id, **fields))

    def cut(self, session_id, count=1):
        """Starts a session that has so many pending checkpoints, of two messages each."""
        self.append(session_id, [message for number in range(count + 1) for message in chat.task(number)])

    def claim(self, lease_seconds=600, model=ModelState.READY):
        return jobs.claim(self.database, lease_seconds, model, [self.sessions.tenant])

    def commit(self, job):
        try:
            self.sessions.commit(job, BUILT)
        except (LeaseLost, SetAside):
            return False
        return True

    def record(self, session_id):
        return records.find(self.database, self.sessions.tenant, session_id)

    def archive(self, session_id):
        return StoredArchive(self.database, self.record(session_id))

    def log(self, session_id):
        return [
            entry
            for page in self.archive(session_id).pages(1, self.record(session_id).state.log.last_sequence)
            for entry in page
        ]

    def index(self):
        Indexer(self.database, lambda function, *arguments: function(*arguments)).catch_up()

    def search(self, session_id, query, limit=10, **options):
        archive = self.archive(session_id)
        return search(archive.record, archive, query, limit, **options)

    def search_sessions(self, query, limit=10, **labels):
        return search_sessions(self.database, self.sessions.tenant, labels, query, limit)

    def said(self, session_id):
        return [json.loads(entry.json)["content"] for entry in self.log(session_id)]

    def checkpoint_names(self, session_id):
        checkpoints = self.archive(session_id).checkpoints(range(1, self.record(session_id).state.last_cut.number + 1))
        return [checkpoint.name.removeprefix("session.compression.") for checkpoint in checkpoints]
