"""The stores that a test with `database` or `pod` runs on."""

import pytest

from tests.postgres.conftest import open_store, postgres  # noqa: F401
from tests.store.pod import Pod


@pytest.fixture(params=["memory", "sqlite", "postgres", "pgbouncer"])
def database(request, tmp_path, open_store):  # noqa: F811
    if request.param in ("memory", "sqlite"):
        return open_store("memory" if request.param == "memory" else tmp_path / "dreamd.db")
    server = request.getfixturevalue("postgres")
    return open_store(server.url(server.emptied_database(), pooled=request.param == "pgbouncer"))


@pytest.fixture
def pod(database):
    return Pod(database)
