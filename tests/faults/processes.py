"""Starting `dreamd serve` in order to be refused, and looking at processes."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.needs import require
from tests.sidecar import SERVE, Sidecar, clean_environment


def refusal_to_start(folder, *arguments, **settings):
    """The one line that it prints before it exits."""
    variables = Sidecar(folder, **{"tokenizer": "estimate"} | settings).variables
    done = subprocess.run(
        [*SERVE, *arguments], env=clean_environment(**variables), cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert done.returncode > 0 and not done.stdout
    (line,) = done.stderr.splitlines()
    return line


def require_linux():
    require(sys.platform == "linux", "needs /proc and prlimit")


def _status(pid):
    with suppress(OSError):
        return dict(re.findall(r"^(\w+):\s+(\S+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE))
    return {}


def children(pid):
    pids = (int(folder.name) for folder in Path("/proc").iterdir() if folder.name.isdigit())
    return [other for other in pids if _status(other).get("PPid") == str(pid) and is_running(other)]


def is_running(pid):
    return _status(pid).get("State", "Z") != "Z"


def size_bytes(pid, field="VmRSS"):
    return int(_status(pid)[field]) * 1024
