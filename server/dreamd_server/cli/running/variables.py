"""Which of a run's environment variables the holder gets, and which the command gets."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields

from dreamd_server.proxy.door import EXTRA_AUTHORITIES
from dreamd_server.settings import Settings

Variables = Mapping[str, str]

_CHANGES = "DREAMD_RUN_CHANGES"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
_NO_PROXY = ("NO_PROXY", "no_proxy")
_AUTHORITIES = ("SSL_CERT_FILE", "SSL_CERT_DIR", *EXTRA_AUTHORITIES)
NETWORK = (*_PROXIES, *_NO_PROXY, *_AUTHORITIES)
_SUMMARIZER = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
# These are meant for a sidecar that the user runs. A run has its own addresses, store and upstreams.
_ACCESS = ("token", "token_file", "tenant", "tenants_file", "tls_cert", "tls_key", "_ca")
_NOT_FOR_RUNS = ("listen", "upstream", "store", "session_ttl", *_ACCESS)
_SETTINGS = [f"DREAMD_{field.name.upper()}" for field in fields(Settings) if not field.name.endswith(_NOT_FOR_RUNS)]
_MEANT_WHEN_EMPTY = {f"DREAMD_{field.name.upper()}" for field in fields(Settings) if field.metadata.get("may_be_empty")}
_TO_RUN_PYTHON = ("PATH", "HOME", "TMPDIR", "LANG", "LC_", "PYTHON", "LD_", "DYLD_", "TIKTOKEN_CACHE_DIR")


def governing(environment: Variables) -> dict[str, str]:
    """Those that decide what becomes of a call. Runs share a holder only if they agree on them."""
    names = [*_SETTINGS, *_AUTHORITIES]
    if any(map(environment.get, _PROXIES)):
        names += [*_PROXIES, *_NO_PROXY]
    if environment.get("DREAMD_MODEL"):
        names += _SUMMARIZER
    return {
        name: os.path.abspath(value) if name.endswith("_FILE") or name in EXTRA_AUTHORITIES else value
        for name in names
        if (value := environment.get(name)) is not None and (value or name in _MEANT_WHEN_EMPTY)
    }


def digests(environment: Variables) -> dict[str, str]:
    return {name: hashlib.sha256(os.fsencode(value)).hexdigest() for name, value in governing(environment).items()}


def for_holder(environment: Variables) -> dict[str, str]:
    """It outlives the run that starts it, so it gets no key that it does not need."""
    basics = {name: value for name, value in environment.items() if name.startswith(_TO_RUN_PYTHON)}
    return basics | governing(environment)


def sparing_loopback(environment: Variables) -> dict[str, str]:
    """Changes that keep the command from sending calls for a door, key and all, to the user's HTTP proxy."""
    if not any(map(environment.get, _PROXIES)):
        return {}
    lists = {
        name: environment.get(name) or next(filter(None, map(environment.get, _NO_PROXY)), "") for name in _NO_PROXY
    }
    return {name: f"{hosts},127.0.0.1".lstrip(",") for name, hosts in lists.items() if hosts != "*"}


def for_command(environment: Variables, changes: Variables, replaced: Variables) -> dict[str, str]:
    """It also records what each change `replaced`, for a run inside this one."""
    record = {name: (value, replaced.get(name)) for name, value in changes.items()}
    return {**environment, **changes, _CHANGES: json.dumps(record)}


def without_outer_run(environment: Variables) -> dict[str, str]:
    """Undoes the changes of a run around this one, but for those that something has changed since."""
    restored = dict(environment)
    with suppress(ValueError, TypeError, AttributeError):
        for name, (value, replaced) in json.loads(restored.pop(_CHANGES, "{}")).items():
            if restored.get(name) == value:
                del restored[name]
                restored |= {name: replaced} if isinstance(replaced, str) else {}
    return restored
