"""The proxy as a part of `dreamd serve`."""

import socket
import ssl
import subprocess
import sys
from http.client import HTTPSConnection

import anthropic
import httpx2
import openai
import pytest
import trustme

from dreamd_server.api.server import serving
from dreamd_server.formats import Format
from dreamd_server.proxy.door import Door
from dreamd_server.settings import Settings
from tests.proxy.caller import Caller, done
from tests.proxy.provider import AWAIT_HANG_UP, BREAK, Scripted, refusal, request, stream
from tests.sidecar import SERVE, clean_environment, eventually
from tests.test_metrics import series, total

CHAT = Format.OPENAI_CHAT
TALK = [{"role": "user", "content": "Hello."}]
UPSTREAM = ["--openai-upstream", "http://127.0.0.1:1/v1"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--proxy-listen", "127.0.0.1:0"], "needs --openai-upstream"),
        (["--proxy-listen", "8080", *UPSTREAM], "must be HOST:PORT"),
        (["--proxy-listen", "0.0.0.0:0", *UPSTREAM], "needs DREAMD_TOKEN"),
        (["--anthropic-upstream", "models.invalid"], "--anthropic-upstream must be"),
    ],
)
def test_a_bad_setting_stops_the_start_before_a_store_is_made(tmp_path, flags, complaint):
    ended = subprocess.run([*SERVE, *flags], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True)
    assert (ended.returncode != 0, complaint in ended.stderr, list(tmp_path.iterdir())) == (True, True, [])


def test_a_port_in_use_is_named(tmp_path, provider):
    flags = ["--listen", "127.0.0.1:0", "--ops-listen", "", "--proxy-listen", f"127.0.0.1:{provider.server_port}"]
    ended = subprocess.run([*SERVE, *flags, *UPSTREAM], cwd=tmp_path, env=clean_environment(), capture_output=True)
    assert b"for --proxy-listen: it is in use" in ended.stderr


def test_an_empty_variable_turns_the_ops_listener_off(tmp_path):
    environment = clean_environment(DREAMD_LISTEN="127.0.0.1:0", DREAMD_OPS_LISTEN="")
    with subprocess.Popen(SERVE, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as process:
        first_line = process.stdout.readline()
        process.kill()
    assert first_line.startswith(b"dreamd listening") and b"ops" not in first_line


def test_an_empty_store_variable_is_refused_and_does_not_mean_the_default_file(tmp_path):
    environment = clean_environment(DREAMD_LISTEN="127.0.0.1:0", DREAMD_OPS_LISTEN="", DREAMD_STORE="")
    ended = subprocess.run(SERVE, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=30)
    assert (ended.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "DREAMD_STORE or --store is empty" in ended.stderr


def test_http_libraries_are_loaded_only_once_they_are_needed():
    program = """
import socket, sys
from dreamd_server.api.server import serving
from dreamd_server.proxy.door import Door
from dreamd_server.settings import Settings
with serving(Settings(listen="127.0.0.1:0", ops_listen="", store="memory", tokenizer="estimate")) as sidecar:
    print("aiohttp" in sys.modules)
    sidecar.open_door(socket.create_server(("127.0.0.1", 0)), Door())
    print("aiohttp" in sys.modules, "mcp" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True", b"False"]


def test_a_door_opens_on_a_sidecar_whose_own_proxy_is_off(provider):
    with serving(Settings(listen="127.0.0.1:0", ops_listen="", store="memory", tokenizer="estimate")) as sidecar:
        listening = socket.create_server(("127.0.0.1", 0))
        caller = Caller(f"127.0.0.1:{listening.getsockname()[1]}")
        opened = sidecar.open_door(listening, Door(**provider.settings))
        assert (caller.call(CHAT, TALK).status, opened.tally.calls) == (200, 1)
    assert (sidecar.proxy_url, sidecar.ops_address, listening.fileno()) == ("", "", -1)


def test_the_tls_settings_and_the_token_apply_to_the_proxy(start_proxy, tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca")
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own")
    files = {"tls_cert": tmp_path / "own", "tls_key": tmp_path / "own", "tls_client_ca": tmp_path / "ca"}
    address, context = start_proxy(token="t", **files).proxy.address, ssl.create_default_context(cafile=tmp_path / "ca")

    def status(headers):
        connection = HTTPSConnection(address, context=context)
        connection.request("GET", "/v1/responses/r", headers=headers)
        return connection.getresponse().status

    with pytest.raises(OSError):
        status({"x-dreamd-token": "t"})
    issued.configure_cert(context)
    assert (status({}), status({"x-dreamd-token": "t"})) == (401, 200)


def test_metrics_count_calls_errors_and_streams_and_a_stop_ends_them(start_proxy, provider):
    sidecar = start_proxy()
    at_start = series(sidecar)
    outcome = done(sidecar.proxy.call(CHAT, TALK))["outcome"]
    sidecar.proxy.call(CHAT, TALK, {"Origin": "https://site.example"})
    assert total(sidecar, "dreamd_proxy_calls_total", api="openai_chat", outcome=outcome) == 1
    assert total(sidecar, "dreamd_proxy_errors_total", cause="foreign_caller") == 1
    assert total(sidecar, "dreamd_proxy_added_seconds_count") == 1
    eventually(lambda: total(sidecar, "dreamd_proxy_open_streams") == 0)
    provider.answer(stream([AWAIT_HANG_UP]))
    response = sidecar.proxy.begin("POST", "/v1/chat/completions", request(CHAT, TALK)).getresponse()
    assert (response.status, total(sidecar, "dreamd_proxy_open_streams"), series(sidecar)) == (200, 1, at_start)
    sidecar.process.terminate()
    assert sidecar.process.wait(60) == 0


def test_keys_and_content_reach_neither_log_nor_metrics(start_proxy, provider):
    sidecar, secret = start_proxy(), "hush-hush"
    body, key = request(CHAT, [{"role": "user", "content": secret}]), {"Authorization": f"Bearer {secret}"}
    unlike_http = Scripted([secret.encode(), BREAK], None, [("Content-Length", "")])
    provider.answer(unlike_http, refusal(400, secret), stream([f"data: {secret}\n\n".encode()]))
    paths = [f"/v1/chat/completions?key={secret}"] * 3 + [f"/{secret}", f"/v1/../{secret}", "/mcp"]
    assert [sidecar.proxy.send("POST", path, body, key).status for path in paths][:5] == [502, 400, 200, 404, 400]
    assert "upstream_unreachable" in sidecar.log and secret not in sidecar.log + sidecar.get("/metrics")


def test_the_sdks_read_replies_and_dreamds_own_errors(open_door):
    def clients(url):
        options = {"api_key": "k", "max_retries": 0}
        return (
            openai.OpenAI(base_url=f"{url}/v1", http_client=httpx2.Client(trust_env=False), **options),
            anthropic.Anthropic(base_url=url, http_client=httpx2.Client(trust_env=False), **options),
        )

    chat, claude = clients(open_door().url)
    assert chat.chat.completions.create(model="m", messages=TALK).choices[0].message.content == "Fine."
    with claude.messages.stream(model="m", max_tokens=9, messages=TALK) as streamed:
        assert streamed.get_final_text() == "Fine."
    chat, claude = clients(open_door(token="t").url)
    with pytest.raises(openai.AuthenticationError, match="x-dreamd-token"):
        chat.models.list()
    with pytest.raises(anthropic.AuthenticationError, match="x-dreamd-token"):
        claude.models.list()
