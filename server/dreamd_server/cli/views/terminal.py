"""The console, and the one way that text from outside gets onto it."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

# Control characters but tab and line feed, those that reorder or hide text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")
_WIDEST = 120


def console(stderr: bool = False) -> Console:
    """It reads no markup, so a string is only ever text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    terminal = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if terminal.width > _WIDEST:
        terminal.width = _WIDEST
    return terminal


def plain(text: str, style: str = "") -> Text:
    """Outside text, with anything that could act on a terminal spelled out."""
    return Text(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")), style)


def one_line(text: str, style: str = "") -> Text:
    return plain(re.sub(r"[ \t\r\n]+", " ", text).strip(" "), style)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(*headers: str) -> Table:
    """A header that starts with ">" is a column of figures."""
    made = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="bold",
        border_style="dim",
    )
    for header in headers:
        justify: JustifyMethod = "right" if header.startswith(">") else "left"
        made.add_column(header.removeprefix(">"), justify=justify, no_wrap=justify == "right", overflow="fold")
    return made


def complain(text: str) -> None:
    console(stderr=True).print(Text.assemble(("Error: ", "bold red"), one_line(text)), soft_wrap=True)


def remark(text: str) -> None:
    console(stderr=True).print(one_line(text, "dim"), soft_wrap=True)


@contextmanager
def spinner(title: str) -> Iterator[None]:
    with console(stderr=True).status(title):
        yield


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error that goes away when done. Yields the function that advances it."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    terminal = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(one_line(title).plain, total=total))
