"""One session: its size against the budget, its checkpoints, its branches and its memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

import dreamd
from dreamd_server.cli.views.bills import saving_line
from dreamd_server.cli.views.listing import ago
from dreamd_server.cli.views.terminal import console, counted, one_line, plain, table
from dreamd_server.savings import Totals

_STATE_STYLES = {"committed": "green", "pending": "yellow", "scrap": "red"}
PART_STYLES = {"pinned": "blue", "carried": "green", "memory": "magenta", "raw": "cyan"}
_CHECKPOINTS_SHOWN = 20
_CHECKPOINTS_SHOWN_LIVE = 6
_BRANCHES_SHOWN = 5
_USUAL_WIDTH = 80


@dataclass(frozen=True)
class BudgetBar:
    """Each part has its own glyph too, so that it reads without colour."""

    usage: dreamd.Usage

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        usage, width = self.usage, options.max_width
        parts = [
            ("pinned", usage.pinned_tokens - usage.carried_tokens, "▓"),
            *([("carried", usage.carried_tokens, "░")] if usage.carried_tokens else []),
            ("memory", usage.memory_tokens, "▒"),
            ("raw", max(0, usage.context_tokens - usage.pinned_tokens - usage.memory_tokens), "█"),
        ]
        scale = width / max(usage.max_context_tokens, usage.context_tokens, 1)
        bar, legend = Text(), Text()
        for name, tokens, glyph in parts:
            style = PART_STYLES[name]
            bar.append(glyph * max(round(tokens * scale), tokens > 0), style)
            legend.append(glyph, style).append(f" {name} {tokens:,}   ")
        bar.append("·" * (width - len(bar)), "dim").truncate(width)
        free = usage.max_context_tokens - usage.context_tokens
        yield bar
        yield legend.append(f"· free {free:,}", "dim") if free >= 0 else legend.append(f"{-free:,} over", "bold red")


def checkpoints_table(checkpoints: list[dreamd.Checkpoint], most: int = _CHECKPOINTS_SHOWN) -> RenderableType:
    shown = checkpoints[-most:]
    rows = table("Checkpoint", "State", ">Messages", ">Tokens", ">Memory", "By")
    # On a narrow terminal the names must fold, or the figures would lose their last digits.
    rows.columns[0].no_wrap = rows.columns[1].no_wrap = console().width >= _USUAL_WIDTH
    errors = []
    for checkpoint in shown:
        style = _STATE_STYLES[checkpoint.state]
        rows.add_row(
            one_line(checkpoint.name),
            Text(checkpoint.state, style),
            f"{checkpoint.first_sequence}-{checkpoint.last_sequence}",
            f"{checkpoint.source_tokens:,}",
            f"{checkpoint.memory_tokens:,}" if checkpoint.state == "committed" else "",
            one_line(checkpoint.summarizer),
        )
        if checkpoint.error:
            errors.append(Text.assemble(one_line(checkpoint.name, style), ": ", one_line(checkpoint.error)))
    return Group(rows, *errors, *_earlier(len(checkpoints) - most))


def branches_table(branches: Sequence[dreamd.Branch]) -> RenderableType:
    rows = table("Set aside", ">Messages", ">Left")
    for branch in branches[-_BRANCHES_SHOWN:]:
        rows.add_row(
            f"branch {branch.branch}", f"{branch.first_sequence}-{branch.last_sequence}", ago(branch.update_time)
        )
    return Group(rows, *_earlier(len(branches) - _BRANCHES_SHOWN))


def pins_and_notes(session: dreamd.SessionInfo) -> RenderableType:
    pins = Text.assemble(("Pins: ", "bold"), one_line(", ".join(session.pins), PART_STYLES["pinned"]))
    notes = [Text.assemble((f"{note.name}: ", "bold"), one_line(note.text)) for note in session.notes]
    return Group(*([pins] if session.pins else []), *notes)


def _earlier(hidden: int) -> list[Text]:
    return [Text(f"and {hidden:,} earlier; --json has them all", "dim")] if hidden > 0 else []


def memory_panel(session: dreamd.SessionInfo) -> RenderableType:
    if not session.memory:
        return Text("No memory yet: the context holds the messages themselves.", "dim")
    text = plain(session.memory)
    text.highlight_regex(r"(?m)^</?\w+>$", "dim")
    text.highlight_regex(r"#\d+(-#?\d+)?", "magenta")
    title = f"Memory of messages 1-{session.memory_last_sequence}" if session.memory_last_sequence else "Memory"
    return Panel(text, title=Text(title, "bold"), title_align="left", border_style="magenta")


def session_page(
    session_id: str,
    session: dreamd.SessionInfo | None,
    checkpoints: list[dreamd.Checkpoint],
    branches: Sequence[dreamd.Branch],
    totals: Totals,
    most_checkpoints: int = _CHECKPOINTS_SHOWN,
) -> RenderableType:
    name = one_line(session_id, "bold")
    if session is None:
        return Text.assemble("Waiting for ", name, " to get its first message.")
    usage = session.usage
    facts = [session.format, counted(session.last_sequence, "message"), f"changed {ago(session.update_time)}"]
    facts += [f"{key}={value}" for key, value in sorted(session.labels.items())]
    parts: list[RenderableType] = [
        Text.assemble(name, "  ", one_line(" · ".join(facts), "dim")),
        "",
        Text.assemble(
            "Context ",
            (f"{usage.context_tokens:,}", "bold cyan"),
            f" of {usage.max_context_tokens:,} tokens, for a history of {usage.history_tokens:,} ",
            one_line(f"({usage.tokenizer})", "dim"),
        ),
        BudgetBar(usage),
        "",
    ]
    if session.calls:
        hint = Text(f"See what the model got with --call N, from 1 to {session.calls}.", "dim")
        parts += [saving_line(session.calls, totals), hint, ""]
    if session.last_error:
        parts += [Text.assemble(("Compaction is held up: ", "bold red"), one_line(session.last_error)), ""]
    if session.pins or session.notes:
        parts += [pins_and_notes(session), ""]
    if checkpoints:
        parts += [checkpoints_table(checkpoints, most_checkpoints), ""]
    if branches:
        parts += [branches_table(branches), ""]
    return Group(*parts, memory_panel(session))


def keep_showing(
    session_id: str,
    states: Iterable[tuple[dreamd.SessionInfo | None, list[dreamd.Checkpoint], list[dreamd.Branch], Totals]],
) -> None:
    terminal = console()
    pages = (session_page(session_id, *state, _CHECKPOINTS_SHOWN_LIVE) for state in states)
    if not terminal.is_terminal:
        for page in pages:
            terminal.print(page, "")
        return
    with Live(console=terminal, screen=True, refresh_per_second=4) as live:
        for page in pages:
            live.update(page)


def compaction_page(before: dreamd.Usage, after: dreamd.Usage, checkpoints: list[dreamd.Checkpoint]) -> RenderableType:
    if any(checkpoint.state == "pending" for checkpoint in checkpoints):
        return Group(
            checkpoints_table(checkpoints), "", "Compaction has started. Follow it with `dreamd show --watch`."
        )
    if not checkpoints and after.context_tokens == before.context_tokens:
        return Text("Nothing to compact: all that is still raw belongs to the kept tasks.")
    change = Text.assemble(
        f"Context {before.context_tokens:,} → ", (f"{after.context_tokens:,}", "bold cyan"), " tokens"
    )
    return Group(*([checkpoints_table(checkpoints), ""] if checkpoints else []), change, BudgetBar(after))
