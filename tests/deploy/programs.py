"""Runs the outside programs that .ci/deploy.sh installs, on loopback."""

import os
import shutil
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.needs import require
from tests.sidecar import eventually

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    found = shutil.which(name, path=f"{ROOT / '.venv/deploy-tools/bin'}{os.pathsep}{os.environ['PATH']}")
    require(found, f"needs {name}, which .ci/deploy.sh installs")
    return found


def attempt(name, *arguments, **options):
    return subprocess.run([program(name), *map(str, arguments)], capture_output=True, text=True, **options)


def run(name, *arguments, **options):
    done = attempt(name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(command, log, is_ready, seconds=60, **options):
    def has_started():
        assert process.poll() is None, log.read_text()[-2_000:]
        try:
            return is_ready()
        except OSError:
            return False

    with open(log, "ab") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            eventually(has_started, seconds)
            yield process
        finally:
            process.kill()


def fetch(url, data=None):
    with _direct.open(url, data, timeout=60) as response:
        return response.read().decode()
