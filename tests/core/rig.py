"""The sidecar's parts in one thread, with the compactor stepped by hand and a scripted summariser."""

import json
import re

from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.shares import Shares
from dreamd_server.compactor.work import Compactor
from dreamd_server.core.policy import Policy
from dreamd_server.limits import MIB
from dreamd_server.memory.protocol import Source
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import branches
from dreamd_server.tokens import EXACT, by_name
from tests.looking import look_at

MARK = re.compile(r"mark\d+x")


def sessions_on(database):
    """With nothing in RAM, as on another pod."""
    tokenizer = by_name(EXACT)
    return Sessions(SessionCache(database, tokenizer.count, 64 * MIB, on_work=lambda: None), tokenizer, Policy())


class ScriptedSummarizer:
    """Its notes list the marks that it was shown."""

    name = "scripted"

    def __init__(self):
        self.drafts = 0
        self.failure = None  # raised by every draft
        self.meanwhile = None  # called once, while a draft is under way

    def draft(self, source):
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile:
            meanwhile()
        if self.failure:
            raise self.failure
        self.drafts += 1
        marks = [mark for entry in source.entries for mark in MARK.findall(entry.json)]
        return " ".join(["Saw", *dict.fromkeys(marks)])

    def condense(self, notes, tokens):
        return "Saw much."


class Rig:
    def __init__(self, database):
        self.summarizer = ScriptedSummarizer()
        self.sources = {}  # by first sequence: the latest input to a memory
        self.every_source = []
        self.now = 0.0
        self.start(database)

    def start(self, database):
        self.database = database
        self.sessions = sessions_on(database)
        backoff, shares = Backoff(lambda: self.now), Shares(lambda: ["default", "other"])
        self.compactor = Compactor(self.sessions, self.summarizer, self._offload, backoff, 3_600, shares)

    def settle(self):
        while self.compactor.step():
            pass

    def checkpoints(self, session_id):
        def listed(held):
            return held.archive.checkpoints(range(1, held.record.state.last_cut.number + 1))

        return look_at(self.sessions, session_id, listed)

    def log(self, session_id, number=0):
        """Of that branch, if one is given."""

        def read(held):
            if branch := number and branches.by_number(held.archive, number):
                return held.archive.along(branch.path).entries(1, branch.last)
            return held.archive.entries(1, held.session.log.last_sequence)

        return look_at(self.sessions, session_id, read)

    def memory_last_sequence(self, session_id):
        return look_at(self.sessions, session_id, lambda held: held.record.state.view.checkpoint.last_sequence)

    def _offload(self, function, /, *arguments):
        self.sources |= {source.first_sequence: source for source in arguments if isinstance(source, Source)}
        self.every_source += [source for source in arguments if isinstance(source, Source)]
        return function(*arguments)


def bodies(served):
    return [json.loads(message.json) for message in served]
