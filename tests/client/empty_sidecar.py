"""Fixtures for tests that name their sessions freely and list them all."""

import pytest

import dreamd
from tests.sidecar import Sidecar


@pytest.fixture(scope="session")
def own_sidecar(tmp_path_factory):
    running = Sidecar(tmp_path_factory.mktemp("sidecar"), store="memory")
    yield running.start()
    running.kill()


@pytest.fixture
def sidecar(own_sidecar, monkeypatch):
    """It holds no sessions when a test starts."""
    for name in ("ADDRESS", "TOKEN", "TOKEN_FILE", "TLS_CA", "TLS_CLIENT_CERT", "TLS_CLIENT_KEY"):
        monkeypatch.delenv(f"DREAMD_{name}", raising=False)
    yield own_sidecar
    with dreamd.Client(own_sidecar.address) as client:
        for info in client.sessions():
            client.session(info.session_id).delete()
