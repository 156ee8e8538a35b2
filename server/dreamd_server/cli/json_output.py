"""Output for scripts."""

import json
from datetime import datetime
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    names = value.__struct_fields__ if hasattr(value, "__struct_fields__") else value.__dataclass_fields__
    return {name: getattr(value, name) for name in names}


def print_json(value: object) -> None:
    """One line of ASCII, so that no stored text can act on a terminal. It takes dataclasses, structs and times."""
    click.echo(json.dumps(value, default=_plain))
