"""Reads a postgresql:// URL, and never repeats a part of it that may be the password."""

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
    return _DEFAULTS | given | _FIXED
