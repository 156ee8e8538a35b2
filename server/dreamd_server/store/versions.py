"""A store's schema has a version, and names the oldest version that may still use it.

A migration shuts out every dreamd that does not know it, unless its first line names an older one: `-- oldest: 2`.
"""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from dreamd_server.errors import CannotStart


class Version(NamedTuple):
    number: int  # 0 for an empty store
    oldest: int

    def check(self, known: int, store_name: str) -> None:
        if self.oldest > known:
            raise CannotStart(
                f"{store_name} has schema version {self.number}, which needs a dreamd of schema {self.oldest} "
                f"or later, and this one has {known}; upgrade dreamd, or restore a backup"
            )


def migrations(package: str) -> list[str]:
    """Migration N takes the schema from version N-1 to N."""
    scripts = sorted(files(package).joinpath("migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text() for script in scripts]


def version_after(scripts: Sequence[str]) -> Version:
    named = [re.match(r"-- oldest: (\d+)\n", script) for script in scripts]
    return Version(len(scripts), max(int(found[1]) if found else number for number, found in enumerate(named, start=1)))
