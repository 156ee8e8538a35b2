import logging
import signal
import uuid

import pytest
import structlog
from hypothesis import settings

from tests import vocabulary
from tests.model_server import ModelServer
from tests.sidecar import Sidecar

vocabulary.provide()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A background job or nohup starts with some of these ignored, and every process that a test starts would inherit that.
# A handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGTSTP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def sidecar(tmp_path_factory):
    """One sidecar at default settings, shared by all tests: use `session_id`, and don't stop it."""
    running = Sidecar(tmp_path_factory.mktemp("shared-sidecar"))
    yield running.start()
    running.kill()


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs in the test's process may silence it."""
    configured = structlog.get_config()
    yield
    structlog.configure(**configured)
    logging.disable(logging.NOTSET)


@pytest.fixture
def session_id():
    return uuid.uuid4().hex


@pytest.fixture
def start_sidecar(tmp_path_factory):
    """Starts a sidecar of the test's own, with settings."""
    started = []

    def start(**settings):
        started.append(Sidecar(tmp_path_factory.mktemp("sidecar"), **settings))
        return started[-1].start()

    yield start
    for running in started:
        running.kill()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
