"""`dreamd serve`."""

import gc
import math
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any

import click

from dreamd_server.settings import Settings

STOP_SECONDS = 4  # Kubernetes may give a sidecar little more
# A request takes the GIL dozens of times, and each time waits this long for a thread that is busy with a large one.
_SWITCH_SECONDS = 0.0005


def share_the_gil() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Threads switch only in Python code. Parsing a million lists is one C call that spends most of its time in
    # collections, so a callback, though it does nothing, lets others run between them.
    gc.callbacks.append(lambda *_: None)


def _finite(_: click.Context, __: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter(f"{value} is not a finite number")
    return value


class _MayBeEmpty(click.Option):
    """click takes an empty variable for one that is not set."""

    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        return os.environ.get(str(self.envvar))


def _option(setting: Field[Any]) -> click.Option:
    about = setting.metadata
    kind: Any = str
    if "choices" in about:
        kind = click.Choice(about["choices"])
    elif "least" in about:
        kind = (click.IntRange if setting.type is int else click.FloatRange)(about["least"], about.get("most"))
    return (_MayBeEmpty if about.get("may_be_empty") else click.Option)(
        [f"--{setting.name.replace('_', '-')}"],
        type=kind,
        callback=_finite if setting.type is float else None,
        default=setting.default,
        envvar=f"DREAMD_{setting.name.upper()}",
        help=about["help"],
        show_default=bool(setting.default),
        show_envvar=True,
    )


def _on_stop(action: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: action())


@click.command(params=[_option(setting) for setting in fields(Settings)])
def command(**values: Any) -> None:
    """Run the sidecar until SIGTERM or Ctrl-C."""
    _on_stop(lambda: os._exit(0))  # until it serves, there is nothing to finish
    from dreamd_server import logs
    from dreamd_server.api.server import serving

    settings = Settings(**values)
    # Any thread may receive a signal, and Python's handler would then wait for the sleeping main thread for ever.
    stops, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    logs.configure()
    share_the_gil()
    with serving(settings) as sidecar:
        _on_stop(lambda: None)
        gc.freeze()  # full collections then skip all that was imported, and stall requests far less
        missing = (
            f" ({settings.tokenizer} did not load; counts err high)" if sidecar.tokenizer != settings.tokenizer else ""
        )
        ops = f" (ops on http://{sidecar.ops_address})" if sidecar.ops_address else ""
        proxy = f"\nproxy: {sidecar.proxy_url}" if sidecar.proxy_url else ""
        click.echo(
            f"dreamd listening on {sidecar.address}{ops}\n"
            f"store: {sidecar.store}\nsummariser: {sidecar.summarizer}\ntokenizer: {sidecar.tokenizer}{missing}{proxy}"
        )
        stops.recv(1)
        threading.Timer(STOP_SECONDS, os._exit, [0]).start()  # all that was acknowledged is on disk
    os._exit(0)  # a normal exit would wait for every handler thread
