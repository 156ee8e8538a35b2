"""`dreamd export`."""

import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.new_file import new_file
from dreamd_server.cli.selection import label_option

if TYPE_CHECKING:
    import dreamd

_ATTEMPTS = 5
_HELD_IN_RAM_BYTES = 32 << 20


def _write(session: "dreamd.Session", file: IO[bytes]) -> list[str]:
    """Returns what was damaged. The session may be deleted meanwhile, so none of it is passed on until it is whole."""
    import tenacity

    from dreamd import Conflict

    is_conflict = tenacity.retry_if_exception_type(Conflict)
    for attempt in tenacity.Retrying(retry=is_conflict, stop=tenacity.stop_after_attempt(_ATTEMPTS), reraise=True):
        with attempt, tempfile.SpooledTemporaryFile(_HELD_IN_RAM_BYTES) as whole:
            for line in session.export_lines():
                whole.write(f"{line}\n".encode())
            whole.seek(0)
            shutil.copyfileobj(whole, file)
    return list(json.loads(line).get("damaged", ()))


@click.command("export")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@label_option("Only sessions with this label.")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="[default: standard output]")
@connection_options()
def command(connection: Connection, session_ids: tuple[str, ...], labels: dict[str, str], output: Path | None) -> None:
    """Write sessions as JSON Lines that `dreamd import` restores without loss. All of them, unless some are named."""
    from dreamd import Damaged, DreamdError, NotFound
    from dreamd_server.cli.views.terminal import complain, counted, progress

    if session_ids and labels:
        raise click.UsageError("name some sessions, or give --label, but not both")
    if not output and sys.stdout.isatty():
        raise click.UsageError("give --output FILE, or redirect the output")
    exported, faults = 0, []
    with connection.open() as client, ExitStack() as held:
        file = held.enter_context(held.enter_context(new_file(output)).open("wb")) if output else sys.stdout.buffer
        chosen = list(dict.fromkeys(session_ids)) or [found.session_id for found in client.sessions(labels=labels)]
        with progress("Exporting", len(chosen)) as advance:
            for session_id in chosen:
                try:
                    damaged = _write(client.session(session_id), file)
                    faults += [f"{name} is damaged in the store; the export marks it" for name in damaged]
                    exported += 1
                except NotFound:
                    if session_ids:  # otherwise it was deleted since the listing
                        raise
                except DreamdError as error:
                    if type(error) not in (Damaged, DreamdError):  # the others are no fault of this one session
                        raise
                    faults.append(f"session {session_id!r} is left out: {error}")
                advance(1)
    for fault in faults:
        complain(fault)
    click.echo(f"Exported {counted(exported, 'session')}.", err=True)
    if faults:
        raise SystemExit(1)
