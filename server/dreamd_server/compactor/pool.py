"""The background threads. They are daemons, so that a model which hangs cannot hold up the exit."""

import threading
from collections.abc import Callable

from dreamd_server.errors import NotServing
from dreamd_server.logs import described, log

_LOOK_AGAIN_SECONDS = 0.5  # for back-offs and leases that end, and for other servers' cuts


class Pool:
    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._work = threading.Event()
        self._looking = threading.Lock()

    def wake(self) -> None:
        self._work.set()

    def start_workers(self, step: Callable[[Callable[[], None]], bool], count: int) -> None:
        """Each calls `step` for as long as it finds work."""

        def work() -> None:
            while not self._stopped.is_set():
                if not self._survive(lambda: step(self.wake)):
                    with self._looking:  # one idle worker looks for all
                        self._work.wait(_LOOK_AGAIN_SECONDS)
                        self._work.clear()

        for number in range(count):
            threading.Thread(target=work, name=f"compactor-{number}", daemon=True).start()

    def repeat(self, chore: Callable[[], object], seconds: float, after: threading.Event | None = None) -> None:
        def work() -> None:
            if after:
                after.wait()
            while not self._stopped.is_set():
                self._survive(chore)
                self._stopped.wait(seconds)

        threading.Thread(target=work, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._work.set()

    def _survive(self, action: Callable[[], object]) -> object:
        try:
            return action()
        except NotServing:
            return None
        except BaseException as error:  # a panic in a Rust library is no Exception
            if not self._stopped.is_set():
                log.error("background work failed", error=described(error))
            return None
