"""Where the runs of one user meet."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from dreamd_server.errors import CannotStart

_LONGEST_PATH_BYTES = 64  # leaves room for the names below, since a socket's path may have only about 100


@dataclass(frozen=True)
class Folder:
    data: Path
    sockets: Path
    store: str

    @property
    def lock(self) -> Path:
        """The holder has it for its whole life, and writes its process id there."""
        return self.data / "holder.lock"

    @property
    def log(self) -> Path:
        return self.data / "holder.log"

    @property
    def control(self) -> str:
        return str(self.sockets / "holder.sock")

    @property
    def grpc_address(self) -> str:
        return f"unix:{self.sockets / 'grpc.sock'}"


def _made_private(path: Path) -> Path:
    path.mkdir(0o700, parents=True, exist_ok=True)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise CannotStart(f"{path} is not a folder of your own")
    path.chmod(0o700)
    return path


def users_folder() -> Folder:
    data = platformdirs.user_data_path("dreamd").resolve()
    try:
        sockets = _made_private(data)
        if len(os.fsencode(data)) > _LONGEST_PATH_BYTES:
            # Not TMPDIR: it may be as long, and may differ between runs.
            sockets = _made_private(Path("/tmp", f"dreamd-{hashlib.sha256(os.fsencode(data)).hexdigest()[:16]}"))
    except OSError as error:
        raise CannotStart(f"cannot use {data}: {error.strerror}") from None
    return Folder(data, sockets, str(data / "dreamd.db"))


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Private to one run, and short enough for sockets."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_PATH_BYTES
    with tempfile.TemporaryDirectory("", "dreamd-run-", None if is_short else "/tmp", True) as path:
        yield Path(path)


def passing_folder(scratch: Path) -> Folder:
    """For a holder that serves one run, and keeps nothing."""
    return Folder(scratch, scratch, "memory")
