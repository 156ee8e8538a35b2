"""`dreamd redact`. Nothing that it prints holds the text."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import click

from dreamd_server import limits
from dreamd_server.cli.confirming import amount, confirm, is_at_terminal, yes_option
from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.selection import label_option

if TYPE_CHECKING:
    import dreamd

_NUMBER = click.IntRange(1, 2**63 - 1)


@dataclass(frozen=True)
class _Redaction:
    client: "dreamd.Client"
    session_id: str
    labels: dict[str, str]
    text: str
    sequences: tuple[int, ...]
    branch: int

    def run(self, dry_run: bool = False) -> "list[dreamd.Removal]":
        if self.labels:
            return self.client.redact(self.text, labels=self.labels, dry_run=dry_run)
        return self._run_in(self.session_id, dry_run)

    def run_if_confirmed(self) -> "list[dreamd.Removal]":
        """Only the sessions and the numbered messages that the person was asked about are touched."""
        from dreamd import NotFound

        numbered = self._numbered()
        if not (found := self.run(dry_run=True)):
            return self.run()  # it finishes one that was cut short
        confirm(f"Redact {_extent(found)}?", found)
        if self._numbered() != numbered:
            raise click.ClickException("other messages have those numbers by now; nothing was erased")
        removals = []
        for each in found:
            with suppress(NotFound):
                removals += self._run_in(each.session_id, dry_run=False)
        return removals

    def _run_in(self, session_id: str, dry_run: bool) -> "list[dreamd.Removal]":
        session = self.client.session(session_id)
        removal = session.redact(self.text, sequences=self.sequences, branch=self.branch, dry_run=dry_run)
        return [removal] if removal.messages or removal.notes else []

    def _numbered(self) -> list[object]:
        session = self.client.session(self.session_id)
        return [entry.message for at in self.sequences for entry in session.log(at, at, branch=self.branch)]


@click.command("redact")
@click.argument("words", metavar="[SESSION] [TEXT]", nargs=-1)
@label_option("Every session with this label, in the place of SESSION.")
@click.option("--file", type=click.File("rb"), help="A file in UTF-8 that holds the text.")
@click.option("--message", "sequences", type=_NUMBER, metavar="N", multiple=True, help="Empty message N. Repeatable.")
@click.option("--branch", type=_NUMBER, metavar="N", help="The branch on which --message counts.  [default: the log]")
@click.option("--dry-run", is_flag=True, help="List the sessions that would change, and count.")
@yes_option
@connection_options()
def command(
    connection: Connection,
    words: tuple[str, ...],
    labels: dict[str, str],
    file: BinaryIO | None,
    sequences: tuple[int, ...],
    branch: int | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """Erase a text for good from every branch, memory and note, or all that some messages say.

    Leave TEXT out, since the shell's history and `ps` would keep it. It is then asked for without an echo, or read
    from standard input.
    """
    if not (words or labels):
        raise click.UsageError("name a session, or give --label")
    session_id, *texts = ("", *words) if labels else words
    if len(texts) + bool(file) + bool(sequences) > 1:
        raise click.UsageError("give one TEXT in quotes, --file or --message; and a session or --label, but not both")
    if (sequences and labels) or (branch and not sequences):
        raise click.UsageError("--message goes with one session, and --branch with --message")
    if not (texts or file or sequences or is_at_terminal()):
        file = sys.stdin.buffer
    text = "" if sequences else texts[0] if texts else _read(file) if file else _asked_for()
    if not (sequences or text.strip()):
        raise click.UsageError("the text to redact is empty")

    with connection.open() as client:
        redaction = _Redaction(client, session_id, labels, text, sequences, branch or 0)
        asks = not (yes or dry_run) and is_at_terminal(stdin_is_taken=file is sys.stdin.buffer)
        removals = redaction.run_if_confirmed() if asks else redaction.run(dry_run)
    for removal in removals if dry_run else ():
        click.echo(removal.session_id)
    if removals:
        click.echo(f"{'Would redact' if dry_run else 'Redacted'} {_extent(removals)}.", err=dry_run)
    else:
        hint = " Case and spaces count." if text else ""
        click.echo(f"Found nothing to redact.{hint}", err=dry_run)


def _asked_for() -> str:
    typed: str = click.prompt("Text to redact (not shown)", "", hide_input=True, show_default=False, err=True)
    return typed.strip()


def _read(file: BinaryIO) -> str:
    """Without what an editor or `echo` puts around it."""
    if len(data := file.read(2 * limits.TEXT_ARGUMENT_BYTES)) == 2 * limits.TEXT_ARGUMENT_BYTES:
        raise click.UsageError(f"the text has more than {limits.TEXT_ARGUMENT_BYTES:,} bytes; use --message")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:  # as UTF-16 has, which may well decode and would match nothing
            return data.decode("utf-8-sig").strip()
    raise click.UsageError("the text is not in UTF-8; save it in that encoding")


def _extent(removals: "list[dreamd.Removal]") -> str:
    from dreamd_server.cli.views.terminal import counted

    return f"{amount(removals)} in {counted(len(removals), 'session')}"
