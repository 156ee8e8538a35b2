"""The chart's containers as processes, on a real PostgreSQL. A private authority has signed every server."""

import ssl
from http.client import HTTPSConnection

import pytest
import trustme

import dreamd
from dreamd_server.formats import Format
from tests import chat
from tests.deploy.charts import shared, with_sidecar
from tests.deploy.manifests import Pod
from tests.model_server import NOTES
from tests.ports import free_port
from tests.postgres.servers import Postgres
from tests.proxy.caller import Caller
from tests.proxy.provider import Provider, reply_to
from tests.sidecar import eventually

PRIVATE, PUBLIC = trustme.CA(), trustme.CA()
AUTHORITY = {"authority": {"ca.crt": PRIVATE.cert_pem.bytes().decode()}}
HELLO = [chat.user("Hello.")]


def signed_by(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return Provider(context)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        server.use_certificate(PRIVATE.issue_cert("127.0.0.1"))
        yield server


@pytest.fixture
def store(postgres):
    return f"{postgres.url(postgres.create_database())}?sslmode=verify-full"


@pytest.fixture(autouse=True)
def _public_authorities(monkeypatch, tmp_path):
    PUBLIC.cert_pem.write_to_path(tmp_path / "public.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "public.pem"))


def shared_address(pod, port):
    return f"{pod.host}:{pod.port(pod.sidecar, port)}"


def proxied(pod, token):
    return Caller(shared_address(pod, "proxy")).call(Format.ANTHROPIC, HELLO, {"x-dreamd-token": token}).status


def test_sidecar_on_ipv6_and_other_ports_trusts_a_private_authority_beside_the_public_ones(store, tmp_path):
    ports = {name: free_port() for name in ("grpc", "proxy", "ops")}
    as_windows_saves_it = "\ufeff" + AUTHORITY["authority"]["ca.crt"].replace("\n", "\r\n")
    with signed_by(PRIVATE) as model, signed_by(PRIVATE) as private, signed_by(PUBLIC) as public:
        model.script = lambda got: reply_to(got, [chat.answer(f"<notes>\n{NOTES}\n</notes>")], len(got.raw) // 4)
        settings = {"DREAMD_MODEL": "stand-in", "OPENAI_BASE_URL": f"{model.url}/v1"}
        settings |= {"DREAMD_OPENAI_UPSTREAM": f"{private.url}/v1", "DREAMD_ANTHROPIC_UPSTREAM": public.url}
        objects = with_sidecar(ports=ports, settings=settings, privateCA={"secret": "authority", "key": "root.pem"})
        secrets = {"dreamd": {"store": store, "model-key": "key"}, "authority": {"root.pem": as_windows_saves_it}}
        with Pod(objects, secrets, tmp_path, address="::1") as pod:
            pod.start_sidecar()
            proxy = Caller(f"127.0.0.1:{ports['proxy']}")
            assert [proxy.call(format, HELLO).status for format in (Format.OPENAI_CHAT, Format.ANTHROPIC)] == [200, 200]
            with dreamd.Client(f"127.0.0.1:{ports['grpc']}") as client:
                session = client.session("chat")
                session.append(*chat.task("first", 2_000), *chat.task("second", 100))
                session.compact()
                assert NOTES in session.context().messages[0]["content"]
    assert model.received[0].headers["Authorization"] == "Bearer key"


def test_sidecar_takes_a_sqlite_volume_a_variable_from_a_secret_and_a_mounted_file(model, tmp_path):
    objects = with_sidecar(
        sidecar={"sqliteVolume": "sessions"},
        settings={"DREAMD_MODEL": "m", "OPENAI_BASE_URL": model.url, "DREAMD_MODEL_PROMPT_FILE": "/prompt/text"},
        env=[{"name": "DREAMD_TOKEN", "valueFrom": {"secretKeyRef": {"name": "own", "key": "token"}}}],
        volumes=[{"name": "prompt", "configMap": {"name": "prompt"}}],
        volumeMounts=[{"name": "prompt", "mountPath": "/prompt"}],
    )
    with Pod(objects, {"own": {"token": "t"}}, tmp_path, {"prompt": {"text": "Write our own notes."}}) as pod:
        pod.start_sidecar()
        with dreamd.Client(pod.address, token="t") as client:
            client.session("chat").append(*chat.task("first", 2_000), *chat.task("second", 100))
            client.session("chat").compact()
        with dreamd.Client(pod.address) as stranger, pytest.raises(dreamd.DreamdError, match="token"):
            stranger.session("chat").context()
    assert "Write our own notes." in model.prompts[0]
    assert (tmp_path / "sessions/dreamd.db").exists()


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_shared_pod_keeps_tenants_apart_and_follows_the_secret(store, tmp_path, address):
    def session_ids(token):
        with dreamd.Client(shared_address(pod, "grpc"), token=token) as client:
            client.session(f"of-{token}").append(*HELLO)
            return [found.session_id for found in client.sessions()]

    secrets = {"dreamd": {"store": store, "tenants": "shop old\nsupport other\n"}}
    with signed_by(PRIVATE) as provider:
        objects = shared(settings={"DREAMD_ANTHROPIC_UPSTREAM": provider.url}, privateCA={"configMap": "authority"})
        with Pod(objects, secrets, tmp_path, AUTHORITY, address) as pod:
            pod.start_sidecar()
            eventually(lambda: pod.probe(pod.sidecar, "readinessProbe"))
            assert (session_ids("old"), session_ids("other")) == (["of-old"], ["of-other"])
            assert (proxied(pod, "old"), proxied(pod, "new")) == (200, 401)

            pod.change_secret("dreamd", tenants="shop old\nshop new\n")

            assert (proxied(pod, "new"), session_ids("new")) == (200, ["of-new", "of-old"])


def test_both_shapes_start_without_the_store_and_a_shared_pod_is_ready_from_when_it_has_reached_it(
    postgres, store, tmp_path
):
    def is_ready():
        return pod.probe(pod.sidecar, "readinessProbe")

    secrets = {"dreamd": {"store": store, "tenants": "shop token\n"}}
    with Provider() as provider:
        values = {"settings": {"DREAMD_ANTHROPIC_UPSTREAM": provider.url}, "privateCA": {"configMap": "authority"}}
        postgres.crash()
        with Pod(with_sidecar(**values), secrets, tmp_path, AUTHORITY) as pod:
            pod.start_sidecar()
            assert Caller(pod.proxy_address).call(Format.ANTHROPIC, HELLO).status == 200
        with Pod(shared(**values), secrets, tmp_path, AUTHORITY) as pod:
            pod.start_sidecar()
            assert pod.probe(pod.sidecar, "livenessProbe") and not is_ready()
            postgres.start()
            eventually(is_ready)
            postgres.crash()
            assert is_ready() and proxied(pod, "token") == 200
            postgres.start()


def test_shared_pod_serves_tls_from_its_secret(store, tmp_path):
    issued, authority = PRIVATE.issue_cert("127.0.0.1"), tmp_path / "private.pem"
    PRIVATE.cert_pem.write_to_path(authority)
    files = {"tls.crt": issued.cert_chain_pems[0].bytes().decode(), "tls.key": issued.private_key_pem.bytes().decode()}
    secrets = {"dreamd": {"store": store, "tenants": "shop token\n"}, "certificate": files}
    with Provider() as provider:
        values = {"settings": {"DREAMD_ANTHROPIC_UPSTREAM": provider.url}, "privateCA": {"configMap": "authority"}}
        with Pod(shared(**values, shared={"tlsSecret": "certificate"}), secrets, tmp_path, AUTHORITY) as pod:
            pod.start_sidecar()
            eventually(lambda: pod.probe(pod.sidecar, "readinessProbe"))
            with dreamd.Client(shared_address(pod, "grpc"), token="token", tls_ca=str(authority)) as client:
                assert client.session("chat").append(*HELLO).last_sequence == 1
            proxy = HTTPSConnection(shared_address(pod, "proxy"), context=ssl.create_default_context(cafile=authority))
            proxy.request("POST", "/v1/messages", b"{}")
            assert proxy.getresponse().status == 401
            proxy.close()
