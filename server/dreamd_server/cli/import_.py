"""`dreamd import`."""

from collections import Counter
from pathlib import Path

import click

from dreamd_server.cli.connection import Connection, connection_options


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check everything, and keep nothing.")
@connection_options()
def command(connection: Connection, files: tuple[Path, ...], dry_run: bool) -> None:
    """Load exports, and plain transcripts, which take their file's name as session id.

    Each session arrives whole or not at all, and one that is already there is skipped, so it is safe to run again.
    """
    import dreamd
    from dreamd_server.cli.views.terminal import complain, counted, progress
    from dreamd_server.errors import InvalidInput
    from dreamd_server.transfer.files import sessions_in

    tally: Counter[str] = Counter()
    with connection.open() as client:
        for path in files:
            try:
                found = sessions_in(path)
            except InvalidInput as error:
                complain(str(error))
                tally["failed"] += 1
                continue
            with progress(path.name, len(found)) as advance:
                for where, lines in found:
                    try:
                        tally["new" if client.import_lines(lines, dry_run=dry_run).created else "there"] += 1
                    except (InvalidInput, dreamd.InvalidInput, dreamd.AlreadyExists, dreamd.Conflict) as error:
                        complain(f"{where}: {error}")
                        tally["failed"] += 1
                    advance(1)
    click.echo(
        f"{'Would import' if dry_run else 'Imported'} {counted(tally['new'], 'session')}; "
        f"{tally['there']:,} already there, {tally['failed']:,} failed."
    )
    if tally["failed"]:
        raise SystemExit(1)
