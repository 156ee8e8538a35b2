"""Times searches across 100,000 short chats, on both stores: python -m tests.benchmarks.search"""

import argparse
import random
import string
import tempfile
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median

import apsw

from dreamd_server.core.policy import Policy
from dreamd_server.settings import Settings
from dreamd_server.store.opening import open_database
from tests import vocabulary
from tests.benchmarks.timing import running, seconds
from tests.chat import answer, user
from tests.postgres.servers import Postgres
from tests.store.pod import Pod

CHATS, COPIES, MESSAGES = 1_000, 100, 20
_draw = random.Random(1)
WORDS = ["".join(_draw.choices(string.ascii_lowercase, k=_draw.randint(4, 9))) for _ in range(20_000)]
ZIPF = list(accumulate(1 / (rank + 10) for rank in range(len(WORDS))))
QUERIES = {
    "an id": "ORD-70100",
    "an id that is not there": "ORD-99999",
    "two common words and two rare": f"Did the {WORDS[0]} or {WORDS[5]} have {WORDS[900]} {WORDS[4000]}?",
}

# Writing them all through the API would take minutes, so the store copies its own rows. Each team gets 1,000 chats.
SESSION = "version, salt, created_at, is_outdated, is_indexed, state"
MESSAGE = "sequence, size, facts, body, stored_at"
COPY = f"""
INSERT INTO dreamd_sessions (key, id, updated_at, {SESSION}) {{overriding}}
SELECT key + {{offset}}, id || '-{{copy}}', updated_at + {{copy}}, {SESSION} FROM dreamd_sessions WHERE key <= {CHATS};
INSERT INTO dreamd_messages (session_key, {MESSAGE})
SELECT session_key + {{offset}}, {MESSAGE} FROM dreamd_messages WHERE session_key <= {CHATS};
INSERT INTO dreamd_index SELECT session + {{offset}}, run + {{offset}}, first, last, block FROM dreamd_index
WHERE session <= {CHATS};
"""
LABEL = f"""UPDATE dreamd_sessions SET labels = '{{"team":"' || ((key + (key - 1) / {CHATS}) % {COPIES}) || '"}}'"""


def sentence(words):
    return " ".join(f"the {word}" for word in _draw.choices(WORDS, cum_weights=ZIPF, k=words)) + "."


def fill(store, execute, overriding=""):
    with closing(open_database(Settings(store=str(store)))) as database:
        pod = Pod(database)
        pod.sessions.default_policy = Policy()
        for number in range(CHATS):
            rest = [(answer(sentence(25)), user(sentence(8)))[n % 2] for n in range(MESSAGES - 1)]
            pod.append(f"chat-{number}", [user(f"Where is ORD-{70_000 + number}?"), *rest])
        yield "Indexing 1,000 chats", seconds(pod.index)
    for copy in range(1, COPIES):
        execute(COPY.format(copy=copy, offset=copy * CHATS, overriding=overriding))
    execute(LABEL)


def searches(store):
    with running(store=store) as sidecar:
        for scope, labels in (("one label", {"team": "7"}), ("no label", {})):
            for what, query in QUERIES.items():
                search = partial(sidecar.call, "SearchSessions", query=query, labels=labels)
                covered = search().searched_sessions
                yield f"{scope}, {what}, covering {covered:,}", median(seconds(search) for _ in range(7))


def on_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "dreamd.db"

        def execute(sql):
            with closing(apsw.Connection(str(path))) as connection:
                connection.execute(f"PRAGMA synchronous = OFF; BEGIN; {sql}; COMMIT").fetchall()

        yield from fill(path, execute)
        yield from searches(path)


def on_postgres():
    with Postgres() as postgres:
        name = postgres.emptied_database()
        with postgres.connect(name) as connection:
            yield from fill(postgres.url(name), connection.execute, "OVERRIDING SYSTEM VALUE")
            connection.execute("VACUUM ANALYZE")
        yield from searches(postgres.url(name))


if __name__ == "__main__":
    stores = {"sqlite": on_sqlite, "postgres": on_postgres}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=stores, default="sqlite")
    vocabulary.provide()
    for what, taken in stores[parser.parse_args().store]():
        print(f"{what}: {taken * 1e3:,.0f} ms", flush=True)
