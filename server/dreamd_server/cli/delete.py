"""`dreamd delete`."""

from contextlib import suppress

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.selection import label_option


@click.command("delete")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@label_option("Every session with this label.")
@click.option("--dry-run", is_flag=True, help="List what would be erased.")
@connection_options()
def command(connection: Connection, session_ids: tuple[str, ...], labels: dict[str, str], dry_run: bool) -> None:
    """Erase sessions for good: messages, checkpoints and search index."""
    from dreamd import Damaged, NotFound
    from dreamd_server.cli.views.terminal import complain, counted, progress

    if bool(session_ids) == bool(labels):
        raise click.UsageError("name some sessions, or give --label, but not both")
    missing = []
    with connection.open(timeout=600) as client:
        chosen = list(dict.fromkeys(session_ids)) or [found.session_id for found in client.sessions(labels=labels)]
        with progress("Erasing", 0 if dry_run else len(chosen)) as advance:
            for session_id in chosen:
                session = client.session(session_id)
                try:
                    with suppress(Damaged):
                        next(session.checkpoints(), None)  # asked first, since a retried delete finds nothing
                except NotFound:
                    missing.append(session_id)
                else:
                    if dry_run:
                        click.echo(session_id)
                if not dry_run:  # even if it is missing, which finishes a delete that was cut short
                    session.delete()
                advance(1)
    for session_id in missing:
        complain(f"there is no session {session_id!r}")
    click.echo(
        f"{'Would erase' if dry_run else 'Erased'} {counted(len(chosen) - len(missing), 'session')}.", err=dry_run
    )
    if missing and session_ids:
        raise SystemExit(1)
