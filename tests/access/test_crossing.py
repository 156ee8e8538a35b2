"""A tenant must get just the answers that it would get alone, while another uses the same ids, labels and openings."""

import random
import re
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest

from dreamd_server.api.server import serving
from dreamd_server.settings import Settings
from dreamd_server.store import conversations
from dreamd_server.store.sqlite import database as sqlite
from tests.access.callers import Holder, tenants_file
from tests.access.scripts import METHODS, Script
from tests.chat import user
from tests.inspector.running import inspecting
from tests.proxy.caller import Caller
from tests.sidecar import CHANNEL_OPTIONS

SEED = 19


@pytest.fixture
def holders(provider, tmp_path, monkeypatch):
    """Starts a sidecar in this process, where a bug can be planted."""
    # Handles count as tokens, so the two runs that are compared need the same ones.
    monkeypatch.setattr(conversations, "secret", lambda _, tenant: tenant.replace("alone", "acme").encode())

    @contextmanager
    def start(store, *tenants):
        path, free = str(tenants_file(tmp_path, *tenants)), "127.0.0.1:0"
        places = {"listen": free, "ops_listen": "", "proxy_listen": free, "store": store, **provider.settings}
        with (
            serving(Settings(**places, tenants_file=path, max_context_tokens=40_000)) as served,
            grpc.insecure_channel(served.address, CHANNEL_OPTIONS) as channel,
        ):
            proxy = Caller(served.proxy_url.removeprefix("http://"))
            sidecar = SimpleNamespace(address=served.address, channel=channel, proxy=proxy, provider=provider)
            yield [Holder(sidecar, f"token-of-{tenant}") for tenant in tenants]

    return start


def crossings(holders, store, rounds=1):
    """Returns the names of the answers that differ or hold the other's word, and the script that ran in company."""
    with holders(store, "alone", "acme", "bolt") as (first, second, third):
        alone = Script(first, "acmeword", SEED)
        list(alone.steps(rounds))
        for session in first.call("ListSessions").sessions:
            first.call("DeleteSession", session.session_id)

        acme, bolt = Script(second, "acmeword", SEED), Script(third, "boltword", SEED + 1)
        acme.other, bolt.other = bolt, acme
        turns, running = random.Random(SEED), [acme.steps(rounds), bolt.steps(rounds)]
        while running:
            if next(steps := turns.choice(running), "ended"):
                running.remove(steps)
    found = [(ours, expected) for ours, expected in zip(acme.seen, alone.seen, strict=True) if ours != expected]
    found += [(seen, None) for script in (acme, bolt) for seen in script.seen if script.other.word in seen[1]]
    return found, acme


def test_every_rpc_is_in_the_script():
    assert Script(None, "", 0).requests("").keys() == set(METHODS)


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_nothing_crosses_between_tenants(holders, store, request, tmp_path):
    server = request.getfixturevalue("postgres") if store == "postgres" else None
    url = server.url(server.emptied_database()) if server else str(tmp_path / "dreamd.db")
    found, script = crossings(holders, url, rounds=2)
    assert not found, found[0]
    assert script.succeeded == set(METHODS)
    for door in ("SearchSessions", "Recall", "proxy", "mcp", "search"):
        assert any(name == door and "acmeword" in answer for name, answer in script.seen), door


def test_planted_crossings_are_seen(holders, monkeypatch):
    for query in ("sums_of_all_calls", "recent_sessions", "any_holder"):
        blind = re.sub(r"(s\.)?tenant( \|\| '')? = \?1", "?1 <> ''", sqlite._QUERIES[query])
        monkeypatch.setitem(sqlite._QUERIES, query, blind)
    found, _ = crossings(holders, "memory")
    assert {"savings", "search", "overheard"} <= {name for (name, _), _ in found}


def test_the_inspector_shows_the_tenant_of_its_token(holders):
    with holders("memory", "acme", "bolt") as (acme, bolt):
        acme.append("acme-chat", [user("Hi.")])
        bolt.append("bolt-chat", [user("Hi.")])
        with inspecting("--address", bolt.address, DREAMD_TOKEN=bolt.token) as inspector:
            assert [each["session_id"] for each in inspector.ask("sessions")["sessions"]] == ["bolt-chat"]
            assert "error" in inspector.ask("session", session="acme-chat")
