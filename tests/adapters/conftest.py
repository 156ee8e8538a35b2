import os
import socket

import pytest

# Neither framework may send traces, whatever the developer's shell says. Child processes inherit this.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false")
os.environ.update(LANGCHAIN_TRACING="false", LANGCHAIN_TRACING_V2="false")


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
