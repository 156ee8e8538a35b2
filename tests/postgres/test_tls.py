"""Whom a URL trusts, against a real server whose certificate a private authority signed."""

import ssl

import pytest
import trustme

from tests.postgres.servers import Postgres

SIGNER, STRANGER = trustme.CA(), trustme.CA()


@pytest.fixture(scope="module")
def secured():
    with Postgres() as server:
        server.use_certificate(SIGNER.issue_cert("127.0.0.1"))
        yield server


@pytest.fixture
def trust(monkeypatch, tmp_path):
    """Makes an authority the host's own, which Python's OpenSSL knows of and psycopg's does not."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "PGSSLROOTCERT", "PGSSLMODE", "PGSERVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    paths = ssl.get_default_verify_paths()._replace(cafile=str(tmp_path / "host.pem"))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    return lambda authority: authority.cert_pem.write_to_path(paths.cafile)


def outcome(server, query):
    import psycopg

    from dreamd_server.store.postgres.url import connection_options

    try:
        with psycopg.connect(**connection_options(f"{server.url('postgres')}?{query}")) as connection:
            return "encrypted" if connection.pgconn.ssl_in_use else "plain"
    except psycopg.OperationalError as error:
        return str(error)


@pytest.mark.parametrize(
    "query", ["sslmode=verify-full", "sslrootcert=system", "sslmode=verify-full&sslrootcert=system"]
)
def test_verify_full_trusts_what_the_host_trusts_and_nothing_else(secured, trust, query):
    trust(SIGNER)
    assert outcome(secured, query) == "encrypted"
    assert "does not match host name" in outcome(secured, f"{query}&host=another.test&hostaddr=127.0.0.1")
    trust(STRANGER)
    assert "certificate verify failed" in outcome(secured, query)


def test_the_mode_may_come_from_the_environment(secured, trust, monkeypatch):
    trust(SIGNER)
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    assert outcome(secured, "") == "encrypted"


@pytest.mark.parametrize("place", ["url", "variable", "home", "service"])
def test_authorities_that_libpq_was_given_are_the_only_ones(secured, trust, monkeypatch, tmp_path, place):
    trust(SIGNER)
    own = tmp_path / (".postgresql" if place == "home" else "own") / "root.crt"
    own.parent.mkdir()
    STRANGER.cert_pem.write_to_path(own)
    (tmp_path / ".pg_service.conf").write_text(f"[own]\nsslrootcert={own}\n")
    if place == "variable":
        monkeypatch.setenv("PGSSLROOTCERT", str(own))
    more = {"url": f"&sslrootcert={own}", "service": "&service=own"}.get(place, "")
    assert "certificate verify failed" in outcome(secured, f"sslmode=verify-full{more}")


def test_modes_that_check_no_name_do_not_get_the_hosts_authorities(secured, trust):
    trust(SIGNER)
    assert "root.crt" in outcome(secured, "sslmode=verify-ca")
    trust(STRANGER)
    assert outcome(secured, "sslmode=require") == "encrypted"
