import os
import socket

import pytest

if not os.environ.get("DREAMD_TEST_AGENTS"):  # the folder where `make test-agents` has installed them
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "real agents must have no network: make test-agents"
