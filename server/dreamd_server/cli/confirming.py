"""Asking a person before something is erased. A script is never asked."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    import dreamd

_SESSIONS_SHOWN = 10

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first, on a terminal.")


def is_at_terminal(stdin_is_taken: bool = False) -> bool:
    """A person who pipes the command its input is still there to be asked."""
    return bool(sys.stdin and sys.stdin.isatty()) or (stdin_is_taken and sys.stderr.isatty())


def amount(removals: "Sequence[dreamd.Removal]") -> str:
    from dreamd_server.cli.views.terminal import counted

    messages, notes = sum(each.messages for each in removals), sum(each.notes for each in removals)
    return counted(messages, "message") + (f" and {counted(notes, 'note')}" if notes else "")


def confirm(question: str, removals: "Sequence[dreamd.Removal]") -> None:
    """Lists the sessions, and ends the command unless the answer is yes."""
    from dreamd_server.cli.views.terminal import one_line

    for removal in removals[:_SESSIONS_SHOWN]:
        click.echo(f"  {one_line(removal.session_id).plain}: {amount([removal])}", err=True)
    if (hidden := len(removals) - _SESSIONS_SHOWN) > 0:
        click.echo(f"  and {hidden:,} more; --dry-run lists them all", err=True)
    with ExitStack() as opened:
        try:
            keyboard = sys.stdin if sys.stdin.isatty() else opened.enter_context(open("/dev/tty"))
        except OSError:
            raise click.ClickException("cannot ask on this terminal; give --yes") from None
        click.echo(f"{question} This cannot be undone. [y/N] ", nl=False, err=True)
        answer = keyboard.buffer.readline()
    if answer.strip().lower() not in (b"y", b"yes"):
        raise click.ClickException("nothing was erased")
