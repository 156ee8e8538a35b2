"""Fails the Nth store operation, for every N: the store, the cache and the reply always agree."""

import threading
from contextlib import suppress
from itertools import count

import pytest

from dreamd_server.errors import Unavailable
from dreamd_server.sessions import expiry
from dreamd_server.store.database import Statement, WriteConflict
from dreamd_server.store.sqlite.database import open_in_memory
from tests.faults.rig import Rig, tasks, write
from tests.looking import context_of
from tests.sidecar import eventually

KEYS = [f"key-{number}" for number in range(len(tasks(4)))]


class Failing:
    """A database whose Nth operation fails: before it has any effect, or after, so that only the answer is lost."""

    def __init__(self, database, fail_at, lands):
        self._database, self._left, self._lands = database, fail_at, lands
        self.is_armed = self.has_failed = self.has_written = False
        self.is_shared = database.is_shared

    def read(self, *arguments):
        return self._run(lambda: self._database.read(*arguments))

    def read_each(self, *arguments):
        return self._run(lambda: self._database.read_each(*arguments))

    def write(self, statements, durable=True):
        def run():
            rows = self._database.write(statements, durable)
            self.has_written |= self.is_armed and durable
            return rows

        return self._run(run)

    def scrub(self):
        return self._run(self._database.scrub)

    def _run(self, operation):
        self._left -= self.is_armed
        if not self.is_armed or self._left != -1:
            return operation()
        self.has_failed = True
        if self._lands:
            operation()
        raise Unavailable("the store failed, as planned")


OPERATIONS = {
    "first append": lambda rig: rig.append("new", tasks(2), "request"),
    "append": lambda rig: rig.append("s", tasks(2, "more"), "request", labels={"k": "v"}),
    "commit": lambda rig: rig.compactor.step(),
    "rewind": lambda rig: rig.sessions.rewind("s", 6),
    "delete": lambda rig: rig.sessions.delete("s"),
    "sync": lambda rig: rig.sessions.write(write("s", tasks(2, "other"), keys=[*KEYS[:8], *"abcdefgh"])),
    "update": lambda rig: rig.sessions.update("s", {"max_context_tokens": 400}, {}),
    "compact": lambda rig: rig.sessions.compact("s"),
}


def prepared():
    """Two checkpoints are committed, and the third is pending."""
    rig = Rig()
    rig.sessions.write(write("s", tasks(4), keys=KEYS))
    rig.compactor.step()
    rig.compactor.step()
    assert (rig.state("s").committed, rig.state("s").pending) == (2, 1)
    return rig


def seen(rig):
    """Contexts come through the rig's cache, and the rest from the store."""

    def one(session_id):
        context = context_of(rig.sessions, session_id)
        checkpoints = [(c.name, c.segment, c.committed_at and c.error) for c in rig.checkpoints(session_id)]
        return (
            [message.json for message in context.messages],
            context.last_sequence,
            context.usage,
            rig.history(session_id),
            [checkpoint for checkpoint in checkpoints if not checkpoint[0].endswith(".scrap")],
        )

    return one("s"), one("new")


@pytest.mark.parametrize("is_cached", [True, False], ids=["cached", "cold"])
@pytest.mark.parametrize("lands", [False, True], ids=["refused", "answer lost"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_is_whole_or_absent_whichever_store_call_fails(name, lands, is_cached):
    operation, model = OPERATIONS[name], prepared()
    before = seen(model)
    operation(model)
    after = seen(model)
    assert before != after or name == "compact"

    for fail_at in count():
        plain = prepared()
        database = Failing(plain.database, fail_at, lands)
        rig = Rig(database)
        if is_cached:
            seen(rig)
        database.is_armed, has_succeeded = True, False
        with suppress(Unavailable):
            operation(rig)
            has_succeeded = name != "commit"  # which answers to no one
        database.is_armed = False

        stored = seen(Rig(plain.database))
        assert seen(rig) == stored == (after if database.has_written else before), f"call {fail_at}"
        assert stored == after or not has_succeeded, f"call {fail_at}"
        rig.end_delays()
        operation(rig)  # as a client would retry
        assert seen(rig) == seen(Rig(plain.database)) == after, f"call {fail_at}"
        if not database.has_failed:
            assert fail_at > 0
            break


def test_the_sweep_finishes_a_delete_that_was_cut_short():
    plain = prepared()
    key = plain.database.read("session_version", "default", "s")[0][0]
    rig = Rig(Failing(plain.database, fail_at=1, lands=True))  # the write that hides it
    seen(rig)
    rig.database.is_armed = True
    with pytest.raises(Unavailable):
        rig.sessions.delete("s")
    assert plain.database.read("messages", key, 1, 100)
    expiry.sweep(rig.sessions, ttl=None)
    assert not plain.database.read("messages", key, 1, 100)


def test_a_bad_write_fails_alone_in_a_shared_commit():
    database, outcomes = open_in_memory(8), {}
    good = Statement("reserve_session", [(b"salt",)])
    writes = {"first": [good], "bad": [good, Statement("hide_session", [(404, 0)], must_match=True)], "last": [good]}

    def run(name):
        try:
            outcomes[name] = bool(database.write(writes[name]))
        except WriteConflict:
            outcomes[name] = False

    threads = [threading.Thread(target=run, args=(name,)) for name in writes]
    with database._writing:  # so that all three wait, and go together
        for thread in threads:
            thread.start()
        eventually(lambda: len(database._waiting) == 3)
    for thread in threads:
        thread.join()
    assert outcomes == {"first": True, "bad": False, "last": True}
    assert len(database.read("hidden_sessions", float("inf"))) == 2
