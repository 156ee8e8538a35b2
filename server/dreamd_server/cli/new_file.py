"""Writes a file of users' data: private, never over another file, and whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yields an empty draft beside it, which takes its name if all goes well."""
    if path.exists():
        raise click.ClickException(f"{path} already exists; choose another name")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder, "draft")
            draft.touch(mode=0o600)
            yield draft
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(path)
        folder_handle = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder_handle)  # or a power cut could take the name away again
        os.close(folder_handle)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
