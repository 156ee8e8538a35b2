"""`dreamd serve`."""

import gc
import os
import signal
import sys
import threading
from dataclasses import Field, fields
from typing import Any

import click

from dreamd_server.settings import Settings

_STOP_SECONDS = 4  # Kubernetes may give a sidecar little more


def _option(setting: Field[Any]) -> click.Option:
    about = setting.metadata
    kind: Any = str
    if "choices" in about:
        kind = click.Choice(about["choices"])
    elif "least" in about:
        kind = (click.IntRange if setting.type is int else click.FloatRange)(about["least"], about.get("most"))
    return click.Option(
        [f"--{setting.name.replace('_', '-')}"],
        type=kind,
        default=setting.default,
        envvar=f"DREAMD_{setting.name.upper()}",
        help=about["help"],
        show_default=bool(setting.default),
        show_envvar=True,
    )


@click.command(params=[_option(setting) for setting in fields(Settings)])
def command(**values: Any) -> None:
    """Run the sidecar until SIGTERM or Ctrl-C."""
    from dreamd_server import logs
    from dreamd_server.api.server import serving

    settings, stop = Settings(**values), threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    logs.configure()
    with serving(settings) as sidecar:
        gc.freeze()  # full collections then skip all that was imported, and stall requests far less
        missing = f" ({settings.tokenizer} did not load; counts err high)" * (sidecar.tokenizer != settings.tokenizer)
        click.echo(
            f"dreamd listening on {sidecar.address} (ops on http://{sidecar.ops_address})\n"
            f"store: {sidecar.store}\nsummariser: {sidecar.summarizer}\ntokenizer: {sidecar.tokenizer}{missing}"
        )
        stop.wait()
        threading.Timer(_STOP_SECONDS, os._exit, [0]).start()  # all that was acknowledged is on disk
    sys.stderr.flush()
    os._exit(0)  # a normal exit would wait for every handler thread
