"""Times a warm step on SQLite and on PostgreSQL, and sizes a session there.

    python -m tests.benchmarks.postgres [MESSAGES ...]    # the sessions' lengths, in multiples of 200

A step is one AppendMessage that has a request id and a cursor, and returns the context. The stores take turns step
by step, so that noise falls on all alike. It fails if PostgreSQL takes more than twice as long as SQLite.
"""

import random
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from functools import partial
from itertools import accumulate, cycle
from pathlib import Path

from tests import chat, vocabulary
from tests.postgres.servers import Postgres
from tests.sidecar import Sidecar, as_message

SESSION_MESSAGES = (200, 10_000)
STEPS = 1_200
MOST_RATIO = 2
_WORDS = ["".join(random.Random(rank).choices("etaoinshrdlu", k=2 + rank % 7)) for rank in range(20_000)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def task(rng):
    """20 messages, about 1 kB each on average."""

    def text(words):
        return " ".join(rng.choices(_WORDS, cum_weights=_ZIPF, k=words))

    rounds = [message for _ in range(9) for message in (chat.calls("c"), chat.result("c", text(350)))]
    return [as_message(message) for message in (chat.user(text(30)), *rounds, chat.answer(text(60)))]


def timed(action):
    started = time.perf_counter()
    return action(), (time.perf_counter() - started) * 1_000


def fill(sidecars, session_id, messages):
    rng = random.Random(0)
    for _ in range(messages // 200):
        batch = [message for _ in range(10) for message in task(rng)]
        for sidecar in sidecars.values():
            sidecar.append(session_id, batch)
    for sidecar in sidecars.values():
        while sidecar.session(session_id).pending_checkpoints:
            time.sleep(0.1)


def step_times(sidecars, session_ids):
    """Milliseconds by store and session. Compaction finishes between tasks, as it would during a model call."""
    rng = random.Random(1)
    times = {(store, session_id): [] for store in sidecars for session_id in session_ids}
    cursors = dict.fromkeys(times, "")
    for _ in range(STEPS // 20):
        for message in task(rng):
            for turn in rng.sample(list(times), len(times)):
                fields = {"request_id": uuid.uuid4().hex, "cursor": cursors[turn], "return_context": True}
                reply, took = timed(partial(sidecars[turn[0]].append, turn[1], [message], **fields))
                cursors[turn] = reply.context.cursor
                times[turn].append(took)
                if len(times[turn]) % 20 == 0:
                    sidecars[turn[0]].settle(turn[1])
    return times


def search_time(sidecar, session_id):
    sidecar.await_index(900)
    queries = cycle(" ".join(_WORDS[rank : rank + 3]) for rank in range(2_000, 2_100, 3))
    search = lambda: sidecar.call("SearchHistory", session_id, query=next(queries))  # noqa: E731
    return statistics.median(timed(search)[1] for _ in range(15))


def report_size(postgres, database, sidecar, session_ids):
    sent = sum(len(message.json) for session_id in session_ids for message in sidecar.history(session_id))
    tables = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables ORDER BY 2 DESC"
    sizes = postgres.sql(tables, database)
    print(f"\n{sent:,} bytes of messages take {sum(size for _, size in sizes):,} in PostgreSQL:")
    for table, size in sizes:
        print(f"  {table:20} {size / sent:.2f} for each byte")


def main(lengths):
    vocabulary.provide()
    with Postgres() as postgres, ExitStack() as held:
        direct, pooled = postgres.create_database(), postgres.create_database()
        stores = {
            "SQLite": {},
            "PostgreSQL": {"store": postgres.url(direct)},
            "PgBouncer": {"store": postgres.url(pooled, pooled=True)},
        }
        sidecars = {}
        for store, settings in stores.items():
            sidecars[store] = Sidecar(Path(held.enter_context(tempfile.TemporaryDirectory())), **settings)
            held.callback(sidecars[store].kill)
            sidecars[store].start()
        session_ids = [str(messages) for messages in lengths]
        for messages in lengths:
            fill(sidecars, str(messages), messages)

        times = step_times(sidecars, session_ids)
        medians = {turn: statistics.median(took) for turn, took in times.items()}
        ratios = {turn: median / medians["SQLite", turn[1]] for turn, median in medians.items()}
        print("store       messages  step p50 ms  p95 ms  p50 / SQLite  search p50 ms")
        for turn, took in times.items():
            tail, search = statistics.quantiles(took, n=20)[-1], search_time(sidecars[turn[0]], turn[1])
            print(f"{turn[0]:11} {turn[1]:>8} {medians[turn]:12.2f} {tail:7.2f} {ratios[turn]:13.2f} {search:14.0f}")
        report_size(postgres, direct, sidecars["PostgreSQL"], session_ids)
    return max(ratios["PostgreSQL", session_id] for session_id in session_ids) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main([int(length) for length in sys.argv[1:]] or SESSION_MESSAGES))
