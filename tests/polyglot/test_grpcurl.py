"""Runs the walk-through of docs/other-languages.md as it is printed."""

import json
import os
import re
import shutil
import subprocess

from tests.needs import require
from tests.polyglot.expectations import ROOT, narrowed
from tests.sidecar import clean_environment

PATH = os.pathsep.join([str(ROOT / ".venv/grpcurl/bin"), os.environ["PATH"]])
# A command follows "$ " and goes on over indented lines. A line of JSON after it is a part of its answer.
STEP = re.compile(r"^\$ (.*(?:\n +.*)*)(?:\n(\{.*))?", re.MULTILINE)


def test_walk_through_gives_the_answers_that_it_shows(sidecar):
    require(shutil.which("grpcurl", path=PATH), "grpcurl is not installed; .ci/grpcurl.sh installs it")
    steps = STEP.findall((ROOT / "docs/other-languages.md").read_text(encoding="utf-8"))
    script = "".join(f"{command}\nprintf '\\0'\n" for command, _ in steps)
    environment = clean_environment(PATH=PATH, DREAMD_ADDRESS=sidecar.address)

    run = subprocess.run(["sh", "-ec", script], env=environment, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    outputs = run.stdout.split("\0")[:-1]
    assert any(outputs)
    for (command, shown), output in zip(steps, outputs, strict=True):
        expected = json.loads(shown or "null")
        assert narrowed(json.loads(output or "null"), expected) == expected, command
