"""`dreamd fork`."""

import click

from dreamd_server.cli.connection import Connection, connection_options


@click.command("fork")
@click.argument("session_id", metavar="SESSION")
@click.argument("new_id", metavar="NEW_SESSION")
@click.option("--at", type=click.IntRange(0, 2**63 - 1), metavar="N", help="The last message to copy.  [default: all]")
@connection_options()
def command(connection: Connection, session_id: str, new_id: str, at: int | None) -> None:
    """Start a new session with another's log, memory, policy and labels. They share nothing afterwards."""
    from dreamd_server.cli.views.terminal import counted

    with connection.open() as client:
        fork = client.session(session_id).fork(new_id, last_sequence=at).info()
    click.echo(f"Made {new_id!r}, with {counted(fork.last_sequence, 'message')}.")
