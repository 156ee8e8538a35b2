"""`dreamd unpin`."""

import click

from dreamd_server.cli.connection import Connection, connection_options


@click.command("unpin")
@click.argument("session_id", metavar="SESSION")
@click.argument("name")
@connection_options()
def command(connection: Connection, session_id: str, name: str) -> None:
    """Take a pin or a note out of every later context. `dreamd show` lists their names."""
    from dreamd import NotFound

    with connection.open() as client:
        session = client.session(session_id)
        info = session.info()  # asked first, since a retried unpin finds nothing
        if name not in (names := [*info.pins, *(note.name for note in info.notes)]):
            raise NotFound(f"session {session_id!r} has no pin or note {name!r}; it has {', '.join(names) or 'none'}")
        session.unpin(name)
    click.echo(f"Removed {name!r}.")
