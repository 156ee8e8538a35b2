"""`dreamd run`."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import click

from dreamd_server.cli.running import agents, variables
from dreamd_server.cli.running.closing import closing_line
from dreamd_server.cli.running.command import end_as, run
from dreamd_server.cli.running.doors import Doors
from dreamd_server.cli.running.folder import scratch_folder
from dreamd_server.errors import CannotStart

_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # as shells have them


def _say(text: str) -> None:
    printable = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    with suppress(OSError):  # the terminal may have gone
        os.write(2, f"dreamd: {printable}\n".encode())


def _through_doors(
    words: Sequence[str], environment: variables.Variables, doors: Doors
) -> tuple[list[str], dict[str, str]]:
    """The command and its environment, once its doors are served."""
    plan = agents.planner(words[0])(words[1:], environment, doors)
    effective = {**environment, **plan.own_variables}
    doors.open({**environment, **{name: effective[name] for name in variables.NETWORK if name in effective}})
    if plan.note:
        _say(f"{plan.note}.")
    changes = {**variables.sparing_loopback(effective), **plan.changes}
    return [words[0], *plan.arguments], variables.for_command(environment, changes, effective)


def _apart(doors: Doors) -> str:
    return f"This run's sessions are kept in memory only, since {doors.why_apart}."


def _run(words: Sequence[str], held: ExitStack) -> int:
    environment, name = variables.without_outer_run(os.environ), Path(words[0]).name
    try:
        doors = Doors(held.enter_context(scratch_folder()), {"agent": ascii(name)[1:-1][:64]})
        held.callback(doors.close)
        proxied = _through_doors(words, environment, doors)
    except (CannotStart, OSError) as error:
        _say(f"{name} runs without dreamd: {error}.")
        held.close()
        return run(words, environment)
    if was_apart := doors.why_apart:
        _say(_apart(doors))
    code = run(*proxied)
    _say(closing_line(doors.close(), name) + (f" {_apart(doors)}" if doors.why_apart != was_apart else ""))
    return code


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...]) -> None:
    """Run an agent, with its model calls going through dreamd.

    It knows claude, codex, pi and opencode. Any other command gets OPENAI_BASE_URL and ANTHROPIC_BASE_URL.
    `dreamd sessions --runs` lists what is stored.
    """
    if not (shutil.which(words[0]) or (os.sep in words[0] and os.path.exists(words[0]))):
        _say(f"{words[0]}: command not found")
        sys.exit(_NOT_FOUND)
    try:
        with ExitStack() as held:
            code = _run(words, held)
    except OSError as error:
        _say(f"{words[0]}: {error.strerror}")
        code = _NOT_RUNNABLE
    end_as(code)
