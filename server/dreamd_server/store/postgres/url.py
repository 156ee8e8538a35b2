"""Reads a postgresql:// URL, and never repeats a part of it that may be the password."""

import os
import ssl
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from dreamd_server.errors import CannotStart

_DEFAULTS = {
    "connect_timeout": 5,
    "target_session_attrs": "read-write",  # a standby would give stale contexts
    "keepalives_idle": 30,  # so that no firewall forgets an idle connection
}
_FIXED = {"application_name": "dreamd", "client_encoding": "UTF8"}


def connection_options(url: str) -> dict[str, Any]:
    malformed = CannotStart(
        "the store's URL is malformed; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and percent-encode any of @ / ? % or a space in the password"
    )
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise malformed from None
    # An @ or a / that is not encoded ends the password early, and the rest is taken for one of these.
    if any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
        raise malformed
    return _DEFAULTS | given | _system_authorities(given) | _FIXED


def _system_authorities(given: dict[str, Any]) -> dict[str, str]:
    """Lets verify-full trust what this host trusts, or SSL_CERT_FILE, unless libpq has been given authorities.

    libpq would look only in ~/.postgresql. Its `sslrootcert=system` fails too, since psycopg's wheel brings an OpenSSL
    that does not know where the host keeps them. Weaker modes check no name, so any public certificate would pass.
    """
    if "service" in given or os.environ.get("PGSERVICE"):  # a service file may hold either parameter
        return {}
    roots = given.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    mode = given.get("sslmode") or os.environ.get("PGSSLMODE") or ("verify-full" if roots == "system" else None)
    has_own = roots != "system" if roots else os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))
    bundle = ssl.get_default_verify_paths().cafile
    return {"sslmode": mode, "sslrootcert": bundle} if mode == "verify-full" and bundle and not has_own else {}
