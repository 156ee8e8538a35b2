"""Claude Code. The `env` of its settings beats the shell's, and that of `--settings` beats all but managed settings."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dreamd_server.cli.running import variables
from dreamd_server.cli.running.agents.plan import (
    Plan,
    folders_upward,
    has_option,
    home,
    parsed,
    read_settings,
    table,
    values_of,
    with_options,
)
from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.variables import Variables
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import ANTHROPIC_URL

_BASE_URL = "ANTHROPIC_BASE_URL"
_MANAGED_FOLDERS = (Path("/etc/claude-code"), Path("/Library/Application Support/ClaudeCode"))
_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_OTHER_ROUTES = (
    *(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUDS),
    *("ANTHROPIC_UNIX_SOCKET", "ANTHROPIC_PROFILE", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"),
)
_RUNS_ELSEWHERE = ("--bg", "--background", "--cloud", "--desktop", "--environment", "--tmux")
# Behind any other base URL, it may send every tool's definition with each call, and assume a 200k window.
_AS_WITH_ANTHROPIC = {"ENABLE_TOOL_SEARCH": "true", "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1"}


def _env(*layers: dict[str, Any]) -> dict[str, str]:
    return {name: str(value) for settings in layers for name, value in table(settings, "env").items()}


def _managed() -> list[dict[str, Any]]:
    patterns = ("managed-settings.json", "managed-settings.d/*.json")
    paths = [path for folder in _MANAGED_FOLDERS for pattern in patterns for path in sorted(folder.glob(pattern))]
    return [read_settings(path, json.loads) for path in paths]


def _from_flag(arguments: Sequence[str]) -> tuple[dict[str, Any], bool]:
    """The settings of the last `--settings`, and whether they are in a file."""
    given = ["{}", *values_of(arguments, "--settings")][-1]
    if given.lstrip().startswith("{"):
        return parsed(given, json.loads, "--settings"), False
    return read_settings(Path(given), json.loads), True


def _from_files(arguments: Sequence[str], environment: Variables) -> dict[str, str]:
    chosen = environment.get("CLAUDE_CONFIG_DIR")
    state = read_settings(Path(chosen or home(environment), ".claude.json"), json.loads)
    sources = ["user,project,local", *values_of(arguments, "--setting-sources")][-1]
    if has_option(arguments, "--restricted"):
        sources = ""
    folders = folders_upward()
    root = next((folder for folder in folders if (folder / ".git").exists()), folders[0])

    def of(source: str, *paths: Path) -> dict[str, str]:
        return _env(*(read_settings(path, json.loads) for path in paths)) if source in sources else {}

    users = _env(state) | of("user", Path(chosen or home(environment) / ".claude", "settings.json"))
    projects = of("project", folders[0] / ".claude/settings.json")
    projects |= of("local", *(folder / ".claude/settings.local.json" for folder in (folders[0], root)))
    # It takes a project's word on where the key goes only once the user trusts the project, or with --print.
    is_trusted = has_option(arguments, "-p", "--print") or any(
        table(state, "projects", str(folder)).get("hasTrustDialogAccepted") for folder in (folders[0], root)
    )
    routing = [
        name for name in (_BASE_URL, *variables.NETWORK) if projects.get(name, users.get(name)) != users.get(name)
    ]
    if routing and not is_trusted:
        raise CannotStart(f"this project's settings set {routing[0]}, and you have not yet trusted it in Claude Code")
    return users | projects


def _private_settings(arguments: Sequence[str], changes: Variables, doors: Doors) -> str:
    """Only the last `--settings` counts, so this one repeats the user's."""
    settings, is_file = _from_flag(arguments)
    if is_file and settings.keys() & {"permissions", "sandbox"}:
        raise CannotStart("the file of --settings has rules whose paths would change in a copy")
    path = doors.scratch / "settings.json"
    path.write_text(json.dumps(settings | {"env": table(settings, "env") | dict(changes)}))
    return f"--settings={path}"


def _recall_options(doors: Doors) -> list[str]:
    if any(os.path.exists(folder / "managed-mcp.json") for folder in _MANAGED_FOLDERS):
        return []  # it would refuse to start
    path = doors.scratch / "mcp.json"
    server = {"type": "http", "url": doors.recall_url(), "alwaysLoad": True}
    path.write_text(json.dumps({"mcpServers": {"dreamd": server}}))
    return [f"--mcp-config={path}", "--allowedTools=mcp__dreamd__recall"]


def plan(arguments: Sequence[str], environment: Variables, doors: Doors) -> Plan:
    if option := has_option(arguments, *_RUNS_ELSEWHERE):
        raise CannotStart(f"with {option}, the session outlives this command")
    managed = _env(*_managed())
    if _BASE_URL in managed:
        raise CannotStart(f"its managed settings fix {_BASE_URL}")
    own = _from_files(arguments, environment) | _env(_from_flag(arguments)[0]) | managed
    effective = {**environment, **own}
    for name in _OTHER_ROUTES:
        if effective.get(name, "").lower() not in ("", "0", "false", "no", "off"):
            raise CannotStart(f"{name} is set, and dreamd cannot stand in for that route")

    upstream = effective.get(_BASE_URL) or ANTHROPIC_URL
    changes = {_BASE_URL: doors.url(Provider.ANTHROPIC, upstream)} | variables.sparing_loopback(effective)
    if upstream.rstrip("/") == ANTHROPIC_URL:
        changes |= {name: value for name, value in _AS_WITH_ANTHROPIC.items() if name not in effective}
    # The environment is the safer way: if settings that dreamd cannot see beat it, the calls merely pass dreamd by.
    if changes.keys() & own.keys():
        settings = _private_settings(arguments, changes, doors)
        arguments = (
            with_options(arguments, [settings]) if has_option(arguments, "--settings") else [settings, *arguments]
        )
    return Plan([*_recall_options(doors), *arguments], changes, own)
