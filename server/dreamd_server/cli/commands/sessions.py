"""`dreamd sessions`."""

from itertools import islice

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json
from dreamd_server.cli.selection import label_option


@click.command("sessions")
@label_option("Only sessions with this label.")
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.  [default: 200; all with --json]"
)
@json_option
@connection_options()
def command(connection: Connection, labels: dict[str, str], limit: int | None, as_json: bool) -> None:
    """List sessions, with their sizes."""
    with connection.open() as client:
        listing = client.sessions(labels=labels)
        sessions = list(islice(listing, limit or (None if as_json else 200)))
        if as_json:
            print_json(sessions)
            return
        has_more = next(listing, None) is not None

    from dreamd_server.cli.views.listing import sessions_table
    from dreamd_server.cli.views.terminal import console

    console().print(sessions_table(sessions, has_more, is_filtered=bool(labels)))
