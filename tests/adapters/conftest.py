import os
import socket

import pytest

from dreamd._steps import Backoff

# Neither framework may send traces, whatever the developer's shell says. Child processes inherit this.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
os.environ.update(LANGCHAIN_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "dreamd"]


@pytest.fixture
def pauses(monkeypatch):
    """One entry for each period of retries that a client begins."""
    begun, begin = [], Backoff.__init__
    monkeypatch.setattr(Backoff, "__init__", lambda self, seconds: begun.append(seconds) or begin(self, seconds))
    return begun
