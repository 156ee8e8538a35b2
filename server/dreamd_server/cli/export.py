"""`dreamd export`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.new_file import new_file
from dreamd_server.cli.selection import label_option


@click.command("export")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@label_option("Only sessions with this label.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="[default: standard output]")
@connection_options()
def command(connection: Connection, session_ids: tuple[str, ...], labels: dict[str, str], output: Path | None) -> None:
    """Write sessions as JSON Lines that `dreamd import` restores without loss. All of them, unless some are named."""
    from dreamd import NotFound
    from dreamd_server.cli.views.terminal import counted, progress

    if session_ids and labels:
        raise click.UsageError("name some sessions, or give --label, but not both")
    if not output and sys.stdout.isatty():
        raise click.UsageError("give --output FILE, or redirect the output")
    exported = 0
    with connection.open() as client, ExitStack() as held:
        file = held.enter_context(held.enter_context(new_file(output)).open("wb")) if output else sys.stdout.buffer
        chosen = list(dict.fromkeys(session_ids)) or [found.session_id for found in client.sessions(labels=labels)]
        with progress("Exporting", len(chosen)) as advance:
            for session_id in chosen:
                try:
                    file.writelines(f"{line}\n".encode() for line in client.session(session_id).export_lines())
                    exported += 1
                except NotFound:
                    if session_ids:  # otherwise it was deleted since the listing
                        raise
                advance(1)
    click.echo(f"Exported {counted(exported, 'session')}.", err=True)
