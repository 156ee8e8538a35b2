"""What the demo says as it goes."""

import time

from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

import dreamd
from dreamd_server.cli.views.chart import Chart
from dreamd_server.cli.views.session import checkpoints_table, memory_panel
from dreamd_server.cli.views.terminal import console, one_line

_PAUSE_SECONDS = 0.35
_BAR_WIDTH = 30
_BAR_TOKENS = 40_000


class Narration:
    def __init__(self, is_paced: bool) -> None:
        self._console = console()
        self._is_paced = is_paced and self._console.is_terminal
        self._covered = 0

    def _say(self, speaker: str, style: str, words: RenderableType, aside: str = "") -> None:
        row = Table.grid(expand=True)
        row.add_column(width=8, style=style)
        row.add_column(ratio=1)
        row.add_column(style="dim")
        row.add_row(speaker, words, aside)
        self._console.print(row)
        if self._is_paced:
            time.sleep(_PAUSE_SECONDS)

    def opening(self) -> None:
        self._console.print(Rule(Text("dreamd demo", "bold"), style="dim"))
        self._console.print(
            "The agent is scripted: no model is called. Its SQL runs on a shop database made just now, and every "
            "message goes through a real sidecar, with the built-in summariser."
        )

    def request(self, text: str) -> None:
        self._console.print()
        self._say("user", "bold", one_line(text, "bold"))

    def tool(self, name: str, arguments: str, tokens: int) -> None:
        words = one_line(arguments, "dim")
        words.truncate(max(10, self._console.width - 26), overflow="ellipsis")
        self._say(name, "yellow", words, f" +{tokens:,} tokens")

    def answer(self, text: str, before: dreamd.Usage, session: dreamd.SessionInfo) -> None:
        self._say("agent", "green", one_line(text))
        after = session.usage
        if session.memory_last_sequence > self._covered:
            change = (
                f"messages {self._covered + 1}-{session.memory_last_sequence} became memory: "
                f"context {before.context_tokens:,} → {after.context_tokens:,} tokens"
            )
            self._say("dream", "bold magenta", Text(change, "magenta"))
            self._covered = session.memory_last_sequence
        context, history = (
            max(1, min(_BAR_WIDTH, round(tokens * _BAR_WIDTH / _BAR_TOKENS)))
            for tokens in (after.context_tokens, after.history_tokens)
        )
        bar = Text.assemble(("█" * context, "cyan"), (("░" * (history - context)).ljust(_BAR_WIDTH - context), "dim"))
        sizes = Text.assemble((f" {after.context_tokens:,}", "cyan"), (f" of {after.history_tokens:,} tokens", "dim"))
        self._say("context", "cyan", bar + sizes)

    def closing(
        self, session: dreamd.SessionInfo, checkpoints: list[dreamd.Checkpoint], calls: list[tuple[int, int]]
    ) -> None:
        """`calls` has the history's tokens and the context's, for each model call."""
        (whole, sent), usage = map(sum, zip(*calls, strict=True)), session.usage
        self._console.print(
            "", Rule("What the agent remembers", style="dim"), checkpoints_table(checkpoints), "", memory_panel(session)
        )
        self._console.print("", Rule("Tokens in each prompt", style="dim"), Chart(calls), "")
        self._console.print(
            Text.assemble(
                "The context is now ",
                (f"{usage.context_tokens:,}", "bold cyan"),
                f" tokens, for a history of {usage.history_tokens:,}. Over {len(calls)} model calls the agent sent ",
                (f"{sent:,}", "bold cyan"),
                f" tokens instead of {whole:,}, and all {session.last_sequence} messages are still stored.",
            )
        )
        self._console.print("Next, try a conversation of your own:", Text("dreamd replay FILE", "bold"))
