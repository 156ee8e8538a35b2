"""`dreamd compact`."""

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json


@click.command("compact")
@click.argument("session_id", metavar="SESSION")
@click.option("--instructions", metavar="TEXT", default="", help="What the summariser should focus on.")
@click.option("--wait/--no-wait", default=True, show_default=True, help="Wait until the checkpoints are committed.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait.",
)
@json_option
@connection_options()
def command(
    connection: Connection, session_id: str, instructions: str, wait: bool, timeout: float, as_json: bool
) -> None:
    """Compact a session now, up to its kept tasks.

    No message is deleted: the log stays whole and searchable.
    """
    import dreamd
    from dreamd_server.cli.views.session import compaction_page
    from dreamd_server.cli.views.terminal import console, one_line, spinner

    with connection.open() as client:
        session = client.session(session_id)
        before = session.info().usage
        try:
            with spinner("Compacting"):
                checkpoints = session.compact(wait=wait, instructions=instructions, timeout=timeout)
            is_late = wait and any(checkpoint.state == "pending" for checkpoint in checkpoints)
        except dreamd.DeadlineExceeded:
            is_late = True
        after = session.info()
    if is_late:
        cause = f" ({one_line(after.last_error).plain})" if after.last_error else ""
        raise dreamd.DeadlineExceeded(f"not done after {timeout:g} s{cause}; it goes on, and `dreamd show` follows it")
    if as_json:
        print_json({"before": before, "after": after.usage, "checkpoints": checkpoints})
    else:
        console().print(compaction_page(before, after.usage, checkpoints))
