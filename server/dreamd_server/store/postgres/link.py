"""One connection, on which a whole transaction is one round trip and no wait is endless."""

import select
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGresult

from dreamd_server.store.database import Row, named_queries

_MACROS = {
    "now": "date_part('epoch', clock_timestamp())",
    "has_labels": "labels::jsonb @> $2",
    "is_listed": "= ANY (ARRAY(SELECT jsonb_array_elements_text($1)::bigint))",
    "position": "strpos",
    "skip_locked": "FOR UPDATE SKIP LOCKED",
    "started": "date_part('epoch', pg_postmaster_start_time())",
}
QUERIES = {name: sql.encode() for name, sql in named_queries(__package__, _MACROS).items()}
LOCK_SECONDS = 3.0
SILENCE_SECONDS = 10.0

Query = tuple[bytes, Row]  # a query's text and its arguments


def _encoded(value: Any) -> bytes | None:
    """Bytes go as they are. The rest goes as text, which the server reads as the type that the query implies."""
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode()  # names have none, but an error from a model's server may
    return b"%r" % value if isinstance(value, float) else b"%d" % value


class Link(psycopg.Connection[Row]):
    """It drives libpq itself: psycopg's cursors cannot time out, and send a pipeline one statement at a time."""

    _statements: dict[bytes, bytes]  # the names of those that are prepared, by their text
    _schema: str
    _is_pooled = False  # then each transaction may get another backend, which keeps nothing for us

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """`on_failure` hears why it could not, which a pool keeps to itself."""
        on_failure: Callable[[psycopg.Error], None] = options.pop("on_failure", lambda _: None)
        schema = options.pop("schema")
        try:
            link = super().connect(conninfo, autocommit=True, **options)
            link._statements, link._schema = {}, schema
            # A pooler greets its client with a process id of its own making.
            link._is_pooled = link._send([(QUERIES["backend"], ())], {}) != [[(link.pgconn.backend_pid,)]]
            if not link._is_pooled:
                link._send([link._configuring(for_one_transaction=False)], {})
        except psycopg.Error as error:
            on_failure(error)
            raise
        return link

    @property
    def was_dropped(self) -> bool:
        """An idle connection has nothing to read, except the server's goodbye."""
        return self._ready(select.POLLIN, 0)

    def transact(self, queries: Sequence[Query]) -> list[list[Row]]:
        """Runs all or none, and returns the rows of each."""
        if self._is_pooled:
            return self._send([self._configuring(for_one_transaction=True), *queries], {})[1:]
        for sql, _ in queries:
            if sql not in self._statements:
                name = b"dreamd_%d" % len(self._statements)
                self.pgconn.enter_pipeline_mode()
                self.pgconn.send_prepare(name, sql)
                self._finish()
                self._statements[sql] = name
        return self._send(queries, self._statements)

    def _configuring(self, for_one_transaction: bool) -> Query:
        return QUERIES["configure"], (for_one_transaction, f"{LOCK_SECONDS}s", f"{SILENCE_SECONDS}s", self._schema)

    def _send(self, queries: Sequence[Query], names: dict[bytes, bytes]) -> list[list[Row]]:
        wire = self.pgconn
        encoded = [(sql, list(map(_encoded, row)), [isinstance(value, bytes) for value in row]) for sql, row in queries]
        wire.enter_pipeline_mode()
        for sql, values, are_binary in encoded:
            if name := names.get(sql):
                wire.send_query_prepared(name, values, are_binary, pq.Format.BINARY)
            else:
                wire.send_query_params(sql, values, None, are_binary, pq.Format.BINARY)
        return [self._rows(result) if result.ntuples else [] for result in self._finish()]

    def _rows(self, result: PGresult) -> list[Row]:
        loader = Transformer(self)
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)

    def _finish(self) -> list[PGresult]:
        """Ends the pipeline, which commits it unless a statement failed."""
        results: list[PGresult] = []
        try:
            for result in self._results():
                results.append(result)
        finally:  # an error that came before the connection was lost says why
            for result in results:
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    raise error_from_result(result)
        return results

    def _results(self) -> Iterator[PGresult]:
        wire = self.pgconn
        wire.pipeline_sync()
        while wire.flush():
            self._receive(select.POLLIN | select.POLLOUT)
        while True:
            while wire.is_busy():
                self._receive(select.POLLIN)
            if result := wire.get_result():
                if result.status == pq.ExecStatus.PIPELINE_SYNC:
                    break
                yield result
            elif self.closed:
                raise psycopg.OperationalError("the connection was lost")
        wire.exit_pipeline_mode()

    def _receive(self, events: int) -> None:
        if not self._ready(events, SILENCE_SECONDS):
            self.pgconn.finish()
            raise psycopg.OperationalError(f"it has not answered for {SILENCE_SECONDS:g} seconds")
        self.pgconn.consume_input()

    def _ready(self, events: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self.pgconn.socket, events)
        return bool(poll.poll(seconds * 1_000))
