from dreamd_server.settings import Settings
from dreamd_server.store.opening import open_database
from tests.model import machine


def test_promises_hold_in_postgresql(url):
    assert machine.run(lambda: open_database(Settings(store=url)), examples=8, shrinks=False)["memory"]
