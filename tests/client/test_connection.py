import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trustme

import dreamd
from tests.client.chat import answer, user

TOKEN = "a-token-that-is-long-enough-0123456789"


def reaches(client):
    with client:
        return client.session("s").context().messages == []


def test_client_rides_out_a_restart_without_a_lost_or_doubled_message(connect, start_sidecar):
    sidecar = start_sidecar()
    session = connect(sidecar.address, retry_seconds=60, timeout=60).session("s")
    session.append(user("Hi"))
    with closing(session.watch()) as events, ThreadPoolExecutor() as pool:
        next(events)
        sidecar.kill()
        pool.submit(sidecar.start)
        assert session.append(answer()).messages == [user("Hi"), answer()]
        assert any(event.last_sequence == 2 for event in events)


def test_token_comes_from_an_argument_a_variable_or_a_file_over_a_unix_socket(start_sidecar, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    with tempfile.TemporaryDirectory() as short_folder:  # socket paths are limited to about 100 bytes
        monkeypatch.setenv("DREAMD_ADDRESS", start_sidecar(token=TOKEN, listen=f"unix:{short_folder}/s").address)
        assert reaches(dreamd.Client(token=TOKEN))
        monkeypatch.setenv("DREAMD_TOKEN_FILE", str(tmp_path / "token"))
        assert reaches(dreamd.Client())
        with pytest.raises(dreamd.Unauthenticated):
            reaches(dreamd.Client(token=""))
        monkeypatch.setenv("DREAMD_TOKEN", "wrong")
        with dreamd.Client() as client, pytest.raises(dreamd.Unauthenticated):
            next(client.session("s").watch())
        assert reaches(dreamd.Client(token_file=tmp_path / "token"))


def test_mutual_tls_from_files(connect, start_sidecar, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca")
    for name, identity in (("server", "127.0.0.1"), ("client", "agent.example")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}-cert")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}-key")
    sidecar = start_sidecar(
        tls_cert=tmp_path / "server-cert", tls_key=tmp_path / "server-key", tls_client_ca=tmp_path / "ca"
    )
    for variable, name in (("CA", "ca"), ("CLIENT_CERT", "client-cert"), ("CLIENT_KEY", "client-key")):
        monkeypatch.setenv(f"DREAMD_TLS_{variable}", str(tmp_path / name))

    assert connect(sidecar.address).session("s").append(user("Hi")).last_sequence == 1
    for flaw in ({"tls_client_cert": "", "tls_client_key": ""}, {"tls_ca": tmp_path / "other-ca"}):
        with pytest.raises(dreamd.Unavailable):
            connect(sidecar.address, retry_seconds=0, **flaw).session("s").context()


def test_http_proxy_is_not_used(sidecar, wire, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://{wire.address}")  # it speaks no CONNECT, so a call through it would fail
    monkeypatch.setenv("no_grpc_proxy", "elsewhere.example")
    assert reaches(dreamd.Client(sidecar.address, retry_seconds=0))


def test_async_client_outlives_its_event_loops(sidecar):
    client = dreamd.AsyncClient(sidecar.address)
    session = client.session("s")
    assert [asyncio.run(session.append(user("Hi"))).last_sequence for _ in range(3)] == [1, 2, 3]
    asyncio.run(client.close())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"address": "http://127.0.0.1:50051"}, "must be HOST:PORT"),
        ({"token": "secret\nsecret"}, "^the token must be one line of printable ASCII$"),
        ({"token_file": "gone"}, "cannot read the token file gone"),
        ({"token_file": "empty"}, "is empty"),
        ({"tls_ca": "empty"}, "is not a PEM file"),
        ({"tls_client_cert": "empty"}, "needs both"),
        ({"timeout": 0}, "timeout must be above 0"),
    ],
)
def test_bad_setting_is_named(settings, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    with pytest.raises(dreamd.InvalidInput, match=cause):
        dreamd.Client(**settings)
