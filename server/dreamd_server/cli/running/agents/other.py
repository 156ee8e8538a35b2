"""Any other command: the variables that the providers' SDKs read."""

from collections.abc import Sequence

from dreamd_server.cli.running.agents.plan import Plan, dotenv_sets, folders_upward
from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.variables import Variables
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import ANTHROPIC_URL, OPENAI_URL

_FAMILIES = {
    Provider.OPENAI: (OPENAI_URL, ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    Provider.ANTHROPIC: (ANTHROPIC_URL, ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL")),
}


def _dotenv_that_sets(names: Sequence[str]) -> str:
    """A program reads such a file only for variables that are unset, so setting one would send its key elsewhere."""
    paths = (folder / name for folder in folders_upward() for name in (".env", ".env.local"))
    return next((str(path) for path in paths if dotenv_sets(path, names)), "")


def _stand_in(doors: Doors, provider: Provider, url: str) -> str:
    # Some SDKs take Anthropic's base URL with /v1. The door's must then have it too.
    if provider is Provider.ANTHROPIC and url.rstrip("/").endswith("/v1"):
        return doors.url(provider, url.rstrip("/").removesuffix("/v1")) + "/v1"
    return doors.url(provider, url)


def plan(arguments: Sequence[str], environment: Variables, doors: Doors) -> Plan:
    changes, notes = {"DREAMD_RUN_MCP_URL": doors.recall_url()}, []
    for provider, (default, names) in _FAMILIES.items():
        # Libraries rank these names differently, so one that is unset beside another stays unset.
        given = {name: environment[name] for name in names if environment.get(name)}
        if not given and (dotenv := _dotenv_that_sets(names)):
            notes.append(f"{names[0]} is left alone, since {dotenv} sets it; export it to have those calls compacted")
            continue
        for name, url in (given or dict.fromkeys(names, default)).items():
            try:
                changes[name] = _stand_in(doors, provider, url)
            except CannotStart as error:
                notes.append(f"{name} is left alone, since {error}")
    return Plan(arguments, changes, note="; ".join(notes))
