"""How tenants share the workers."""

from collections import Counter
from collections.abc import Callable, Collection
from itertools import count

from dreamd_server.store.records import DEFAULT_TENANT

SPARE_WORKERS = 1  # for a tenant that has none, while slow drafts hold all the others


class Shares:
    """For one thread at a time. `workers` leaves out the spare ones; without it, there are none."""

    def __init__(
        self, served: Callable[[], Collection[str]] = lambda: [DEFAULT_TENANT], workers: int | None = None
    ) -> None:
        self._served, self._workers = served, workers
        self._turns = count(1)
        self._last_turn: dict[str, int] = {}

    def in_line(self, running: Collection[str]) -> list[str]:
        """The tenants that may have the next worker: first those with the fewest, and then those who waited longest.

        `running` has the tenant of each job under way.
        """
        held = Counter(running)
        is_full = self._workers is not None and len(running) >= self._workers
        waiting = (tenant for tenant in self._served() if not (is_full and held[tenant]))
        return sorted(waiting, key=lambda tenant: (held[tenant], self._last_turn.get(tenant, 0)))

    def take_turn(self, tenant: str) -> None:
        self._last_turn[tenant] = next(self._turns)
