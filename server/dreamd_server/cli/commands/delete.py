"""`dreamd delete`."""

from collections.abc import Sequence

import click

from dreamd_server.cli.confirming import amount, confirm, is_at_terminal, yes_option
from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.selection import label_option

_IDS_IN_A_CALL = 200


@click.command("delete")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@label_option("Every session with this label.")
@click.option("--dry-run", is_flag=True, help="List what would be erased.")
@yes_option
@connection_options()
def command(
    connection: Connection, session_ids: tuple[str, ...], labels: dict[str, str], dry_run: bool, yes: bool
) -> None:
    """Erase sessions for good: messages, checkpoints and search index."""
    from dreamd_server.cli.views.terminal import complain, counted, progress

    if bool(session_ids) == bool(labels):
        raise click.UsageError("name some sessions, or give --label, but not both")
    named = list(dict.fromkeys(session_ids))
    with connection.open() as client:
        # Counted first, since a retried delete finds nothing. Only these are erased, whatever gets the label meanwhile.
        if labels:
            found = client.delete(labels=labels, dry_run=True)
        else:
            found = [each for ids in _batches(named) for each in client._delete_named(ids, dry_run=True)]
        chosen, sessions = [each.session_id for each in found], counted(len(found), "session")
        for session_id in sorted(set(named) - set(chosen)):
            complain(f"there is no session {session_id!r}")
        if dry_run:
            for session_id in chosen:
                click.echo(session_id)
            click.echo(f"Would erase {sessions}, with {amount(found)}.", err=True)
        else:
            if found and not yes and is_at_terminal():
                confirm(f"Erase {sessions}, with {amount(found)}?", found)
            if labels and not found:
                client.delete(labels=labels)  # this, like a delete of missing ids, finishes one that was cut short
            with progress("Erasing", len(chosen)) as advance:
                for ids in _batches(chosen or named):
                    client._delete_named(ids, dry_run=False)
                    advance(len(ids))
            click.echo(f"Erased {sessions}.")
    if len(chosen) < len(named):
        raise SystemExit(1)


def _batches(ids: Sequence[str]) -> list[Sequence[str]]:
    return [ids[start : start + _IDS_IN_A_CALL] for start in range(0, len(ids), _IDS_IN_A_CALL)]
