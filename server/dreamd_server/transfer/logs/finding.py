"""Tells what a file holds, and finds the files that hold conversations in a folder."""

import io
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

import zstandard

from dreamd_server.transfer import lines
from dreamd_server.transfer.logs import claude_code, codex, pi
from dreamd_server.transfer.logs.rows import Flaw, decoded

_HEAD_BYTES = 64 * 1024
_OPENCODE_EXPORT = re.compile(
    rb'\s*\{\s*(?:"info"\s*:\s*\{.*?"ses_|"messages"\s*:\s*\[\s*\{\s*"(?:info|parts)".*?"(?:ses|msg)_)', re.DOTALL
)
_LIKE_MESSAGES = re.compile(rb'"(?:role|messages)"\s*:')
_DATABASES = (".db", ".sqlite", ".sqlite3")
# What the tools keep beside their logs.
_OTHER_LINES = re.compile(r"(prompt-)?(history|stash)|session_index|journal|frecency|skill-injections")
_OTHER_FOLDERS = re.compile(r"\.git|\.venv|node_modules|tool-results|tool-output|mcp-logs-.*")
_OTHER_FOLDERS_OF_A_HOME = {"plugins", "skills", "file-history", "telemetry", "statsig", "cache", "log", ".tmp"}


class Kind(Enum):
    TRANSCRIPT = auto()
    EXPORT = auto()
    CLAUDE_CODE = auto()
    CODEX = auto()
    PI = auto()
    OPENCODE_EXPORT = auto()
    DATABASE = auto()


LINE_READERS = {Kind.CODEX: codex, Kind.PI: pi, Kind.CLAUDE_CODE: claude_code}


def opened(path: Path) -> BinaryIO:
    """Codex compresses its older logs."""
    file = path.open("rb")
    return io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file)) if path.suffix == ".zst" else file


def kind_of(path: Path) -> Kind:
    """Tells a file's kind by its content. An unknown one counts as a transcript, whose reader says what is wrong."""
    with opened(path) as file:
        head = file.read(_HEAD_BYTES).removeprefix(BOM_UTF8)
    if head.startswith(b"SQLite format 3\0"):
        return Kind.DATABASE
    if _OPENCODE_EXPORT.match(head):
        return Kind.OPENCODE_EXPORT
    if not head.lstrip().startswith(b"{"):
        return Kind.TRANSCRIPT
    with opened(path) as file:
        first = next(line for raw in file if (line := raw.removeprefix(BOM_UTF8).strip()))
    if lines.opens_a_session(first):
        return Kind.EXPORT
    try:
        row = decoded(first, "")
    except Flaw:
        return Kind.TRANSCRIPT
    return next((kind for kind, reader in LINE_READERS.items() if reader.wrote(row)), Kind.TRANSCRIPT)


def files_in(folder: Path, errors: list[str]) -> Iterator[Path]:
    """The files that may hold conversations, at any depth."""

    def unreadable(error: OSError) -> None:
        errors.append(f"{error.filename}: cannot be read: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=unreadable):
        here = Path(parent)
        if here.name == "storage" and {"message", "part"} <= set(folders):
            if not any(here.parent.glob("opencode*.db")):  # which would have taken them over
                errors.append(f"{here}: is from an older OpenCode; start a newer one once, or use `opencode export`")
            folders.clear()
            continue
        others = _OTHER_FOLDERS_OF_A_HOME if {"projects", "sessions"} & set(folders) else ()
        folders[:] = sorted(name for name in folders if name not in others and not _OTHER_FOLDERS.fullmatch(name))
        for path in (here / name for name in sorted(files)):
            if path.name.lower().endswith((".jsonl", ".jsonl.zst", ".json", *_DATABASES)) and os.path.isfile(path):
                yield path


def is_a_bystander(path: Path) -> bool:
    """Whether a file that is no agent's log can be skipped in silence, since it is not meant as a transcript."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # so that UTF-16 is named as the fault
    if not head.strip() or path.suffix.lower() in _DATABASES:
        return True
    must_be_a_log = ".jsonl" in path.name.lower() and not _OTHER_LINES.fullmatch(path.stem)
    return not (must_be_a_log or _LIKE_MESSAGES.search(head))
