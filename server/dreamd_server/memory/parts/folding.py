"""Writing a shared folder once: `src/{app.py, db/{pool.py, rows.py}}`."""

from collections.abc import Iterable
from itertools import takewhile

_DEEPEST = 2  # beyond this a reader loses track of the braces


def folded(paths: Iterable[str], depth: int = 1) -> str:
    groups: dict[str, list[str]] = {}
    for path in sorted(paths):
        groups.setdefault(path[: path.find("/", 1) + 1] or path, []).append(path)
    return ", ".join(_group(members, depth) for members in groups.values())


def _group(paths: list[str], depth: int) -> str:
    if len(paths) == 1 or depth > _DEEPEST:
        return ", ".join(paths)
    levels = zip(*(path.rstrip("/").split("/")[:-1] for path in paths), strict=False)
    folder = "".join(f"{names[0]}/" for names in takewhile(lambda names: len(set(names)) == 1, levels))
    if not folder:
        return ", ".join(paths)
    return f"{folder}{{{folded((path[len(folder) :] for path in paths), depth + 1)}}}"
