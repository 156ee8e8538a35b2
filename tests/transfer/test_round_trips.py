"""Whatever can be exported can be imported."""

import json

import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.store.sqlite.database import open_file
from dreamd_server.transfer import exporting
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, result, user
from tests.faults.rig import Rig, tasks
from tests.faults.test_damage import exported, imported
from tests.store_formats.test_first_release import unpacked
from tests.transfer.test_transfer import run


@pytest.mark.parametrize("character", ["\\\\", "\x85"], ids=["backslashes", "line ends"])
def test_the_largest_message_in_its_worst_escaping(start_sidecar, tmp_path, character):
    sidecar, start, end = start_sidecar(tokenizer="estimate"), '{"role":"user","content":"Hi.","unread":"', '"}'
    text = start + character * ((limits.MESSAGE_BYTES - len(start + end)) // 2) + end
    sidecar.append("s", [pb.Message(json=text)])
    assert run(sidecar, "export", "-o", file := tmp_path / "export.jsonl").exit_code == 0
    assert file.stat().st_size > limits.REQUEST_BYTES
    sidecar.call("DeleteSession", "s")
    assert run(sidecar, "import", file).exit_code == 0
    assert [message.json == text for message in sidecar.history("s")] == [True]


def test_a_result_that_only_the_proxy_would_store():
    rig = Rig()
    rig.append("s", [user("Go on.")])
    with rig.sessions.existing("s") as held:
        held.session.log.state.gives_handles = True
    rig.append("s", [result("never made"), answer("Done.")])
    assert imported(exported(imported(exported(rig)))).history("s") == rig.history("s")


def test_a_memory_too_large_for_an_import_is_built_again(monkeypatch):
    rig = Rig()
    rig.append("s", tasks(4))
    rig.drain()
    monkeypatch.setattr(exporting, "_MOST_COMMIT_BYTES", 100)
    texts = exported(rig)
    assert not any("committed" in json.loads(text) for text in texts)
    assert imported(texts).state("s").view.checkpoint == rig.state("s").view.checkpoint


def test_the_sessions_that_a_release_stored(tmp_path):
    (path := tmp_path / "old.db").write_bytes(unpacked("store.db"))
    rig, copy = Rig(open_file(path)), Rig()
    for session_id in json.loads(unpacked("expected.json")):
        import_session(copy.sessions, exported(rig, session_id), dry_run=False)
        assert copy.history(session_id) == rig.history(session_id)
    rig.database.close()
