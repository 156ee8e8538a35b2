"""`dreamd replay`."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json

if TYPE_CHECKING:
    import dreamd
    from dreamd_server.cli.playback import Playback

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
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@_policy_options
@click.option(
    "--price",
    type=click.FloatRange(0, 1e6, min_open=True),
    default=3.0,
    show_default=True,
    metavar="USD",
    help="Of a million input tokens, for the bill.",
)
@click.option("--model", metavar="NAME", help="Have the temporary sidecar summarise with this OpenAI-compatible model.")
@click.option("--keep", is_flag=True, help="With --address: leave the sessions there, for `dreamd show`.")
@json_option
@connection_options("Use this sidecar, not a temporary one. Its sessions are not touched.")
def command(
    connection: Connection,
    files: tuple[Path, ...],
    price: float,
    model: str | None,
    keep: bool,
    as_json: bool,
    **policy: Any,
) -> None:
    """See what dreamd saves on recorded conversations.

    Each FILE is a JSON array of messages, JSON Lines, or an object with `messages`, in the OpenAI Chat, OpenAI
    Responses or Anthropic format. It is played through a real sidecar, and no agent model is called.
    """
    if keep and not connection.address:
        raise click.UsageError("--keep needs --address: a temporary sidecar keeps nothing")
    if model and connection.address:
        raise click.UsageError("--model cannot go with --address: that sidecar has its own summariser")
    from dreamd_server.cli.metering import savings
    from dreamd_server.cli.views.savings import playback_page, totals_page
    from dreamd_server.cli.views.terminal import console

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that its sessions are deleted
    show = (lambda _: None) if as_json else (lambda playback: console().print(playback_page(playback, price)))
    playbacks, errors = _play_all(connection, files, cast("dreamd.Policy", policy), model, keep, show)
    if as_json:
        print_json(
            {
                "price_per_million": price,
                "files": [vars(each) | vars(savings(each.calls, price)) for each in playbacks],
                "total": savings([call for each in playbacks for call in each.calls], price),
                "errors": errors,
            }
        )
    elif playbacks:
        console().print(totals_page(playbacks, price))
    if errors:
        sys.exit(1)


def _play_all(
    connection: Connection,
    files: tuple[Path, ...],
    policy: "dreamd.Policy",
    model: str | None,
    keep: bool,
    show: "Callable[[Playback], None]",
) -> "tuple[list[Playback], list[str]]":
    """A bad file is named, and the others go on."""
    from dreamd_server.cli.playback import play
    from dreamd_server.cli.temporary_sidecar import temporary_sidecar
    from dreamd_server.cli.views.terminal import complain, progress, remark, spinner
    from dreamd_server.errors import InvalidInput
    from dreamd_server.transfer.files import find, read

    sidecar = (
        connection.open if connection.address else partial(temporary_sidecar, *(["--model", model] if model else []))
    )
    found, remarks = find(files, takes_pipes=True), list[str]()
    playbacks, errors, client = [], found.errors, None
    for each in errors:
        complain(each)
    with ExitStack() as stack:
        for source in found.sources:
            try:
                for recording in read(source, remarks):
                    if client is None:
                        with spinner("Starting"):
                            client = stack.enter_context(sidecar())
                    with progress(source.path.name, len(recording.said)) as advance:
                        playbacks.append(play(client, source.name, recording, policy, keep, advance))
                    show(playbacks[-1])
            except InvalidInput as error:
                errors.append(str(error))
                complain(str(error))
    for each in remarks:
        remark(each)
    return playbacks, errors
