import asyncio
import subprocess
import sys

import pytest
import trustme

import dreamd
from dreamd_server.api.listener import Listener
from dreamd_server.errors import CannotStart
from dreamd_server.settings import Settings
from dreamd_server.tenants.registry import Tenants
from tests.chat import user
from tests.sidecar import Sidecar, clean_environment


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("tls"), trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(folder / "ca")
    theirs.cert_pem.write_to_path(folder / "other-ca")
    for name, leaf in {
        "server": ours.issue_cert("127.0.0.1"),
        "client": ours.issue_cert("agent.example"),
        "stranger": theirs.issue_cert("agent.example"),
    }.items():
        leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    (folder / "token").write_text("correct-horse\n")
    (folder / "empty").touch()
    return folder


def serving(files, folder, **more):
    sidecar = Sidecar(folder, tls_cert=files / "server.crt", tls_key=files / "server.key", tokenizer="estimate", **more)
    yield sidecar.start()
    sidecar.kill()


@pytest.fixture(scope="module")
def tls(files, tmp_path_factory):
    """Its files are as a Windows editor saves them."""
    folder = tmp_path_factory.mktemp("tls-sidecar")
    for name in ("server.crt", "server.key"):
        (folder / name).write_text((files / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    yield from serving(folder, folder)


@pytest.fixture(scope="module")
def mutual(files, tmp_path_factory):
    yield from serving(files, tmp_path_factory.mktemp("mutual"), tls_client_ca=files / "ca", token_file=files / "token")


def identity(files, name="client"):
    certificate = {"tls_client_cert": files / f"{name}.crt", "tls_client_key": files / f"{name}.key"} if name else {}
    return {"tls_ca": files / "ca", "token_file": files / "token", **certificate}


def converse(sidecar, session_id, **settings):
    with dreamd.Client(sidecar.address, retry_seconds=0, **settings) as client:
        session = client.session(session_id)
        assert session.append(user("Hello.")).messages == [user("Hello.")]
        assert next(session.watch()).last_sequence == 1


def test_tls_serves_only_callers_that_speak_it_and_trust_it(tls, files, session_id):
    for settings in ({}, {"tls_ca": files / "other-ca"}):
        with pytest.raises(dreamd.Unavailable):
            converse(tls, session_id, **settings)
    converse(tls, session_id, tls_ca=files / "ca")


def test_mutual_tls_needs_our_certificate_and_the_token_too(mutual, files, session_id):
    for name in (None, "stranger"):
        with pytest.raises(dreamd.Unavailable):
            converse(mutual, session_id, **identity(files, name))
    with pytest.raises(dreamd.Unauthenticated):
        converse(mutual, session_id, **identity(files) | {"token_file": None, "token": "wrong"})
    converse(mutual, session_id, **identity(files))


def test_the_async_client_speaks_mutual_tls(mutual, files, session_id):
    async def append():
        async with dreamd.AsyncClient(mutual.address, **identity(files)) as client:
            return await client.session(session_id).append(user("Hello."))

    assert asyncio.run(append()).messages == [user("Hello.")]


def test_the_command_line_speaks_mutual_tls(mutual, files, session_id):
    def sessions(settings):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "dreamd_server.cli", "sessions", "--json", "--address", mutual.address, *flags]
        return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)

    converse(mutual, session_id, **identity(files))
    assert session_id in sessions(identity(files)).stdout
    stranger = sessions(identity(files, "stranger"))
    assert (stranger.returncode, stranger.stdout, len(stranger.stderr.splitlines())) == (1, "", 1)


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"tls_cert": "server.crt"}, "both"),
        ({"tls_client_ca": "ca"}, "both"),
        ({"tls_cert": "server.crt", "tls_key": "missing"}, "cannot read --tls-key"),
        ({"tls_cert": "server.crt", "tls_key": "client.key"}, "fits the certificate"),
        ({"tls_cert": "token", "tls_key": "server.key"}, "PEM"),
        ({"tls_cert": "server.crt", "tls_key": "server.key", "tls_client_ca": "empty"}, "PEM"),
    ],
)
def test_unusable_tls_files_do_not_leave_the_server_open(files, names, words):
    with pytest.raises(CannotStart, match=words):
        Listener(Settings(**{setting: str(files / name) for setting, name in names.items()}), Tenants(Settings()))
