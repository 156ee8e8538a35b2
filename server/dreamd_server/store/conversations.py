"""The index that finds a proxied conversation by its content, across a tenant's sessions.

It has a row for each stored message, under the digest of the messages up to it, and one for each reply that the
provider was seen to give, under its mark. Both kinds of digest are keyed with the tenant's secret.
"""

import secrets
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from dreamd_server.store import index
from dreamd_server.store.database import Database, Statement
from dreamd_server.store.records import Record


class Holder(NamedTuple):
    """A place in a session: the end of a prefix, or of the request that a reply answered."""

    session_id: str
    digest: bytes
    run: int
    sequence: int


def secret(database: Database, tenant: str) -> bytes:
    while not (rows := database.read("secret", tenant)):
        database.write([Statement("insert_secret", [(tenant, secrets.token_bytes(32))])])
    return bytes(rows[0][0])


def holders(database: Database, tenant: str, digests: Iterable[bytes]) -> list[Holder]:
    """A holder for each digest that the tenant has, in the digests' order. It may be another caller's session."""
    return [Holder(*row) for row in database.read_each("any_holder", [(tenant, digest) for digest in digests])]


def callers_holder(database: Database, tenant: str, digest: bytes, caller: bytes, newest: bool) -> Holder | None:
    rows = database.read("newest_holder" if newest else "oldest_holder", tenant, digest, caller)
    return next((Holder(*row) for row in rows), None)


def indexing(record: Record, run: int, digests: Sequence[tuple[bytes, int]]) -> Statement:
    """Each digest comes with its sequence. In the index's order, a long list is stored in far less time."""
    assert record.state.conversation
    caller = record.state.conversation.caller
    rows = [(digest, caller, record.key, run, sequence) for digest, sequence in sorted(digests, key=itemgetter(0))]
    return Statement("insert_prefix", rows)


def dropping_branch(record: Record, run: int) -> list[Statement]:
    return [
        *index.forgetting(record.key, [(run, 0)]),
        Statement("delete_messages_after", [(run, 0)]),
        Statement("delete_prefixes_of_run", [(record.key, run)]),
        Statement("delete_run", [(run,)]),
    ]
