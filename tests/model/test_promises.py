from dreamd_server.store.sqlite import database as sqlite
from tests.model import machine


def test_promises_hold_in_the_memory_store():
    seen = machine.run(lambda: sqlite.open_in_memory(256), examples=40, survives_closing=False)
    print(seen)


def test_promises_hold_in_sqlite(tmp_path):
    assert machine.run(lambda: sqlite.open_file(tmp_path / "dreamd.db"), examples=15)["memory"]
