"""The small fixture `1`, whose few sessions other tests know by heart. Never rewrite it."""

import gzip
import json
from pathlib import Path

import pytest

import dreamd
from tests.chat import answer, task
from tests.sidecar import as_message

FIRST = Path(__file__).parent / "1"


def unpacked(name):
    return gzip.decompress((FIRST / f"{name}.gz").read_bytes())


def unless_memory(message):
    """A memory is built again, so only its place must be the same."""
    return "the memory" if "<memory>" in message else message


def from_store(start, tmp_path):
    (tmp_path / "old.db").write_bytes(unpacked("store.db"))
    return start(store=tmp_path / "old.db")


def from_export(start, tmp_path):
    sidecar, lines = start(), []
    with dreamd.Client(sidecar.address) as client:
        for line in unpacked("export.jsonl").decode().split("\n")[:-1]:
            lines.append(line)
            if json.loads(line)["type"] == "end":
                client.import_lines(lines)
                lines = []
    return sidecar


@pytest.mark.parametrize("opened", [from_store, from_export])
def test_what_a_release_wrote_opens_whole_and_goes_on(opened, start_sidecar, model, tmp_path):
    model.hold()
    sidecar = opened(lambda **settings: start_sidecar(**settings, **model.environment), tmp_path)
    expected = json.loads(unpacked("expected.json"))
    assert {session.session_id for session in sidecar.call("ListSessions").sessions} == expected.keys()
    for session_id, held in expected.items():
        assert [[message.json or message.content, message.pin] for message in sidecar.history(session_id)] == held[
            "log"
        ]
        assert dict(sidecar.session(session_id).labels) == held["labels"]
        assert [checkpoint.name for checkpoint in sidecar.checkpoints(session_id)] == held["checkpoints"]
        context = [message.json or message.content for message in sidecar.context(session_id).messages]
        assert list(map(unless_memory, context)) == list(map(unless_memory, held["context"]))
    for _ in ("at once", "from the new index"):
        for query in ("deleting tables", "東京の請求書"):
            assert sidecar.call("SearchHistory", "chat", query=query).hits[0].sequence == 2
        best = sidecar.call("SearchSessions", query="src/tide_tables.py", labels=expected["chat"]["labels"]).hits[0]
        assert (best.session_id, best.exact, best.create_time.seconds > 0) == ("chat", True, True)
        sidecar.await_index()
    assert sidecar.call("SyncSession", "synced", keys=["a", "b"]).matched == 2
    edited = sidecar.call("SyncSession", "synced", keys=["a", "c"], messages=[as_message(answer("Edited."))])
    assert (edited.set_aside, sidecar.call("SyncSession", "synced", keys=["a", "b"]).matched) == (1, 2)

    model.release()
    sidecar.append("chat", [*task("gulls", 9_000), *task("nets")])
    for session_id, words in [("chat", "Never delete src/tide_tables.py."), ("chat", "gulls"), ("pending", "fog")]:
        sidecar.settle(session_id)
        assert words in sidecar.session(session_id).memory


@pytest.mark.parametrize("opened", [from_store, from_export])
def test_a_session_with_the_first_releases_default_budget_takes_todays(opened, start_sidecar, tmp_path):
    sidecar = opened(start_sidecar, tmp_path)
    assert sidecar.session("synced").policy.max_context_tokens == 96_000
    sidecar.call("UpdateSession", "synced", policy={"max_context_tokens": 128_000})
    sidecar.restart()
    assert sidecar.session("synced").policy.max_context_tokens == 128_000
