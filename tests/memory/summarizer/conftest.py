"""A stand-in server for the model summariser to call through the real SDK."""

import pytest

from tests.memory.summarizer.drafting import SECRET
from tests.model_server import ModelServer


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", SECRET)
        yield server
