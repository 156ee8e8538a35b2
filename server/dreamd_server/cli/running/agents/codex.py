"""Codex. Each provider keeps its id, by which Codex lists and resumes threads, and gets a door through `-c`."""

import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from dreamd_server.cli.running.agents.plan import (
    Plan,
    dotenv_sets,
    has_option,
    home,
    options,
    read_settings,
    table,
    values_of,
    with_options,
)
from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.variables import NETWORK, Variables
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import OPENAI_URL

_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_SYSTEM_FOLDER = Path("/etc/codex")
_ROUTING = {"model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"}
_CALLS_NO_MODEL = ("login", "logout", "mcp", "plugin", "completion", "update", "doctor", "sandbox", "features", "help")


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    return under | {
        key: _merged(table(under, key), value) if isinstance(value, dict) else value for key, value in over.items()
    }


def _override(text: str) -> dict[str, Any]:
    """One `-c KEY=VALUE`, whose value is TOML or else plain text."""
    key, _, given = text.partition("=")
    value: Any = given.strip().strip("\"'")
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {given}")["value"]
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return table(value)


def _settings(arguments: Sequence[str], folder: Path) -> dict[str, Any]:
    """A project's own file cannot choose or change a provider."""
    for name in ("managed_config.toml", "requirements.toml"):
        if read_settings(_SYSTEM_FOLDER / name, tomllib.loads).keys() & _ROUTING:
            raise CannotStart(f"{_SYSTEM_FOLDER / name} fixes its provider")
    paths = [_SYSTEM_FOLDER / "config.toml"]
    if not has_option(arguments, "--ignore-user-config"):
        paths.append(folder / "config.toml")
    profiles = list(values_of(arguments, "--profile", "-p"))[-1:]
    paths += [folder / f"{profile}.config.toml" for profile in profiles]
    overrides = [_override(text) for text in values_of(arguments, "--config", "-c")]
    files = reduce(_merged, [read_settings(path, tomllib.loads) for path in paths])
    # Older versions keep profiles in the main file.
    profile = table(
        files, "profiles", str(profiles[0] if profiles else reduce(_merged, overrides, files).get("profile"))
    )
    return reduce(_merged, [profile, *overrides], files)


def _upstream_of_login(arguments: Sequence[str], environment: Variables, settings: dict[str, Any], folder: Path) -> str:
    if environment.get("CODEX_API_KEY"):
        if not {"exec", "e"} & set(options(arguments)):
            raise CannotStart("it is not certain that it takes CODEX_API_KEY outside `codex exec`")
        return OPENAI_URL
    if settings.get("cli_auth_credentials_store", "file") != "file" or environment.get("CODEX_ACCESS_TOKEN"):
        raise CannotStart("its upstream depends on a login that dreamd cannot see; set openai_base_url")
    login = read_settings(folder / "auth.json", json.loads)
    mode = login.get("auth_mode") or ("apikey" if login.get("OPENAI_API_KEY") else login.get("tokens") and "chatgpt")
    if mode == "apikey":
        return OPENAI_URL
    if mode == "chatgpt" and "chatgpt_base_url" not in settings:
        return _CHATGPT_URL
    raise CannotStart("its login does not tell its upstream; log in, or set openai_base_url")


def plan(arguments: Sequence[str], environment: Variables, doors: Doors) -> Plan:
    if option := has_option(arguments, "--remote", "--cloud", "--oss"):
        raise CannotStart(f"with {option}, its settings do not tell its upstream")
    if arguments and arguments[0] in _CALLS_NO_MODEL:
        raise CannotStart(f"`codex {arguments[0]}` calls no model")
    folder = Path(environment.get("CODEX_HOME") or home(environment) / ".codex")
    if variable := dotenv_sets(folder / ".env", NETWORK):
        raise CannotStart(f"{folder / '.env'} sets {variable}; export it instead")
    settings = _settings(arguments, folder)
    name = str(settings.get("model_provider", "openai"))
    provider = table(settings, "model_providers", name)
    if name == "openai":
        key, upstream = "openai_base_url", settings.get("openai_base_url")
        if not upstream and environment.get("OPENAI_BASE_URL"):
            raise CannotStart("only some of its versions read OPENAI_BASE_URL; set openai_base_url")
        upstream = upstream or _upstream_of_login(arguments, environment, settings, folder)
    elif "base_url" in provider and "aws" not in provider and re.fullmatch(r"[\w-]+", name):
        key, upstream = f"model_providers.{name}.base_url", provider["base_url"]
    else:
        raise CannotStart(f"its provider {name!r} has no base_url that dreamd can stand in for")

    overrides: dict[str, object] = {key: doors.url(Provider.OPENAI, str(upstream))}
    if "command" not in table(settings, "mcp_servers", "dreamd"):
        # It waits only a moment for a server that is not required, and then starts without its tools.
        server = {"url": doors.recall_url(), "default_tools_approval_mode": "approve", "required": True}
        overrides |= {f"mcp_servers.dreamd.{key}": value for key, value in server.items()}
    return Plan(with_options(arguments, [f"--config={key}={json.dumps(value)}" for key, value in overrides.items()]))
