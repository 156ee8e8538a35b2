"""`dreamd ui`."""

import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.prices import price_option

if TYPE_CHECKING:
    import dreamd
    from dreamd_server.savings import Price


@click.command("ui")
@click.argument("paths", metavar="[PATH...]", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="On 127.0.0.1.  [default: a free one]")
@price_option
@connection_options()
def command(connection: Connection, paths: tuple[Path, ...], port: int, prices: "Mapping[str, Price]") -> None:
    """See in a browser what the model saw, and what dreamd saved. It changes nothing.

    It shows a running sidecar, or else a replay of each PATH: any file or folder that `dreamd replay` takes.
    """
    if paths and connection.address:
        raise click.UsageError("give files to replay or a sidecar to show, not both")
    from dreamd_server.inspector.server import serve
    from dreamd_server.inspector.sidecar import Sidecar

    with _replayed(paths) if paths else connection.open() as client:
        title = f"Replay of {', '.join(path.absolute().name for path in paths)}" if paths else client.address
        sidecar = Sidecar(client, title, prices)
        sidecar.read("ListSessions", page_size=1)  # a wrong address or token is better told here than on the page
        serve(sidecar, port, lambda url: click.echo(f"Open {url}\nKeep the link to yourself. Ctrl-C stops the page."))


@contextmanager
def _replayed(paths: tuple[Path, ...]) -> Iterator["dreamd.Client"]:
    """A private sidecar, whose store holds a copy of the logs and so is erased at the end."""
    from dreamd_server.cli.replaying.run import fill_store
    from dreamd_server.cli.temporary_sidecar import temporary_sidecar
    from dreamd_server.cli.views.terminal import complain, counted, progress, remark
    from dreamd_server.proxy.choosing import LEAST_TOKENS

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="dreamd-ui-") as folder:
        report = fill_store(paths, store := Path(folder, "dreamd.db"), progress)
        for text in report.remarks:
            remark(text)
        for error in report.errors:
            complain(error)
        unstored = sum(not each.session_id for each in report.playbacks)
        if unstored:
            remark(
                f"Cannot show {counted(unstored, 'conversation')} under {LEAST_TOKENS:,} tokens of messages, which the"
                " proxy neither compacts nor stores. `dreamd import` takes logs of any size."
            )
        if unstored == len(report.playbacks):
            sys.exit(1)
        with temporary_sidecar("--store", str(store), "--proxy-ttl", "") as client:
            yield client
