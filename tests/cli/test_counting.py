import json
import os
import subprocess
import sys

import pytest

from tests import vocabulary
from tests.cli.test_replay_logs import working
from tests.client.chat import tasks
from tests.transfer.logs.writers import write

WARNING = "vocabulary did not load"


@pytest.fixture
def offline(tmp_path):
    """Runs a command that cannot load the vocabulary, beside a log and a transcript."""
    write(tmp_path / "log.jsonl", working(1).rows)
    (tmp_path / "transcript.json").write_text(json.dumps(tasks(1)))
    environment = os.environ | {"PYTHONPATH": vocabulary.out_of_reach(tmp_path)}

    def run(*arguments, **variables):
        command = [sys.executable, "-m", "dreamd_server.cli", *arguments]
        return subprocess.run(command, env=environment | variables, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("command", ["replay log.jsonl", "replay transcript.json", "demo --fast"])
def test_a_command_says_that_it_had_to_estimate_tokens(offline, command):
    ran = offline(*command.split())
    assert (ran.returncode, ran.stderr.count(WARNING)) == (0, 1)


def test_an_estimate_that_was_asked_for_is_named_but_needs_no_remark(offline):
    report = json.loads(offline("replay", "log.jsonl", "--json", DREAMD_TOKENIZER="estimate").stdout)
    assert (report["files"][0]["tokenizer"], report["remarks"]) == ("estimate", [])


def test_replay_refuses_an_unknown_tokenizer(offline):
    ran = offline("replay", "log.jsonl", DREAMD_TOKENIZER="cl100k")
    assert ran.returncode == 1 and "DREAMD_TOKENIZER is 'cl100k'" in ran.stderr
