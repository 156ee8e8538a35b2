"""What a tool call did, as far as its name, arguments and output tell."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple, Self

from msgspec import Struct

from dreamd_server.memory.facts import shell
from dreamd_server.memory.facts.safe_text import clean

_LARGEST_JSON_CHARS = 300_000  # beyond this an output is read as plain text
_KEY = re.compile(r"[\w.-]{1,40}")
_NAME_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_WRITING = {"edit", "write", "create", "replace", "insert", "patch", "append", "save", "delete", "remove", "move"}
_CHANGING = _WRITING | {"update", "alter", "drop", "set", "cancel", "send", "add"}
_READING = {"read", "view", "open", "get", "fetch", "list", "ls", "describe"}
_LOOKING = _READING | {"search", "find", "grep", "glob", "query", "lookup", "select", "explain"}
_BOOKKEEPING = re.compile(
    r"think|wait|poll|sleep|write stdin|update plan|todo ?(?:write|read)"
    r"|(?:write|read) todos|(?:manage|update) todo list",
    re.I,
)
_SQL = re.compile(r"\s*(select|explain|insert|update(?=.{1,80} set )|delete from|create|alter|drop)\b", re.I)
_PATH_KEY = re.compile(r"(?:^|[_.-]|(?<=[a-z])(?=[A-Z]))(?i:(?:file)?path|file(?:_?name)?)$")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.{1,300})$", re.M)
_PRINTED_FILE = re.compile(
    r"(?:cat|nl -ba|sed -n \S+|(?:head|tail)(?: -n)?(?: -?\d+)?) ([\w./@~-]{1,300}\.\w+)(?: \||$)"
)
_FAILURE = re.compile(
    r"\A\W{0,4}(?:\w{0,30}error|exception|traceback|fatal)\b"
    r"(?!\W{1,4}(?:null|false|none)\b|\": ?(?:\"\"|0\b|\[\]|\{\}))"
    r"|\bexit(?:ed with)?[ _]code\W{1,3}[1-9]",
    re.I,
)


class Field(NamedTuple):
    """One scalar of a JSON value. An item of a list has the list's key."""

    parent: str
    key: str
    value: str
    record: int = 0  # numbers the objects, from 0


def fields_of(text: str) -> list[Field] | None:
    """The scalars of a JSON object or array, or of JSON Lines, outermost first. None for any other text."""
    if len(text) > _LARGEST_JSON_CHARS or not text.lstrip().startswith(("{", "[")):
        return None
    for document in (text, f"[{','.join(text.strip().splitlines())}]"):
        with suppress(ValueError, RecursionError):
            return list(_scalars(json.loads(document, parse_int=str, parse_float=str)))
    return None


def _scalars(root: object) -> Iterator[Field]:
    waiting = deque([("", "", root, 0)])
    records = count()
    while waiting:
        parent, key, value, record = waiting.popleft()
        if isinstance(value, dict):
            record = next(records)
            waiting.extend((key, name if _KEY.fullmatch(name) else "", item, record) for name, item in value.items())
        elif isinstance(value, list):
            waiting.extend((parent, key, item, record) for item in value)
        elif value is not None:
            yield Field(parent, key, value if isinstance(value, str) else json.dumps(value), record)


class ToolUse(Struct):
    name: str = ""  # empty for an output whose call is unknown
    arguments: str = ""
    inputs: list[Field] = []
    output: str | None = None  # None while, or if, no result has come
    failed: bool = False

    @classmethod
    def of(cls, name: str, arguments: str) -> Self:
        inputs = fields_of(arguments)
        return cls(clean(name), arguments, [Field("", "", arguments)] if inputs is None else inputs)

    def answered(self, output: str, is_error: bool) -> Self:
        self.output = output
        self.failed = is_error or bool(_FAILURE.search(output[:160]))
        return self

    @property
    def command(self) -> str:
        return " ".join(field.value for field in self.inputs if field.key in ("command", "cmd"))

    @property
    def _verbs(self) -> set[str]:
        """An editor tool may name its action in an argument."""
        actions = [f.value for f in self.inputs if f.key in ("command", "action", "type") and _KEY.fullmatch(f.value)]
        statements = [found[1] for f in self.inputs if f.key in ("query", "sql") and (found := _SQL.match(f.value))]
        return {word.lower() for word in _NAME_WORDS.findall(" ".join([self.name, *actions, *statements]))}

    @property
    def only_looks(self) -> bool:
        verbs = self._verbs
        return bool(verbs & _LOOKING or self._printed) and not verbs & _CHANGING

    @property
    def is_bookkeeping(self) -> bool:
        return bool(_BOOKKEEPING.fullmatch(" ".join(_NAME_WORDS.findall(self.name))))

    @property
    def files(self) -> list[str]:
        named = (f.value for f in self.inputs if _PATH_KEY.search(f.key) and 0 < len(f.value) <= 300)
        return [*(path for path in named if path.isprintable()), *self._patched, *self._printed]

    @property
    def _printed(self) -> list[str]:
        printed = _PRINTED_FILE.match(self.command)
        return [printed[1]] if printed and shell.only_reads(self.command) else []

    @property
    def _patched(self) -> list[str]:
        return [clean(path).strip() for field in self.inputs for path in _PATCHED_FILE.findall(field.value)]

    @property
    def changed_files(self) -> list[str]:
        if self.failed or self.output is None:
            return []
        return self.files if self._verbs & _WRITING else self._patched
