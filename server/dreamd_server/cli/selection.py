"""Choosing sessions by label."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _parse_labels(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, _, value = pair.partition("=")
        if not (key and value) or pair.encode(errors="replace").decode() != pair:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} is given two values, but a session has only one")
    return labels


def label_option(help: str) -> Callable[[F], F]:
    return click.option(
        "--label", "labels", metavar="KEY=VALUE", multiple=True, callback=_parse_labels, help=f"{help} Repeatable."
    )
