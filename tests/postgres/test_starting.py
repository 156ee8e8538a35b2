"""A sidecar that starts before its database."""

from urllib.error import HTTPError

import pytest

from dreamd_server.errors import Unavailable
from dreamd_server.formats import Format
from tests import chat
from tests.postgres.relay import Relay
from tests.postgres.servers import PASSWORD
from tests.postgres.test_faults import retried
from tests.proxy.caller import Caller, done
from tests.proxy.provider import Provider
from tests.sidecar import eventually, refused
from tests.store.pod import Pod

OPENING = "dreamd_server.store.postgres.opening"
LONG = [chat.user(chat.bulk(40_000))]  # the proxy stores no short list


def why_not_ready(sidecar):
    try:
        sidecar.get("/readyz")
    except HTTPError as error:
        assert error.code == 503
        return error.read().decode()
    return ""


def test_the_sidecar_forwards_and_says_why_it_cannot_serve_until_the_database_is_up(postgres, name, start_sidecar):
    with Provider() as provider:
        postgres.crash()
        try:
            settings = {"tokenizer": "estimate", "proxy_listen": "127.0.0.1:0", **provider.settings}
            sidecar = start_sidecar(store=postgres.url(name), **settings)
            proxy = Caller(sidecar.process.stdout.readline().decode().strip().rpartition("/")[2])
            reply = proxy.call(Format.OPENAI_CHAT, LONG)
            assert (reply.status, done(reply)["outcome"], provider.received[-1].messages) == (200, "failed_open", LONG)
            assert sidecar.get("/healthz") == "OK\n"
            assert "dreamd_store_up 0" in sidecar.get("/metrics")
            with refused("UNAVAILABLE", "Connection refused"):
                sidecar.append("a", [chat.user("Hello.")])
            for said in (sidecar.banner, sidecar.log, why_not_ready(sidecar)):
                assert "Connection refused" in said and PASSWORD not in said
        finally:
            postgres.start()

        eventually(lambda: not why_not_ready(sidecar))
        sidecar.append("a", [*chat.task("x", 20_000), *chat.task("y")])
        sidecar.settle("a")
        assert "Please check x." in sidecar.session("a").memory
        assert proxy.call(Format.OPENAI_CHAT, LONG).status == 200
        eventually(lambda: len(sidecar.call("ListSessions").sessions) == 2)
    assert "the store serves now" in sidecar.log
    assert "background work failed" not in sidecar.log


def test_a_database_that_is_silent_does_not_hold_up_the_start(postgres, name, open_store, monkeypatch):
    monkeypatch.setattr(f"{OPENING}.FIRST_ATTEMPT_SECONDS", 0.05)
    with Relay(postgres.port) as relay:
        relay.answers = False
        pod = Pod(open_store(postgres.url(name, port=relay.port) + "?connect_timeout=2"))
        with pytest.raises(Unavailable, match="has not answered yet"):
            pod.record("a")
        relay.answers = True
        assert retried(lambda: pod.append("a", [chat.user("Hello.")])).last_sequence == 1


def test_a_sidecar_that_has_started_outwaits_a_wrong_setting(postgres, open_store, monkeypatch):
    monkeypatch.setattr(f"{OPENING}.RETRY_SECONDS", 0.05)
    postgres.crash()
    try:
        pod = Pod(open_store(postgres.url("made_later")))
    finally:
        postgres.start()
    eventually(lambda: '"made_later" does not exist' in pod.database.description)
    postgres.sql("CREATE DATABASE made_later OWNER dreamd")
    assert retried(lambda: pod.append("a", [chat.user("Hello.")])).last_sequence == 1
