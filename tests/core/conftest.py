from contextlib import closing

import pytest

from dreamd_server.store.sqlite import database as sqlite
from tests.core.agent import Agent
from tests.core.rig import Rig
from tests.core.speakers import CHAT, SPEAKERS


@pytest.fixture
def rig():
    with closing(sqlite.open_in_memory(512)) as database:
        yield Rig(database)


@pytest.fixture(params=SPEAKERS, ids=lambda speaker: speaker.format.name.lower())
def speaker(request):
    return request.param


@pytest.fixture
def start(rig, session_id):
    """Opens a session with a policy. Each call gives another."""
    agents = []

    def start(speaker=CHAT, **policy):
        agents.append(Agent(rig, f"{session_id}-{len(agents)}", speaker, policy))
        return agents[-1]

    return start
