"""The `dreamd` command. Each subcommand is a file in `commands`, imported only when it runs."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from dreamd_server.errors import CannotStart, Refusal

# The summaries are here so that the list of commands imports none of them.
_COMMANDS = {
    "run": "Run an agent, with its model calls going through dreamd.",
    "serve": "Run the sidecar.",
    "demo": "Watch a scripted agent's context shrink.",
    "replay": "Play transcripts through a sidecar, and chart what it saves.",
    "ui": "See in a browser what the model saw, and what dreamd saved.",
    "sessions": "List sessions.",
    "show": "Show what a session remembers, and its checkpoints.",
    "savings": "Show the tokens and cost that were saved, by session, label and day.",
    "search": "Search a session's whole history, or many sessions.",
    "compact": "Compact a session now.",
    "note": "Add a correction that outranks a session's memory.",
    "unpin": "Take a pin or a note out of a session's context.",
    "fork": "Start a new session from another.",
    "redact": "Erase a text, or some messages.",
    "delete": "Erase sessions.",
    "export": "Write sessions as JSON Lines.",
    "import": "Load exports, transcripts and agents' logs.",
    "backup": "Copy a live SQLite store.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name != "run":  # whose command gets the user's environment
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core would print beside our own one-line errors
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"{__name__}.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.ClickException(error.format_message()) from None
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            from dreamd import DreamdError
            from dreamd_server.cli.views.terminal import one_line

            if isinstance(error, CannotStart | Refusal | DreamdError):
                raise click.ClickException(one_line(str(error)).plain) from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="dreamd-server", prog_name="dreamd")
def main() -> None:
    """Keeps long AI-agent sessions small."""


# The server needs the client of its own version, whichever other one is installed beside it.
if (_BUNDLED := Path(__file__).parents[2] / "dreamd_server_bundled").is_dir():
    sys.path.insert(0, str(_BUNDLED))
