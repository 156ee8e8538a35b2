"""Each client's runner: a process that answers steps, one JSON line each. clients/README.md has the protocol."""

import shutil
import subprocess
import sys

from tests.polyglot.expectations import ROOT
from tests.sidecar import clean_environment

RUNNERS = {
    "python": (ROOT, [sys.executable, "-m", "tests.polyglot.runner"]),
    "typescript": (ROOT / "clients/typescript", ["npm", "run", "--silent", "scenario"]),
    "go": (ROOT / "clients/go", ["go", "run", "./internal/scenario"]),
}


def is_installed(client):
    """Whether the runner starts without a download."""
    folder, (program, *_) = RUNNERS[client]
    if not shutil.which(program):
        return False
    if client == "go":
        listing = ["go", "list", "-deps", "./internal/scenario"]
        offline = clean_environment(GOPROXY="off", GOTOOLCHAIN="local")
        return subprocess.run(listing, cwd=folder, env=offline, capture_output=True).returncode == 0
    return client == "python" or (folder / "node_modules").is_dir()


def started(client, address):
    folder, command = RUNNERS[client]
    environment = clean_environment(DREAMD_ADDRESS=address)
    return subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
