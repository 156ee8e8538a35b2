"""A file that dreamd cannot trust is refused clearly, and left as it was."""

import random
import shutil
from contextlib import closing

import apsw
import pytest

from dreamd_server.errors import CannotStart, Damaged, Unavailable
from dreamd_server.store.sqlite import database as sqlite
from dreamd_server.store.sqlite import schema
from tests.faults.processes import refusal_to_start
from tests.faults.rig import Rig, tasks
from tests.looking import context_of

PAGE = 4_096


def store(path):
    with closing(sqlite.open_file(path)) as database:
        Rig(database).append("s", tasks(100))


def run(path, sql):
    with closing(apsw.Connection(str(path))) as connection:
        return connection.execute(sql).get


def truncated(path):
    store(path)
    path.write_bytes(path.read_bytes()[: -3 * PAGE])


def bad_page(path):
    store(path)
    page = run(path, "SELECT rootpage FROM sqlite_schema WHERE name = 'dreamd_messages'")
    with open(path, "r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(random.Random(0).randbytes(PAGE))


def newer(path):
    store(path)
    run(path, "PRAGMA user_version = 999")


def foreign_after_a_crash(path):
    """Its last transaction is still in its WAL, which any writer would fold into the file."""
    live = path.parent.parent / "live.db"
    with closing(apsw.Connection(str(live))) as connection:
        connection.execute("PRAGMA journal_mode = WAL; CREATE TABLE theirs (x)").fetchall()
        for ending in ("", "-wal"):
            shutil.copy(f"{live}{ending}", f"{path}{ending}")


FILES = {
    "garbage": (lambda path: path.write_bytes(random.Random(0).randbytes(20_000)), "not a database"),
    "one byte": (lambda path: path.write_text("\n"), "not a database"),
    "text": (lambda path: path.write_text("My notes.\n" * 100), "not a database"),
    "truncated": (truncated, "damaged"),
    "bad page": (bad_page, "damaged"),
    "newer": (newer, "upgrade dreamd"),
    "foreign": (lambda path: run(path, "CREATE TABLE theirs (x)"), "another program's"),
    "foreign and empty": (lambda path: run(path, "PRAGMA application_id = 7"), "another program's"),
    "foreign in WAL mode": (lambda path: run(path, "PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), "another"),
    "foreign after a crash": (foreign_after_a_crash, "another program's"),
}


def contents(folder):
    files = (file for file in folder.iterdir() if not file.name.endswith((".lock", "-shm")))
    return {file.name: (file.read_bytes(), file.stat().st_mode, file.stat().st_mtime_ns) for file in files}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_no_sound_store_is_refused_and_untouched(kind, tmp_path):
    make, words = FILES[kind]
    path = tmp_path / "odd name ?#%" / "dreamd.db"
    path.parent.mkdir()
    make(path)
    before = contents(path.parent)
    with pytest.raises(CannotStart, match=words) as raised:
        sqlite.open_file(path)
    assert str(path) in str(raised.value)
    assert contents(path.parent) == before


def test_serve_says_so_in_one_line(tmp_path):
    truncated(tmp_path / "dreamd.db")
    assert "is damaged" in refusal_to_start(tmp_path)


def test_damage_past_the_check_at_start_fails_only_the_requests_that_meet_it(tmp_path, monkeypatch):
    bad_page(path := tmp_path / "dreamd.db")
    monkeypatch.setattr(schema, "_CHECK_SECONDS", -1)
    with closing(sqlite.open_file(path)) as database:
        rig = Rig(database)
        with pytest.raises(Damaged, match="damaged"):
            context_of(rig.sessions, "s")
        assert rig.state("s").log.last_sequence == 400


def test_a_store_has_one_server_under_any_name(tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "dreamd.db")
    with closing(sqlite.open_file(tmp_path / "dreamd.db")), pytest.raises(CannotStart, match="in use"):
        sqlite.open_file(tmp_path / "link.db")
    sqlite.open_file(tmp_path / "link.db").close()


def test_a_folder_is_no_store(tmp_path):
    with pytest.raises(CannotStart, match="not a file"):
        sqlite.open_file(tmp_path)


def test_a_long_reader_delays_a_scrub_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "_BUSY_MILLISECONDS", 1)
    path = tmp_path / "dreamd.db"
    with closing(sqlite.open_file(path)) as database, closing(apsw.Connection(str(path))) as backup:
        Rig(database).append("s", tasks(1))
        with backup:
            backup.execute("SELECT * FROM dreamd_sessions").fetchall()
            with pytest.raises(Unavailable, match="backup"):
                database.scrub()
        database.scrub()


def test_a_closed_store_refuses_and_does_not_hang(tmp_path):
    database = sqlite.open_file(tmp_path / "dreamd.db")
    database.close()
    with pytest.raises(Unavailable):
        Rig(database).append("s", tasks(1))
