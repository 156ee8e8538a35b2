"""`dreamd show`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json

if TYPE_CHECKING:
    import dreamd

_WATCH_RETRY_SECONDS = 60


@dataclass(frozen=True)
class Snapshot:
    session: "dreamd.SessionInfo | None"  # None while a watched session does not exist
    checkpoints: "list[dreamd.Checkpoint]"
    branches: "list[dreamd.Branch]"


@click.command("show")
@click.argument("session_id", metavar="SESSION")
@click.option(
    "--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print a line for each change."
)
@json_option
@connection_options()
def command(connection: Connection, session_id: str, watch: bool, as_json: bool) -> None:
    """Show a session's size, checkpoints, branches and memory."""
    with connection.open() as client:
        first = _snapshot(client.session(session_id), may_be_absent=watch)
    if not watch:
        _print(session_id, first, as_json)
        return
    with connection.open(_WATCH_RETRY_SECONDS) as client, suppress(KeyboardInterrupt):
        snapshots = _changes(client.session(session_id), first)
        if as_json:
            for snapshot in snapshots:
                print_json(snapshot)
        else:
            from dreamd_server.cli.views.session import keep_showing

            keep_showing(
                session_id, ((snapshot.session, snapshot.checkpoints, snapshot.branches) for snapshot in snapshots)
            )


def _print(session_id: str, snapshot: Snapshot, as_json: bool) -> None:
    if as_json:
        print_json(snapshot)
        return
    from dreamd_server.cli.views.session import session_page
    from dreamd_server.cli.views.terminal import console

    console().print(session_page(session_id, snapshot.session, snapshot.checkpoints, snapshot.branches))


def _snapshot(session: "dreamd.Session", may_be_absent: bool) -> Snapshot:
    import dreamd

    try:
        return Snapshot(session.info(), list(session.checkpoints()), list(session.branches()))
    except dreamd.NotFound:
        if may_be_absent:
            return Snapshot(None, [], [])
        raise


def _changes(session: "dreamd.Session", shown: Snapshot) -> Iterator[Snapshot]:
    yield shown
    for _ in session.watch():
        if (now := _snapshot(session, may_be_absent=True)) != shown:
            yield (shown := now)
