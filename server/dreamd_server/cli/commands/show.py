"""`dreamd show`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json
from dreamd_server.cli.prices import price_option

if TYPE_CHECKING:
    import dreamd
    from dreamd_server.cli.summing import Prices
    from dreamd_server.savings import Totals

_WATCH_RETRY_SECONDS = 60


class Snapshot(NamedTuple):
    session: "dreamd.SessionInfo | None"  # None while a watched session does not exist
    checkpoints: "list[dreamd.Checkpoint]"
    branches: "list[dreamd.Branch]"
    savings: "Totals"


@click.command("show")
@click.argument("session_id", metavar="SESSION")
@click.option(
    "--call",
    "number",
    type=click.IntRange(1, 2**63 - 1),
    metavar="N",
    help="Show what the model got in that call, and its bill.",
)
@click.option(
    "--watch", is_flag=True, help="Keep it up to date until Ctrl-C. With --json, print a line for each change."
)
@price_option
@json_option
@connection_options()
def command(
    connection: Connection, session_id: str, number: int | None, watch: bool, prices: "Prices", as_json: bool
) -> None:
    """Show a session's size, saving, pins, notes, checkpoints, branches and memory, or one of its calls."""
    if number and watch:
        raise click.UsageError("--call cannot go with --watch: a past call does not change")
    with connection.open() as client:
        if number:
            _print_call(session_id, client.session(session_id).context_at(number), prices, as_json)
            return
        first = _snapshot(client, session_id, prices, may_be_absent=watch)
    if not watch:
        _print(session_id, first, as_json)
        return
    with connection.open(_WATCH_RETRY_SECONDS) as client, suppress(KeyboardInterrupt):
        snapshots = _changes(client, session_id, prices, first)
        if as_json:
            for snapshot in snapshots:
                _print(session_id, snapshot, as_json)
        else:
            from dreamd_server.cli.views.session import keep_showing

            keep_showing(session_id, snapshots)


def _print(session_id: str, snapshot: Snapshot, as_json: bool) -> None:
    from dreamd_server.cli import summing

    if as_json:
        print_json(snapshot._asdict() | {"savings": summing.as_json(snapshot.savings)})
        return
    from dreamd_server.cli.views.session import session_page
    from dreamd_server.cli.views.terminal import console

    console().print(session_page(session_id, *snapshot))


def _print_call(session_id: str, context: "dreamd.PastContext", prices: "Prices", as_json: bool) -> None:
    from dreamd_server.cli import summing

    totals = summing.totals_of_call(context.call, prices)
    placed = list(_placed(context))
    if as_json:
        about = {"call": context.call, "is_exact": context.is_exact, "usage": context.usage}
        messages = [{"part": part} | asdict(entry) for part, entry in placed]
        print_json(about | {"savings": summing.as_json(totals), "messages": messages})
        return
    from dreamd_server.cli.views.call import call_page
    from dreamd_server.cli.views.terminal import console

    console().print(call_page(session_id, context, placed, totals))


def _placed(context: "dreamd.PastContext") -> "Iterator[tuple[str, dreamd.ContextEntry]]":
    """Each message with the name of its part. Pins lead a context, so their tokens tell where they end."""
    pinned = context.usage.pinned_tokens - context.usage.carried_tokens
    for entry in context.entries:
        if entry.kind in ("memory", "carried"):
            yield entry.kind, entry
        else:
            yield "pinned" if pinned > 0 else "raw", entry
            pinned -= entry.tokens


def _snapshot(client: "dreamd.Client", session_id: str, prices: "Prices", may_be_absent: bool) -> Snapshot:
    import dreamd
    from dreamd_server.cli.summing import billed_sessions, report_of
    from dreamd_server.savings import Totals

    session = client.session(session_id)
    try:
        facts = session.info(), list(session.checkpoints()), list(session.branches())
        return Snapshot(*facts, report_of(billed_sessions(client, session_id), prices).total)
    except dreamd.NotFound:
        if may_be_absent:
            return Snapshot(None, [], [], Totals())
        raise


def _changes(client: "dreamd.Client", session_id: str, prices: "Prices", shown: Snapshot) -> Iterator[Snapshot]:
    yield shown
    for _ in client.session(session_id).watch():
        if (now := _snapshot(client, session_id, prices, may_be_absent=True)) != shown:
            yield (shown := now)
