"""pi and OpenCode. They have many providers, logins and plugins, and change among them as they run.

So their settings are not read. `hook.mjs` runs inside the agent, sees where each model call is about to go, and asks
the run for a door to just that place.
"""

import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from dreamd_server.cli.running.agents.plan import Plan, has_option, parsed, table
from dreamd_server.cli.running.command import in_background
from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.variables import Variables
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider

_HOOK = Path(__file__).with_name("hook.mjs")
_PI_COMMANDS = ("install", "uninstall", "remove", "update", "list", "config")
_OPENCODE_SETTINGS = "OPENCODE_CONFIG_CONTENT"
_ASKING_SECONDS = 5


def _answer_hooks(listening: socket.socket, doors: Doors) -> None:
    """A hook that gets no answer sends its call straight on."""
    while True:
        channel, _ = listening.accept()
        channel.settimeout(_ASKING_SECONDS)
        with suppress(OSError, CannotStart, msgspec.DecodeError), channel, channel.makefile("rb") as lines:
            provider, upstream = msgspec.json.decode(lines.readline(), type=tuple[Provider, str])
            channel.sendall(doors.url(provider, upstream).encode())


def _hook_variables(doors: Doors) -> dict[str, str]:
    path = str(doors.scratch / "doors.sock")
    listening = socket.socket(socket.AF_UNIX)
    listening.bind(path)
    listening.listen()
    in_background(partial(_answer_hooks, listening, doors))
    return {"DREAMD_RUN_SOCKET": path, "DREAMD_RUN_MCP_URL": doors.recall_url()}


def plan_pi(arguments: Sequence[str], environment: Variables, doors: Doors) -> Plan:
    if arguments and arguments[0] in _PI_COMMANDS:
        raise CannotStart(f"`pi {arguments[0]}` calls no model")
    return Plan(["--extension", str(_HOOK), *arguments], _hook_variables(doors))


def plan_opencode(arguments: Sequence[str], environment: Variables, doors: Doors) -> Plan:
    if option := has_option(arguments, "--pure", "--attach"):
        raise CannotStart(f"with {option}, it loads no plugin of this run")
    settings = parsed(environment.get(_OPENCODE_SETTINGS, ""), json.loads, _OPENCODE_SETTINGS)
    permissions = settings.get("permission", {})
    if not isinstance(permissions, dict):
        permissions = {"*": permissions}
    settings |= {
        "plugin": [*(settings.get("plugin") or []), _HOOK.as_uri()],
        "mcp": table(settings, "mcp") | {"dreamd": {"type": "remote", "url": doors.recall_url(), "oauth": False}},
        "permission": permissions | {"dreamd_recall": permissions.get("dreamd_recall", "allow")},
    }
    return Plan(arguments, _hook_variables(doors) | {_OPENCODE_SETTINGS: json.dumps(settings)})
