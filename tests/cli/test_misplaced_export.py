"""An export that reaches the reader of transcripts."""

import json

import pytest

from tests.client.chat import task


@pytest.fixture
def exported(client):
    session = client.session("s")
    session.append(*task(1))
    return [json.loads(line) for line in session.export_lines()]


def test_replay_says_that_an_export_is_cut_off(exported, run, tmp_path):
    (path := tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, exported[:-1])))
    assert "all.jsonl, from line 1: the export is incomplete" in run("replay", path, exit_code=1).stderr


def test_import_says_that_an_export_was_reformatted(exported, run, tmp_path):
    (path := tmp_path / "all.json").write_text(json.dumps(exported, indent=2))
    assert "only as it was written" in run("import", path, exit_code=1).stderr
