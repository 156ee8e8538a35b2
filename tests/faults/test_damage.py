"""A flipped bit is named, is never served as right, and stops nothing that can do without it."""

import json
from contextlib import closing

import apsw
import pytest
from click.testing import CliRunner

import dreamd
from dreamd_server.cli import main
from dreamd_server.errors import Damaged
from dreamd_server.formats import Format
from dreamd_server.search.across import search_sessions
from dreamd_server.search.indexing import Indexer
from dreamd_server.store import records
from dreamd_server.store.sqlite import backup
from dreamd_server.store.sqlite.database import open_file
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, calls, result, system, task, user
from tests.faults.rig import Rig, inline, tasks
from tests.transfer.test_transfer import run

ROUNDS = {
    Format.OPENAI_CHAT: [calls("a", "b"), result("a"), result("b")],
    Format.OPENAI_RESPONSES: [
        {"type": "reasoning", "id": "r", "summary": []},
        {"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "sh", "input": "ls"},
        {"type": "function_call_output", "call_id": "a", "output": "one"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "two"},
    ],
    Format.ANTHROPIC: [
        answer([{"type": "tool_use", "id": id, "name": "ls", "input": {}} for id in "ab"]),
        user([{"type": "tool_result", "tool_use_id": id, "content": "one"} for id in "ab"]),
    ],
}


def flip(path, table, column, where, bits=1):
    """In the middle of the first session's blob."""
    with closing(apsw.Connection(str(path))) as connection:
        key = {"sessions": "key", "index": "session"}.get(table, "session_key")
        rowid = connection.execute(f"SELECT rowid FROM dreamd_{table} WHERE {key} = 1 AND {where}").get
        data = bytearray(connection.execute(f"SELECT {column} FROM dreamd_{table} WHERE rowid = {rowid}").get)
        data[len(data) // 2] ^= bits
        connection.execute(f"UPDATE dreamd_{table} SET {column} = ? WHERE rowid = {rowid}", [bytes(data)])


def exported(rig, session_id="s"):
    return list(map(lines.written, export(rig.database, "default", session_id)))


def imported(texts):
    import_session((rig := Rig()).sessions, texts, dry_run=False)
    rig.drain()
    return rig


def pairing(rig):
    with rig.sessions.existing("s") as held:
        log = held.session.log
        return [
            (e.facts.calls, [(o.call_id, o.is_late) for o in e.facts.outputs], e.place.round, e.place.task)
            for e in log.entries(1, log.last_sequence)
        ]


def found(rig, query):
    return {(hit.session_id, hit.sequence) for hit in search_sessions(rig.database, "default", {}, query, 50).hits}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dreamd.db"


@pytest.fixture
def rig(path):
    with closing(open_file(path)) as database:
        yield Rig(database)


@pytest.mark.parametrize("format", ROUNDS)
@pytest.mark.parametrize(("column", "bits"), [("body", 1), ("facts", 1), ("facts", 7)])
def test_an_export_with_any_message_damaged_imports_with_its_rounds(rig, path, format, column, bits):
    messages = [system("Be brief."), *[user("List."), *ROUNDS[format], answer("Two files.")] * 2]
    rig.append("s", messages, format=format)
    rig.drain()
    rounds = pairing(rig)
    assert rig.state("s").committed
    for sequence in range(1, len(messages) + 1):
        flip(path, "messages", column, f"sequence = {sequence}", bits)
        with pytest.raises(Damaged, match=f"message {sequence} of session 's'"):
            rig.history("s")
        texts = exported(rig)
        assert [line["sequence"] for line in map(json.loads, texts[:-1]) if line.get("damaged")] == [sequence]
        assert json.loads(texts[-1])["damaged"] == [f"message {sequence} of session 's'"]
        copy = imported(texts)
        changed = [message for message, right in zip(copy.history("s"), messages, strict=True) if message != right]
        assert ["was damaged" in json.dumps(message) for message in changed] == [True] * (column == "body")
        assert pairing(copy) == rounds
        flip(path, "messages", column, f"sequence = {sequence}", bits)


def test_an_export_imports_even_if_nothing_is_left_of_a_call(rig, path):
    rig.append("s", [user("List."), calls("a"), result("a"), answer("One."), *tasks(2)])
    rig.drain()
    for column in ("body", "facts"):
        flip(path, "messages", column, "sequence = 2", 7)
    assert imported(exported(rig)).history("s")[2:] == [result("a"), answer("One."), *tasks(2)]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_damaged_message_stops_no_search_compaction_or_delete(rig, path, is_indexed):
    for session_id in "st":
        rig.append(session_id, [user("The tide is 100 high."), answer("A tide."), *tasks(3)])
    if is_indexed:
        Indexer(rig.database, inline).catch_up()
    flip(path, "messages", "body", "sequence = 1")
    for _ in ("as it is", "indexed"):
        assert found(rig, "tide") == {("s", 2), ("t", 1), ("t", 2)}
        Indexer(rig.database, inline).catch_up()
    rig.drain()
    assert rig.state("s").committed == rig.state("t").committed == 3
    with rig.sessions.existing("s") as held:
        assert "Message #1 was damaged" in str(held.archive.memory(3))
    assert rig.sessions.delete("s")


def test_a_search_reads_the_messages_of_a_damaged_index(rig, path):
    rig.append("s", [user("The tide is high."), answer("Noted.")])
    (indexer := Indexer(rig.database, inline)).catch_up()
    flip(path, "index", "block", "true")
    assert found(rig, "tide") == {("s", 1)}
    backup.copy(path, path.with_name("before"))
    rig.append("s", [user("And the next tide?")])
    indexer.catch_up()
    backup.copy(path, path.with_name("after"))
    assert [backup.damaged(path.with_name(name)) for name in ("before", "after")] == [["the index of session 's'"], []]
    assert found(rig, "tide") == {("s", 1), ("s", 3)}


@pytest.mark.parametrize("column", ["memory", "merge_state"])
def test_a_damaged_memory_is_built_again_after_an_import(rig, path, column):
    rig.append("s", tasks(4))
    rig.drain()
    with rig.sessions.existing("s") as held:
        right = held.session.context.memory
    flip(path, "memories", column, "number = 3")
    if column == "memory":
        with pytest.raises(Damaged, match="checkpoint 3 of session 's'"), Rig(rig.database).sessions.existing("s"):
            pass
    texts = exported(rig)
    assert json.loads(texts[-1])["damaged"] == ["checkpoint 3 of session 's'"]
    with imported(texts).sessions.existing("s") as held:
        assert held.session.context.memory == right != ""


def test_compaction_replaces_a_damaged_merge_state(rig, path):
    rig.append("s", tasks(2))
    rig.drain()
    flip(path, "memories", "merge_state", "number = 1")
    rig.append("s", tasks(1, "later"))
    rig.drain()
    assert rig.state("s").committed == 2
    assert "damaged" not in json.loads(exported(rig)[-1])


def test_one_flipped_bit_in_a_state_is_put_right_and_worse_can_be_listed_and_deleted(rig, path):
    for session_id in "st":
        rig.append(session_id, tasks(1))
    right = rig.state("s")
    flip(path, "sessions", "state", "true")
    assert rig.state("s") == right
    flip(path, "sessions", "state", "true", 6)
    with pytest.raises(Damaged, match="the state of session 's'"):
        rig.state("s")
    listed = records.page(rig.database, "default", "", {}, 10)
    assert [(record.id, bool(record.damage)) for record in listed] == [("s", True), ("t", False)]
    assert {session_id for session_id, _ in found(rig, "t0")} == {"t"}
    assert rig.sessions.delete("s")


def test_the_user_is_told_and_can_go_on(start_sidecar, path, tmp_path):
    sidecar = start_sidecar(store=path)
    for session_id in "st":
        sidecar.append(session_id, [user("Pay 100 to Ada."), answer("Paid."), *task("lamps")])
    flip(path, "messages", "body", "sequence = 1")
    sidecar.restart()
    with dreamd.Client(sidecar.address) as client:
        for read in (client.session("s").context, lambda: list(client.session("s").log())):
            with pytest.raises(dreamd.Damaged, match="message 1 of session 's' is damaged"):
                read()
    assert 'dreamd_damaged_reads_total{part="message"} 0.0' not in sidecar.get("/metrics")

    copied = CliRunner().invoke(main, ["backup", str(tmp_path / "copy.db"), "--store", str(path)])
    written = run(sidecar, "export", "-o", tmp_path / "all.jsonl")
    for outcome in (copied, written):
        assert (outcome.exit_code, outcome.output.count("message 1 of session 's' is damaged")) == (1, 1)
    assert (tmp_path / "copy.db").stat().st_size
    assert run(sidecar, "delete", "s").exit_code == 0
    assert "Imported 1 session; 1 already there" in run(sidecar, "import", tmp_path / "all.jsonl").output
    assert sidecar.prompt("s")[:2] == [
        user("[Message #1 was damaged in dreamd's store, and is lost.]"),
        answer("Paid."),
    ]


def test_a_backup_of_a_file_with_a_damaged_page_is_written_and_says_so(path, tmp_path):
    with closing(open_file(path)) as database:
        Rig(database).append("s", tasks(2))
    with closing(apsw.Connection(str(path))) as connection:
        page = connection.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'dreamd_messages'").get
    with path.open("r+b") as file:
        file.seek((page - 1) * 4_096)
        file.write(b"\xff")
    backup.copy(path, tmp_path / "copy.db")
    assert backup.damaged(tmp_path / "copy.db") == ["the structure of the SQLite file"]
