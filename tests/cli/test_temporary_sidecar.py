import os
import re
import subprocess
import sys
from contextlib import closing

import pytest

import dreamd
from dreamd_server.cli import demo_agent
from dreamd_server.cli.temporary_sidecar import temporary_sidecar
from dreamd_server.errors import CannotStart

HOLDER = """
import sys
from dreamd_server.cli.temporary_sidecar import temporary_sidecar
with temporary_sidecar() as client:
    print(client.address, client._metadata[0][1].split()[1], flush=True)
    sys.stdin.read()
"""


def test_demo_runs_whatever_the_users_settings_and_leaves_nothing_behind(tmp_path):
    variables = [
        "STORE",
        "TOKEN_FILE",
        "LISTEN",
        "OPS_LISTEN",
        "ADDRESS",
        "TLS_CERT",
        "TLS_CA",
        "WORKERS",
        "KEEP_TASKS",
    ]
    environment = os.environ | {f"DREAMD_{name}": str(tmp_path / "mine") for name in variables} | {"COLUMNS": "120"}
    command = [sys.executable, "-m", "dreamd_server.cli", "demo"]
    output = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "The agent is scripted" in output
    assert re.search(r"session\.compression\.2 +committed", output)
    assert "Never delete a row" in output.partition("Memory of messages")[2]
    order, parcel = re.search(r"(?s)parcel number of (ORD-\d+).*It was (PK\d+)", output).groups()
    with closing(demo_agent.open_shop()) as shop:
        assert shop.execute("SELECT parcel FROM orders WHERE id = ?", [order]).fetchone() == (parcel,)
    assert list(tmp_path.iterdir()) == []


def test_a_temporary_sidecar_refuses_others_and_stops_when_its_command_fails():
    with pytest.raises(ZeroDivisionError), temporary_sidecar() as client:
        other = dreamd.Client(client.address, retry_seconds=0)
        with pytest.raises(dreamd.Unauthenticated):
            list(other.sessions())
        raise ZeroDivisionError
    with other, pytest.raises(dreamd.Unavailable):
        list(other.sessions())


def test_a_temporary_sidecar_stops_when_its_command_is_killed():
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as holder:
        address, token = holder.stdout.readline().split()
        with dreamd.Client(address, token=token, retry_seconds=0) as client:
            client.session("s").append({"role": "user", "content": "Hi"})
            events = client.session("s").watch()
            next(events)
            holder.kill()
            with pytest.raises(dreamd.Unavailable):
                list(events)


def test_failure_to_start_gives_the_sidecars_own_reason():
    with pytest.raises(CannotStart, match=r"did not start: .*workers"), temporary_sidecar("--workers", "0"):
        pass
