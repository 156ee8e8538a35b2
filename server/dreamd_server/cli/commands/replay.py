"""`dreamd replay`."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json
from dreamd_server.cli.prices import price_option

if TYPE_CHECKING:
    from dreamd_server.cli.replaying.figures import Prices
    from dreamd_server.cli.replaying.run import Options, Report

_POLICY_HELP = {
    "max_context_tokens": "The budget.",
    "window_tokens": "The size of a window.",
    "dream_tokens": "The least history that is compacted after a task.",
    "memory_tokens": "The largest memory.",
    "keep_tasks": "Finished tasks that stay whole.",
}


def _policy_options(command: Callable[..., None]) -> Callable[..., None]:
    from dreamd_server.core.policy import RANGES

    for name, help in reversed(_POLICY_HELP.items()):
        flag = f"--{name.replace('_', '-')}"
        command = click.option(flag, type=click.IntRange(*RANGES[name]), metavar="N", help=help)(command)
    return command


@click.command("replay")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@_policy_options
@price_option
@click.option("--model", metavar="NAME", help="Summarise with this OpenAI-compatible model.")
@click.option(
    "--store", type=click.Path(path_type=Path), metavar="FILE", help="Keep the sessions in a new SQLite file."
)
@click.option("--keep", is_flag=True, help="With --address: leave the sessions there, for `dreamd show`.")
@json_option
@connection_options("Append everything to this sidecar, as transcripts. Its own sessions are not touched.")
def command(
    connection: Connection,
    paths: tuple[Path, ...],
    prices: "Prices",
    model: str | None,
    store: Path | None,
    keep: bool,
    as_json: bool,
    **policy: Any,
) -> None:
    """See what dreamd would have saved on recorded conversations. No agent model is called.

    Each PATH is a file or a folder: logs of Claude Code, Codex, pi or OpenCode, exports, or transcripts. A transcript
    is a JSON array of messages, JSON Lines, or an object with `messages`, in the OpenAI Chat, OpenAI Responses or
    Anthropic format.
    """
    if keep and not connection.address:
        raise click.UsageError("--keep needs --address; without one, --store FILE keeps the sessions")
    if model and connection.address:
        raise click.UsageError("--model cannot go with --address: that sidecar has its own summariser")
    if store and connection.address:
        raise click.UsageError("--store cannot go with --address: that sidecar has its own store")
    from dreamd_server.cli.replaying.run import Options, replay
    from dreamd_server.cli.views.replay import print_report
    from dreamd_server.cli.views.terminal import complain, progress

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that its sessions are deleted
    given = {name: value for name, value in policy.items() if value is not None}
    options = Options(given, prices, model or "", store, connection.open if connection.address else None, keep)
    report = replay(paths, options, progress)
    for error in report.errors:
        complain(error)
    if as_json:
        print_json(_as_json(report, options))
    else:
        print_report(report, options)
    if report.errors:
        sys.exit(1)


def _as_json(report: "Report", options: "Options") -> dict[str, object]:
    from dreamd_server.cli.replaying.figures import Savings
    from dreamd_server.savings import ANY_MODEL

    files = [vars(each) | vars(each.savings) for each in report.playbacks]
    return {
        "price_per_million": options.transcript_prices[ANY_MODEL].input,
        "files": [{name: value for name, value in file.items() if name != "savings"} for file in files],
        "total": Savings.sum([each.savings for each in report.playbacks]),
        "errors": report.errors,
        "remarks": report.remarks,
        "passed_over": report.passed_over,
        "repeated_calls": report.repeated_calls,
    }
