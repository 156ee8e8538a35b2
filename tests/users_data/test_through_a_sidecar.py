import json
import random
import re
from contextlib import closing

import apsw
import pytest

from dreamd_server.api.methods import users_data
from dreamd_server.store.database import Statement
from dreamd_server.store.sqlite.database import open_file
from tests.chat import answer, calls, task, user
from tests.sidecar import refused

CARD = "4111111111111111"


def store_bytes(sidecar):
    return b"".join(file.read_bytes() for file in sidecar.folder.glob("dreamd.db*"))


def test_a_redaction_leaves_nothing_of_the_text_in_the_files(start_sidecar):
    sidecar = start_sidecar()
    sidecar.append("s", [user(f"Pay with {CARD}."), answer("Paid."), *task("tides", 9_000), *task("fog")])
    sidecar.call("AddNote", "s", text=f"The card is {CARD}.")
    sidecar.settle("s")
    sidecar.await_index()
    with closing(apsw.Connection(str(sidecar.folder / "dreamd.db"), apsw.SQLITE_OPEN_READONLY)) as store:
        derived = ["memory FROM dreamd_memories", "merge_state FROM dreamd_memories", "block FROM dreamd_index"]
        blobs = [store.execute(f"SELECT {column}").fetchone()[0] for column in derived]
    traces = [CARD.encode(), *(blob[len(blob) // 2 :][:40] for blob in blobs)]
    assert all(trace in store_bytes(sidecar) for trace in traces)

    (removal,) = sidecar.call("Redact", "s", text=CARD).removals
    assert (removal.session_id, removal.messages, removal.notes) == ("s", 1, 1)
    assert [trace for trace in traces if trace in store_bytes(sidecar)] == []
    memory = sidecar.session("s").memory  # the call has waited for it
    assert "Pay with [redacted]." in memory and "tides" in memory
    assert not sidecar.call("SearchHistory", "s", query=CARD).hits
    assert CARD not in sidecar.log + sidecar.get("/metrics")
    assert 'dreamd_erased_messages_total{cause="redact"} 1.0' in sidecar.get("/metrics")


def test_no_copy_stays_behind_where_sqlite_has_moved_rows_between_pages(tmp_path):
    """Even with secure_delete, SQLite before 3.55 leaves some."""
    chance = random.Random(1)
    with closing(open_file(tmp_path / "dreamd.db")) as database:
        runs = [chance.randrange(500) for _ in range(20_000)]
        bodies = [b"run%03d" % run + bytes(chance.choice([20, 80, 300, 1_500])) for run in runs]
        rows = [(run, at, 0, None, None, b"", bodies[at - 1], None, None, None) for at, run in enumerate(runs, 1)]
        database.write([Statement("insert_message", rows)])
        database.write([Statement("delete_messages_after", [(run, 0) for run in range(300)])])
        database.scrub()
        assert min(re.findall(rb"run\d{3}", (tmp_path / "dreamd.db").read_bytes())) == b"run300"


def test_labels_reach_a_customers_sessions_and_their_forks(sidecar, session_id):
    customer, ids = {"user": session_id}, [f"{session_id}-{name}" for name in ("a", "b", "fork", "other")]
    for id, labels, text in ((ids[0], customer, CARD), (ids[1], customer, "Hi."), (ids[3], {}, CARD)):
        sidecar.append(id, [user(text)], labels=labels)
    assert sidecar.call("ForkSession", ids[0], new_session_id=ids[2]).session.labels == customer

    for dry_run in (True, False):
        removals = sidecar.call("Redact", labels=customer, text=CARD, dry_run=dry_run).removals
        assert [removal.session_id for removal in removals] == [ids[0], ids[2]]
    assert [CARD in json.dumps(sidecar.prompt(id)) for id in ids] == [False, False, False, True]

    for dry_run in (True, False):
        removals = sidecar.call("DeleteSessions", labels=customer, dry_run=dry_run).removals
        assert [(removal.session_id, removal.messages) for removal in removals] == [(id, 1) for id in ids[:3]]
    assert [bool(sidecar.prompt(id)) for id in ids] == [False, False, False, True]


def test_a_page_ends_at_its_size_and_names_where_to_go_on(monkeypatch):
    monkeypatch.setattr(users_data, "_SESSIONS_IN_A_PAGE", 2)
    pages = [users_data._Page(ids) for ids in ("abc", "ab")]
    assert [("".join(page), page.next_token) for page in pages] == [("ab", "b"), ("ab", "")]


@pytest.mark.parametrize(
    ("method", "fields", "error"),
    [
        ("Redact", {"session_id": "s"}, "a text or sequences"),
        ("Redact", {"session_id": "s", "text": "a", "sequences": [1]}, "a text or sequences"),
        ("Redact", {"session_id": "s", "text": " \n"}, "only white space"),
        ("Redact", {"session_id": "s", "text": "a" * 9_000}, "the limit is"),
        ("Redact", {"text": "a"}, "by their ids or by labels"),
        ("Redact", {"labels": {"a": "b"}, "sequences": [1]}, "within one session"),
        ("DeleteSessions", {}, "by their ids or by labels"),
        ("DeleteSessions", {"labels": {"user": ""}}, "empty value"),
        ("DeleteSessions", {"labels": {"a": "b"}, "session_ids": ["s"]}, "not by both"),
    ],
)
def test_an_unclear_request_erases_nothing(sidecar, method, fields, error):
    with refused("INVALID_ARGUMENT", error):
        sidecar.call(method, **fields)


def test_a_session_names_its_pins_and_notes(sidecar, session_id):
    with refused("NOT_FOUND"):
        sidecar.call("Redact", session_id, text=CARD)
    sidecar.append(session_id, [{"role": "system", "content": "Be kind."}, user("Hi.")])
    note = sidecar.call("AddNote", session_id, text="It is blue.").note
    session = sidecar.session(session_id)
    assert (list(session.pins), list(session.notes)) == (["system"], [note])
    assert all(sidecar.call("Unpin", session_id, name=name).existed for name in ("system", note.name))
    assert sidecar.prompt(session_id) == [user("Hi.")]


def test_a_session_that_cannot_be_redacted_is_named_and_holds_up_no_other(sidecar, session_id):
    customer, ids = {"user": session_id}, [f"{session_id}-{number}" for number in range(3)]
    for id in ids:
        sidecar.append(id, [user(CARD), *[calls(f"call_{CARD}")] * (id == ids[1])], labels=customer)
    with refused("FAILED_PRECONDITION", ids[1]):
        sidecar.call("Redact", labels=customer, text=CARD)
    assert [CARD in str(sidecar.history(id)) for id in ids] == [False, True, False]
