import pytest

from tests.agents.provider import Provider
from tests.run.rig import User


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def other_provider():
    with Provider() as running:
        yield running


@pytest.fixture
def user(tmp_path, provider):
    made = User(tmp_path, provider.url)
    yield made
    made.close()
