"""Real `dreamd run` processes of one user, with every upstream on loopback."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.sidecar import eventually

DREAMD = [sys.executable, "-m", "dreamd_server.cli"]
RUN = [*DREAMD, "run", "--"]
PUPPET = [sys.executable, str(Path(__file__).with_name("puppet.py"))]


class Holder:
    def __init__(self, data):
        self._lock = data / "holder.lock"

    @property
    def pid(self):
        return int(eventually(self._lock.read_text))

    @property
    def has_ended(self):
        with self._lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True

    def kill(self):
        """Returns once a run has started the next."""
        os.kill(killed := self.pid, signal.SIGKILL)
        eventually(lambda: self.pid != killed)


class Run:
    def __init__(self, command, environment, folder):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, env=environment, cwd=folder, text=True, process_group=0, **pipes)

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def ask(self, expression):
        self.tell(expression)
        return self.answer()

    def finish(self):
        """Returns its standard error."""
        return self.process.communicate()[1]


class User:
    def __init__(self, home, upstream):
        self.home, self.data = home, home / "data/dreamd"
        self.holder = Holder(self.data)
        self.environment = {
            **{name: os.environ[name] for name in ("PATH", "TIKTOKEN_CACHE_DIR")},
            "HOME": str(home),
            "XDG_DATA_HOME": str(self.data.parent),
            "OPENAI_BASE_URL": f"{upstream}/v1",
            "ANTHROPIC_BASE_URL": upstream,
            "DREAMD_TOKENIZER": "estimate",  # it starts sooner
        }
        self.runs = []

    def start(self, command=PUPPET, **variables):
        self.runs.append(Run([*RUN, *command], self.environment | variables, self.home))
        return self.runs[-1]

    def dreamd(self, *arguments):
        return subprocess.run(
            [*DREAMD, *arguments], env=self.environment, cwd=self.home, capture_output=True, text=True
        )

    def close(self):
        for run in self.runs:
            if run.process.poll() is None:
                os.killpg(run.process.pid, signal.SIGKILL)
            with run.process:
                pass
