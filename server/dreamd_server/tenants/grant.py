"""What one token gives."""

import threading
from collections.abc import Callable


class Grant:
    """Access to a tenant's sessions, until it is withdrawn. A token that comes back gets a new one."""

    def __init__(self, tenant: str) -> None:
        self.tenant = tenant
        self.is_withdrawn = False
        self._endings: set[Callable[[], None]] = set()
        self._lock = threading.Lock()

    def on_withdrawal(self, ending: Callable[[], None]) -> Callable[[], None]:
        """`ending` must not block, and runs at once if it is too late. Returns a function that calls it off."""
        with self._lock:
            if is_in_time := not self.is_withdrawn:
                self._endings.add(ending)
        if not is_in_time:
            ending()

        def call_off() -> None:
            with self._lock:
                self._endings.discard(ending)

        return call_off

    def withdraw(self) -> None:
        with self._lock:
            self.is_withdrawn = True
            endings, self._endings = self._endings, set()
        for ending in endings:
            ending()
