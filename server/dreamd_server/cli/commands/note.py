"""`dreamd note`."""

import click

from dreamd_server.cli.connection import Connection, connection_options


@click.command("note")
@click.argument("session_id", metavar="SESSION")
@click.argument("text")
@connection_options()
def command(connection: Connection, session_id: str, text: str) -> None:
    """Add a correction to every later context, where it outranks the memory.

    Prints its name, which `dreamd unpin` takes.
    """
    with connection.open() as client:
        click.echo(client.session(session_id).note(text).name)
