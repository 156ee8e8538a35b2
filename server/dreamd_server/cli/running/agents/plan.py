"""A plan for starting an agent, and the reading of its arguments and settings."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.variables import Variables
from dreamd_server.errors import CannotStart


@dataclass(frozen=True)
class Plan:
    arguments: Sequence[str]  # without the program
    changes: Variables = field(default_factory=dict)  # to its environment
    own_variables: Variables = field(default_factory=dict)  # those that it takes from its settings
    note: str = ""  # for the user, before it starts


Planner = Callable[[Sequence[str], Variables, Doors], Plan]


def options(arguments: Sequence[str]) -> list[str]:
    return list(takewhile(lambda argument: argument != "--", arguments))


def with_options(arguments: Sequence[str], more: Sequence[str]) -> list[str]:
    """Adds options after the user's own, so that they win."""
    given = options(arguments)
    return [*given, *more, *arguments[len(given) :]]


def has_option(arguments: Sequence[str], *names: str) -> str:
    """The first of them that is given."""
    return next((name for argument in options(arguments) if (name := argument.partition("=")[0]) in names), "")


def values_of(arguments: Sequence[str], long: str, short: str = "") -> Iterator[str]:
    given = iter(options(arguments))
    for argument in given:
        if argument == long or (short and argument == short):
            yield next(given, "")
        elif argument.startswith(f"{long}="):
            yield argument.partition("=")[2]
        elif short and argument.startswith(short):
            yield argument.removeprefix(short).removeprefix("=")


def parsed(text: str, parse: Callable[[str], Any], source: object) -> dict[str, Any]:
    try:
        settings = parse(text) if text.strip() else {}
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise CannotStart(f"dreamd cannot parse {source}")
    return settings


def read_settings(path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return parsed(path.read_text("utf-8-sig", errors="replace"), parse, path)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise CannotStart(f"dreamd cannot read {path}: {error.strerror}") from None


def table(settings: Any, *keys: str) -> dict[str, Any]:
    """Empty if there is no table under these keys."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def dotenv_sets(path: Path, names: Sequence[str]) -> str:
    """The first of these variables that the file sets, if there is such a file."""
    with suppress(OSError):
        setting = re.compile(rf"^[ \t]*(?:export +)?({'|'.join(names)}) *[=:]", re.M)
        if names and path.is_file() and (found := setting.search(path.read_text(errors="replace"))):
            return found[1]
    return ""


def home(environment: Variables) -> Path:
    return Path(environment.get("HOME") or Path.home())


def folders_upward() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]
