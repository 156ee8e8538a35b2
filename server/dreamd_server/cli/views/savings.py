"""What a replay found."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.text import Text

from dreamd_server.cli.metering import CACHE_READ, CACHE_WRITE, Comparison, Savings, savings
from dreamd_server.cli.views.chart import Chart
from dreamd_server.cli.views.terminal import counted, one_line, table

if TYPE_CHECKING:
    from dreamd_server.cli.playback import Playback


def _saved(comparison: Comparison) -> Text:
    if not comparison.ratio:
        return Text("")
    share = round(1 - 1 / comparison.ratio, 2) + 0.0  # never -0%
    return Text(f"{share:.0%}", "bold green" if share > 0 else "red" if share < 0 else "dim")


def savings_table(found: Savings) -> RenderableType:
    rows = table("", ">Full history", ">With dreamd", ">Saved")
    dollars = "${:,.2f}" if found.bill_with_caching.dreamd >= 0.1 else "${:.4f}"
    for name, comparison, shape in (
        ("Largest prompt", found.largest_prompt, "{:,}"),
        ("Tokens sent", found.tokens_sent, "{:,}"),
        ("Bill without caching", found.bill, dollars),
        ("Bill with prompt caching", found.bill_with_caching, dollars),
    ):
        rows.add_row(
            name,
            shape.format(comparison.full_history),
            Text(shape.format(comparison.dreamd), "cyan"),
            _saved(comparison),
        )
    return rows


def _remarks(playback: "Playback") -> list[Text]:
    remarks = []
    if playback.calls_over_budget:
        over = counted(playback.calls_over_budget, "model call")
        remarks.append(Text(f"No context fitted the budget at {over}; the figures leave those out.", "yellow"))
    elif not playback.calls:
        remarks.append(Text("The model never replies in this transcript, so there is nothing to measure.", "yellow"))
    if playback.summarizer_error:
        remarks.append(one_line(f"Compaction was held up: {playback.summarizer_error}", "yellow"))
    elif playback.calls and not playback.checkpoints:
        remarks.append(
            Text("Nothing was worth compacting. Try a smaller --dream-tokens or --max-context-tokens.", "dim")
        )
    if playback.summarized_tokens:
        remarks.append(
            Text(f"The summariser read {playback.summarized_tokens:,} tokens, which the bill leaves out.", "dim")
        )
    if playback.session_id:
        remarks.append(Text.assemble("Kept as ", (playback.session_id, "bold")))
    return remarks


def playback_page(playback: "Playback", price: float) -> RenderableType:
    facts = (
        playback.format,
        counted(playback.messages, "message"),
        counted(len(playback.calls), "model call"),
        counted(playback.checkpoints, "checkpoint"),
    )
    figures = ["", Chart(playback.calls), "", savings_table(savings(playback.calls, price))] if playback.calls else []
    return Group(one_line(playback.file, "bold"), Text(" · ".join(facts), "dim"), *figures, *_remarks(playback), "")  # type: ignore[arg-type]


def totals_page(playbacks: "list[Playback]", price: float) -> RenderableType:
    method = one_line(
        f"The bill is for input at ${price:g} a million tokens; a cache read costs {CACHE_READ:g}x, a write "
        f"{CACHE_WRITE:g}x, and the cache never expires. Tokens are counted by {playbacks[0].usage.tokenizer}.",
        "dim",
    )
    if len(playbacks) == 1:
        return method
    rows = table("File", ">Calls", ">History", ">Largest\ncontext", ">Tokens\nsaved", ">Cached bill\nsaved")
    for playback in playbacks:
        found = savings(playback.calls, price)
        rows.add_row(
            one_line(Path(playback.file).name),
            f"{found.model_calls:,}",
            f"{playback.usage.history_tokens:,}",
            Text(f"{found.largest_prompt.dreamd:,}", "cyan"),
            _saved(found.tokens_sent),
            _saved(found.bill_with_caching),
        )
    total = savings([call for playback in playbacks for call in playback.calls], price)
    return Group(rows, "", Text(f"All {len(playbacks)} files", "bold"), savings_table(total), "", method)
