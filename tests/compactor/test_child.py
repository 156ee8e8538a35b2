import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from dreamd_server.compactor.child import ChildFailed, Children
from dreamd_server.errors import Unavailable
from dreamd_server.limits import MIB
from dreamd_server.logs import described
from tests.faults.processes import is_running, require_linux
from tests.faults.rig import Rig, tasks
from tests.sidecar import eventually


@pytest.fixture
def child():
    with closing(Children()) as running:
        yield running


def test_the_child_is_one_process_of_lower_priority(child):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda number: child(abs, -number), range(100))) == list(range(100))
    assert child(os.getpid) == child(os.getpid) != os.getpid()
    assert child(os.nice, 0) > os.nice(0) or os.nice(0) == 19


def test_a_bulky_call_holds_up_no_usual_one(child, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    with ThreadPoolExecutor() as threads:
        bulky = threads.submit(child, eval, f"open({str(gate)!r}).read()", {"ballast": bytes(2 * MIB)})
        with open(gate, "w") as held:  # opens once the call has begun
            assert threads.submit(child, abs, -1).result(timeout=60) == 1
            held.write("done")
        assert bulky.result() == "done"


def test_a_call_that_kills_it_fails_alone(child):
    with pytest.raises(ChildFailed, match="died"):
        child(os._exit, 1)
    assert child(abs, -1) == 1


def test_an_exception_comes_back_with_its_place(child):
    with pytest.raises(TypeError) as raised:
        child(json.loads, 5)
    assert described(raised.value).startswith("TypeError at __init__.py:")


def test_a_call_that_hangs_is_ended():
    with closing(Children(call_seconds=0.01)) as child, pytest.raises(ChildFailed, match="did not answer"):
        child(signal.pause)


def test_closing_ends_a_call_and_starts_no_other(child):
    pid = child(os.getpid)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(child, signal.pause)
        child.close()
        assert isinstance(call.exception(), Unavailable)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_busy_child_exits_with_a_killed_parent():
    require_linux()
    work = "import os\\nos.kill(os.getppid(), 9)\\nwhile True: pass"
    script = (
        "import os; from dreamd_server.compactor.child import Children; child = Children();"
        f"print(child(os.getpid), flush=True); child(exec, '{work}', {{}})"
    )
    parent = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert parent.returncode == -signal.SIGKILL
    eventually(lambda: not is_running(int(parent.stdout)))


def test_compacting_loads_none_of_the_servers_libraries(child):
    rig = Rig(offload=child)
    rig.append("s", tasks(2))
    rig.drain()
    assert rig.state("s").committed
    loaded = child(eval, "set(__import__('sys').modules)", {})
    assert not loaded & {"apsw", "click", "google.protobuf", "grpc", "openai", "prometheus_client", "structlog"}
