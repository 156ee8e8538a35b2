from contextlib import ExitStack, closing

import pytest

from dreamd_server.settings import Settings
from dreamd_server.store.opening import open_database
from tests.postgres.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture
def name(postgres):
    """Of a database with no tables."""
    return postgres.emptied_database()


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgres, name):
    return postgres.url(name, pooled=request.param == "pgbouncer")


@pytest.fixture
def open_store():
    with ExitStack() as held:
        yield lambda store: held.enter_context(closing(open_database(Settings(store=str(store)))))
