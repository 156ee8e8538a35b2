"""The server's parts in the test's own process, with compaction stepped by hand."""

import json

from dreamd_server import tokens
from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.work import Compactor
from dreamd_server.core.policy import Policy
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import records
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.database import Statement
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.sqlite.database import open_in_memory
from tests.chat import task

POLICY = Policy(dream_tokens=0)


def inline(function, /, *args, **kwargs):
    return function(*args, **kwargs)


def tasks(count, label="t", tokens=100):
    """Under POLICY, each but the last is a segment."""
    return [message for number in range(count) for message in task(f"{label}{number}", tokens)]


def write(session_id, messages, **fields):
    return Write(session_id=session_id, messages=[Posted(json.dumps(message)) for message in messages], **fields)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Rig:
    def __init__(self, database=None, summarizer=None, offload=inline, cache_bytes=2**25, lease_seconds=600):
        tokenizer = tokens.by_name(tokens.EXACT)
        self.database = database or open_in_memory(256)
        self.cache = SessionCache(self.database, tokenizer.count, cache_bytes, on_work=lambda: None)
        self.sessions = Sessions(self.cache, tokenizer, POLICY)
        self.clock = Clock()
        self.backoff = Backoff(self.clock)
        self.compactor = Compactor(self.sessions, summarizer, offload, self.backoff, lease_seconds)

    def append(self, session_id, messages, request_id="", **fields):
        return self.sessions.write(write(session_id, messages, request_id=request_id, **fields))

    def drain(self):
        """Steps until there is no job to claim."""
        for _ in range(1_000):
            if not self.compactor.step():
                return
        raise AssertionError("the compactor never ran out of work")

    def state(self, session_id):
        return records.find(self.database, DEFAULT_TENANT, session_id).state

    def history(self, session_id):
        if not (record := records.find(self.database, DEFAULT_TENANT, session_id)):
            return None
        pages = StoredArchive(self.database, record).pages(1, record.state.log.last_sequence)
        return [json.loads(entry.json) for page in pages for entry in page]

    def checkpoints(self, session_id):
        record = records.find(self.database, DEFAULT_TENANT, session_id)
        return (
            StoredArchive(self.database, record).checkpoints(range(1, record.state.last_cut.number + 1))
            if record
            else []
        )

    def pass_time(self):
        """Enough for any back-off or delay."""
        self.clock.now += 100
        self.end_delays()

    def end_delays(self):
        """What a restart does to jobs that are put off or leased."""
        self.database.write([Statement("free_leases", [()])])
