"""How each agent is led through a run's doors. Where its upstream is in doubt, a plan raises CannotStart."""

from pathlib import Path

from dreamd_server.cli.running.agents import claude_code, codex, hooked, other
from dreamd_server.cli.running.agents.plan import Planner

_KNOWN: dict[str, Planner] = {
    "claude": claude_code.plan,
    "codex": codex.plan,
    "pi": hooked.plan_pi,
    "opencode": hooked.plan_opencode,
}


def planner(program: str) -> Planner:
    return _KNOWN.get(Path(program).name, other.plan)
