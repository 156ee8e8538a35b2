"""Ports for servers that are started later, or again.

They lie below the range that the kernel hands out, and each test process has its own, so no one takes one meanwhile.
"""

import os
import random
import socket
from contextlib import suppress
from itertools import cycle

_EACH = 1_000
_first = 20_000 + _EACH * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw11")[2:]) % 12)
_ours = cycle(random.sample(range(_first, _first + _EACH), _EACH))


def free_port():
    for _ in range(_EACH):
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_ours))) as probe:
            return probe.getsockname()[1]
    raise AssertionError("no port is free")
