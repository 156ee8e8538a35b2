import os
from contextlib import closing

import apsw
import pytest

from dreamd_server import tokens
from dreamd_server.core.policy import Policy
from dreamd_server.errors import CannotStart
from dreamd_server.formats import Format
from dreamd_server.sessions import expiry
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.sessions.service import Sessions
from dreamd_server.store import records
from dreamd_server.store.database import Statement
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.sqlite.database import open_in_memory
from tests import media
from tests.chat import answer, task, user
from tests.faults.rig import write
from tests.sidecar import eventually

MARKER = "plantedmarker7431"


def store_bytes(sidecar):
    return b"".join(file.read_bytes() for file in sidecar.folder.glob("dreamd.db*"))


def test_a_delete_leaves_nothing_of_the_session_in_the_files(start_sidecar):
    sidecar = start_sidecar()
    sidecar.append("kept", task("lamps"))
    secret = [user(f"My code is {MARKER}."), answer(os.urandom(600).hex()), *task("tides", 9_000), *task("fog")]
    sidecar.append(f"id-{MARKER}", secret, labels={"who": MARKER}, request_id=MARKER)
    sidecar.settle(f"id-{MARKER}")
    # Most of it is stored compressed, so look for those very bytes too.
    with closing(apsw.Connection(str(sidecar.folder / "dreamd.db"), apsw.SQLITE_OPEN_READONLY)) as store:
        columns = ["body FROM dreamd_messages", "memory FROM dreamd_memories", "merge_state FROM dreamd_memories"]
        blobs = [blob for column in columns for (blob,) in store.execute(f"SELECT {column} WHERE session_key = 2")]
        salt = store.execute("SELECT salt FROM dreamd_sessions WHERE key = 2").get
        indexed = "SELECT block FROM dreamd_index WHERE session = 2"
        sidecar.await_index()
        traces = [MARKER.encode(), salt, store.execute(indexed).get[20:60]]
        traces += [blob[20:60] for blob in blobs if len(blob) > 200]
        assert len(traces) >= 6
        before = store_bytes(sidecar)
        assert all(trace in before for trace in traces)

        assert sidecar.call("DeleteSession", f"id-{MARKER}").existed
        assert not store.execute(indexed).fetchall()
    after = store_bytes(sidecar)
    assert [trace for trace in traces if trace in after] == []
    assert sidecar.prompt("kept") == task("lamps")


@pytest.fixture
def sessions():
    tokenizer = tokens.by_name(tokens.ESTIMATE)
    with closing(open_in_memory(100)) as database:
        yield Sessions(SessionCache(database, tokenizer.count, 1 << 20, lambda: None), tokenizer, Policy())


def say(sessions, session_id, times=1):
    sessions.write(Write(session_id=session_id, messages=[Posted('{"role": "user", "content": "Hi."}')] * times))


def test_only_sessions_that_no_caller_changed_for_the_ttl_expire(sessions, monkeypatch):
    for moment, session_id in [(1_000, "idle"), (1_000, "active"), (1_050, "active")]:
        monkeypatch.setattr("time.time", lambda moment=moment: moment)
        say(sessions, session_id)
    monkeypatch.setattr("time.time", lambda: 1_100)
    assert (expiry.sweep(sessions, None), expiry.sweep(sessions, 60)) == (0, 1)
    assert [record.id for record in records.page(sessions.database, DEFAULT_TENANT, "", {}, 10)] == ["active"]


def test_a_damaged_session_can_be_deleted(sessions):
    say(sessions, "s", times=4_500)
    key = records.find(sessions.database, DEFAULT_TENANT, "s").key
    sessions.database.write([Statement("delete_messages_after", [(key, 4_499)])])
    restarted = Sessions(SessionCache(sessions.database, len, 1 << 20, lambda: None), sessions.tokenizer, Policy())
    assert restarted.delete("s")
    assert sessions.database.read("last_sequence", key) == [(0,)]


def test_large_messages_are_erased_a_few_at_a_time(sessions, monkeypatch):
    database, left = sessions.database, []
    shot = user([media.image(Format.OPENAI_CHAT, media.png(size=750_000))])
    sessions.write(write("s", [shot, answer("Seen.")] * 10))
    key, store = records.find(database, DEFAULT_TENANT, "s").key, database.write

    def noting(*arguments):
        rows = store(*arguments)
        left.append(database.read("last_sequence", key)[0][0])
        return rows

    monkeypatch.setattr(database, "write", noting)
    assert sessions.delete("s")
    assert list(dict.fromkeys(left)) == [20, 11, 3, 0]


def test_a_running_sidecar_applies_its_ttl(start_sidecar):
    sidecar = start_sidecar(session_ttl="0.2s")
    assert sidecar.append("s", [user("Hello.")]).last_sequence == 1
    eventually(lambda: not sidecar.call("ListSessions").sessions)


@pytest.mark.parametrize("text", ["30", "0d", "-1h", "soon"])
def test_a_ttl_needs_a_number_and_a_unit(text):
    with pytest.raises(CannotStart, match="such as 30d"):
        expiry.ttl_seconds("--session-ttl", text)
