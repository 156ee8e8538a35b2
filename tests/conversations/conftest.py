import pytest

from tests.conversations.world import World
from tests.postgres.conftest import open_store, postgres  # noqa: F401


@pytest.fixture
def world(request, open_store):  # noqa: F811
    """On the memory store, unless the test names another."""
    if getattr(request, "param", "memory") == "memory":
        return World(open_store("memory"))
    server = request.getfixturevalue("postgres")
    return World(open_store(server.url(server.emptied_database())))


@pytest.fixture
def other_world(open_store):  # noqa: F811
    return World(open_store("memory"))
