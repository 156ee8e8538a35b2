import os
import signal
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="a signal is aimed at a thread by its Linux id")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_sidecar_stops_whichever_thread_receives_the_signal(start_sidecar, number):
    sidecar = start_sidecar()
    sidecar.context("s")  # by its answer, the main thread is asleep
    pid = sidecar.process.pid
    threads = sorted(int(task.name) for task in Path(f"/proc/{pid}/task").iterdir())
    os.kill(next(thread for thread in threads if thread != pid), number)
    assert sidecar.process.wait(10) == 0
