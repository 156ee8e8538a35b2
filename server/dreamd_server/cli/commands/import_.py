"""`dreamd import`."""

from collections import Counter
from pathlib import Path

import click

from dreamd_server.cli.connection import Connection, connection_options


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--dry-run", is_flag=True, help="Check everything, and keep nothing.")
@connection_options()
def command(connection: Connection, paths: tuple[Path, ...], dry_run: bool) -> None:
    """Load exports, plain transcripts, and the logs of Claude Code, Codex, pi and OpenCode, from files or folders.

    Each session arrives whole or not at all, and one that is already there is skipped, so it is safe to run again.
    """
    from dreamd_server.cli.importing import Outcome, import_source
    from dreamd_server.cli.views.terminal import complain, counted, progress, remark
    from dreamd_server.transfer import files

    found, remarks = files.find(paths), list[str]()
    tally = Counter({Outcome.FAILED: len(found.errors)})
    for error in found.errors:
        complain(error)
    with connection.open() as client, progress("Importing", len(found.sources)) as advance:
        for source in found.sources:
            for outcome, error in import_source(client, source, dry_run, remarks):
                tally[outcome] += 1
                if error:
                    complain(error)
            advance(1)
    for each in remarks:
        remark(each)
    if found.passed_over:
        remark(f"Passed over {counted(found.passed_over, 'file')} with no conversation.")
    extended = f"{tally[Outcome.EXTENDED]:,} extended, " if tally[Outcome.EXTENDED] else ""
    click.echo(
        f"{'Would import' if dry_run else 'Imported'} {counted(tally[Outcome.NEW], 'session')}; "
        f"{extended}{tally[Outcome.THERE]:,} already there, {tally[Outcome.FAILED]:,} failed."
    )
    if tally[Outcome.FAILED]:
        raise SystemExit(1)
