import pytest

from tests.postgres.conftest import open_store, postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, open_store):  # noqa: F811
    if request.param == "sqlite":
        return open_store(tmp_path / "dreamd.db")
    server = request.getfixturevalue("postgres")
    return open_store(server.url(server.emptied_database()))
