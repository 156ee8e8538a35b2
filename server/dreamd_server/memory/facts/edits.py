"""What an edit puts into a file and takes out of it, by the call's own arguments."""

import re
from typing import NamedTuple

from dreamd_server.memory.facts.fact import Call
from dreamd_server.memory.facts.names import defined_in

_OLD_KEY = re.compile(r"old|search|before", re.I)
_NEW_KEY = re.compile(r"new|content|text|code|replace(?!_?all)|after", re.I)
_FILE_IN_A_PATCH = re.compile(r"^\*\*\* (Add|Update|Delete) File: ", re.M)
_MOST_CHARS_READ = 200_000


class Change(NamedTuple):
    path: str
    added_lines: list[str]
    added_names: list[str]
    removed_names: list[str]
    deletes_file: bool = False


def changes_of(call: Call) -> list[Change]:
    patch = next((field.value for field in call.arguments if _FILE_IN_A_PATCH.search(field.value[:1_000])), "")
    if not patch:
        old = "\n".join(field.value for field in call.arguments if _OLD_KEY.match(field.key))
        new = "\n".join(f.value for f in call.arguments if _NEW_KEY.search(f.key) and not _OLD_KEY.match(f.key))
        only = len(call.files) == 1
        return [_change(path, old * only, new * only) for path in call.files]
    _, *sections = _FILE_IN_A_PATCH.split(patch[:_MOST_CHARS_READ])
    changes = {path: Change(path, [], [], []) for path in call.files}
    for verb, section in zip(sections[::2], sections[1::2], strict=True):
        path, *lines = section.split("\n")
        if path.strip() in changes:
            old, new = ("\n".join(line[1:] for line in lines if line.startswith(sign)) for sign in "-+")
            changes[path.strip()] = _change(path.strip(), old, new)._replace(deletes_file=verb == "Delete")
    return list(changes.values())


def _change(path: str, old: str, new: str) -> Change:
    old, new = old[:_MOST_CHARS_READ], new[:_MOST_CHARS_READ]
    old_lines = set(map(str.strip, old.split("\n")))
    added = [line for line in map(str.strip, new.split("\n", 200)) if line and line not in old_lines]
    before, after = dict.fromkeys(defined_in(old)), dict.fromkeys(defined_in(new))
    return Change(path, added, [name for name in after if name not in before], [n for n in before if n not in after])
