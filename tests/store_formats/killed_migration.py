"""Opens a SQLite store again and again, and is killed one statement later each time, until it gets through.

After each run, it prints the version and a digest of all that the store holds.
"""

import os
import signal
import sys
from contextlib import closing
from hashlib import sha256
from itertools import count
from pathlib import Path

import apsw

from dreamd_server import logs
from dreamd_server.store.sqlite.database import open_file


def contents(path):
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY)) as connection:
        schema = connection.execute("SELECT type, name, sql FROM sqlite_schema ORDER BY name").fetchall()
        rows = [connection.execute(f"SELECT * FROM {name}").fetchall() for kind, name, _ in schema if kind == "table"]
        return connection.pragma("user_version"), sha256(repr((schema, rows)).encode()).hexdigest()


def open_until(statement, path):
    seen = count()

    def trace(connection):
        if connection.in_transaction:
            connection.cache_flush()  # as a large store would, so that the WAL has half a migration
            if next(seen) == statement:
                os.kill(os.getpid(), signal.SIGKILL)
        return True

    apsw.connection_hooks.append(lambda connection: connection.set_exec_trace(lambda *_: trace(connection)))
    open_file(path)


if __name__ == "__main__":
    logs.silence()
    store = Path(sys.argv[1])
    for statement in count():
        if not os.fork():
            open_until(statement, store)
            os._exit(0)
        was_killed = os.WIFSIGNALED(os.wait()[1])
        print(*contents(store), flush=True)
        if not was_killed:
            break
