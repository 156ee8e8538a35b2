"""`dreamd backup`."""

from pathlib import Path

import click

from dreamd_server.cli.new_file import new_file
from dreamd_server.settings import Settings


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--store", default=Settings.store, envvar="DREAMD_STORE", show_default=True, show_envvar=True, metavar="PATH"
)
def command(file: Path, store: str) -> None:
    """Copy a SQLite store to FILE, as of one moment, while it stays in use. To restore, serve the copy."""
    from dreamd_server.cli.views.terminal import complain
    from dreamd_server.store.sqlite import backup

    if store == "memory" or "://" in store:
        raise click.ClickException(
            "only a SQLite file can be backed up; use `dreamd export`, or pg_dump for PostgreSQL"
        )
    with new_file(file) as draft:
        backup.copy(Path(store).expanduser(), draft)
    click.echo(f"Copied the store to {click.format_filename(file)} ({file.stat().st_size:,} bytes).")
    damaged = backup.damaged(file)
    for name in damaged:
        complain(f"{name} is damaged, in the store and in this copy; keep your earlier backups")
    if damaged:
        raise SystemExit(1)
