import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, system, task, user
from tests.inspector.running import inspecting


@pytest.fixture(scope="session")
def inspector(sidecar):
    with inspecting("--address", sidecar.address, "--price", "priced-model=1000") as running:
        yield running


@pytest.fixture(scope="session")
def trip(sidecar):
    """A session of seven calls and two checkpoints, whose message 2 states a rule."""
    messages = [system("Be brief."), user("Never book a night flight."), answer("Noted."), *task("Lisbon", 2_000)]
    for message in (*messages, *task("Porto", 1_000), user("Which flights?")):
        is_a_call = message["role"] in ("user", "tool")
        policy = {"dream_tokens": 0, "memory_role": pb.MEMORY_ROLE_USER}
        sidecar.append("inspected-trip", [message], return_context=is_a_call, policy=policy, labels={"team": "travel"})
        sidecar.settle("inspected-trip")
    return "inspected-trip"
