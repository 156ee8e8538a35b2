"""What cannot work is refused at start: one line, a non-zero exit, no traceback."""

import socket
import tempfile
from pathlib import Path

import pytest

from tests.chat import user
from tests.faults.processes import refusal_to_start


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"listen": "50051"}, "HOST:PORT"),
        ({"listen": "::1:5005"}, "brackets"),
        ({"listen": "unix:"}, "socket path"),
        ({"listen": "unix:" + "x" * 200}, "socket path"),
        ({"ops_listen": "127.0.0.1:99999"}, "--ops-listen"),
        ({"workers": "many"}, "--workers"),
        ({"lease_seconds": "nan"}, "--lease-seconds"),
        ({"max_context_tokens": 5}, "--max-context-tokens"),
        ({"session_ttl": "30"}, "--session-ttl"),
        ({"store": "."}, "not a file"),
        ({"store": "/dev/null/dreamd.db"}, "cannot open the store"),
        ({"model": "any"}, "OPENAI_API_KEY"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_setting_is_named(tmp_path, settings, words):
    assert words in refusal_to_start(tmp_path, **settings)


def test_a_second_server_is_refused_the_store_and_the_ports(tmp_path, sidecar, session_id):
    by_name = sidecar.address.replace("127.0.0.1", "localhost")
    assert "in use by another dreamd" in refusal_to_start(tmp_path, store=sidecar.folder / "dreamd.db")
    assert "in use" in refusal_to_start(tmp_path, listen=sidecar.address)
    assert "in use" in refusal_to_start(tmp_path, listen=by_name)
    assert "in use" in refusal_to_start(tmp_path, ops_listen=sidecar.ops_url.removeprefix("http://"))
    assert sidecar.append(session_id, [user("Still there?")]).last_sequence == 1


@pytest.fixture
def socket_path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket
        yield Path(folder, "dreamd.sock")


def test_a_socket_is_private_and_has_one_server_but_outlives_none(tmp_path, start_sidecar, socket_path):
    sidecar = start_sidecar(listen=f"unix:{socket_path}", tokenizer="estimate")
    assert socket_path.stat().st_mode & 0o777 == 0o600
    assert "in use" in refusal_to_start(tmp_path, listen=sidecar.address)
    sidecar.append("s", [user("Hello.")])
    sidecar.restart()  # the kill leaves the socket's file behind
    assert sidecar.prompt("s") == [user("Hello.")]


def test_another_programs_socket_or_file_is_left_alone(tmp_path, socket_path):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(socket_path))
        other.listen()
        inode = socket_path.stat().st_ino
        assert "in use" in refusal_to_start(tmp_path, listen=f"unix:{socket_path}")
        assert socket_path.stat().st_ino == inode
    socket_path.unlink()
    socket_path.write_text("My notes.")
    assert "not a socket" in refusal_to_start(tmp_path, listen=f"unix:{socket_path}")
    assert socket_path.read_text() == "My notes."
