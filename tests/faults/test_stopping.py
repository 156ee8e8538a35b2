import os
import signal
import socket
import subprocess

import grpc
import pytest
from structlog.testing import capture_logs

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.compactor.child import ChildFailed
from dreamd_server.store import jobs
from tests.faults.processes import children, is_running, require_linux
from tests.faults.rig import Rig, tasks
from tests.model_server import ModelServer
from tests.sidecar import SERVE, Sidecar, clean_environment, eventually

PROMISED_SECONDS = 5


def test_sigterm_stops_it_while_the_model_hangs_and_streams_are_open(start_sidecar):
    require_linux()
    with ModelServer() as model:
        sidecar = start_sidecar(**model.environment, tokenizer="estimate", dream_tokens=0)
        model.hold()
        sidecar.append("s", tasks(2, tokens=500))
        model.wait_for_requests(1)
        waiting = sidecar.stub.CompactSession.future(pb.CompactSessionRequest(session_id="s", wait=True))
        watchers = [sidecar.stub.WatchSession(pb.WatchSessionRequest(session_id="s")) for _ in range(20)]
        for watcher in watchers:
            next(watcher)
        (child,), context = children(sidecar.process.pid), sidecar.context("s")

        sidecar.process.terminate()
        assert sidecar.process.wait(PROMISED_SECONDS) == 0
        eventually(lambda: not is_running(child))
        assert waiting.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        assert "Traceback" not in sidecar.log

        sidecar.restart()
        assert sidecar.context("s") == context
        model.release()
        sidecar.settle("s")
        assert [c.name for c in sidecar.checkpoints("s")] == ["session.compression.1.scrap", "session.compression.1"]


def test_a_build_that_a_stop_cuts_off_logs_no_error_and_does_not_count_as_a_crash():
    def stopping(*_, **__):
        rig.compactor.stop()
        raise ChildFailed

    rig = Rig(offload=stopping)
    rig.append("s", tasks(2))
    with capture_logs() as logged:
        assert rig.compactor.step()
    assert logged == []
    job = eventually(lambda: jobs.claim(rig.database, 1, jobs.ModelState.ABSENT))
    assert (job.was_abandoned, job.crashes) == (True, 0)


def test_ctrl_c_leaves_a_store_of_one_file(start_sidecar):
    sidecar = start_sidecar(tokenizer="estimate")
    sidecar.append("s", tasks(1))
    sidecar.process.send_signal(signal.SIGINT)
    assert sidecar.process.wait() == 0
    assert not (sidecar.folder / "dreamd.db-wal").exists()


def test_sigterm_stops_it_while_it_waits_for_the_vocabulary(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # takes the download, and never answers
        proxy.settimeout(60)
        variables = Sidecar(tmp_path, TIKTOKEN_CACHE_DIR=tmp_path).variables
        environment = {name: value for name, value in clean_environment().items() if "proxy" not in name.lower()}
        environment |= variables | {"https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        with subprocess.Popen(SERVE, env=environment, stdout=subprocess.PIPE) as process:
            try:
                with proxy.accept()[0]:
                    process.terminate()
                    assert (process.wait(PROMISED_SECONDS), process.stdout.read()) == (0, b"")
            finally:
                process.kill()


@pytest.mark.parametrize("victim", ["child", "server"])
def test_a_killed_child_is_replaced_and_a_killed_server_leaves_none(start_sidecar, victim):
    require_linux()
    sidecar = start_sidecar(tokenizer="estimate", dream_tokens=0)
    sidecar.append("s", tasks(2))
    sidecar.settle("s")
    (child,) = children(sidecar.process.pid)
    os.kill(child if victim == "child" else sidecar.process.pid, signal.SIGKILL)
    eventually(lambda: not is_running(child))
    if victim == "child":
        sidecar.append("s", tasks(1, "more"))
        sidecar.settle("s")
        assert [checkpoint.error for checkpoint in sidecar.checkpoints("s")] == ["", ""]
