"""Lists of sessions and of search hits."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

import dreamd
from dreamd_server.cli.views.terminal import one_line, table

if TYPE_CHECKING:
    from dreamd_server.cli.commands.search import PlacedHit

_PLACES = {
    "raw": ("raw in the context", "green"),
    "shortened": ("shortened in the context", "yellow"),
    "carried": ("carried in the context", "green"),
    "checkpoint": ("covered by", "magenta"),
    "left_out": ("left out", "red"),
    "set_aside": ("set aside in branch", "blue"),
}


def ago(time: datetime | None) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds() if time else 0
    for unit, length in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def sessions_table(sessions: list[dreamd.SessionInfo], has_more: bool, is_filtered: bool) -> RenderableType:
    if not sessions:
        return Text("No session has these labels." if is_filtered else "No sessions yet.")
    rows = table("Session", ">Messages", ">History", ">Context", ">Of budget", ">Changed", "")
    for session in sessions:
        usage = session.usage
        remarks = [one_line(f"{key}={value}", "dim") for key, value in sorted(session.labels.items())]
        if session.pending_checkpoints:
            state, style = ("held up", "red") if session.last_error else ("pending", "yellow")
            remarks.insert(0, Text(f"{session.pending_checkpoints} {state}", style))
        rows.add_row(
            one_line(session.session_id, "bold"),
            f"{session.last_sequence:,}",
            f"{usage.history_tokens:,}",
            Text(f"{usage.context_tokens:,}", "cyan"),
            f"{usage.context_tokens / usage.max_context_tokens:.0%}",
            ago(session.update_time),
            Text(" ").join(remarks),
        )
    if has_more:
        return Group(
            rows, Text(f"These are the first {len(sessions):,}. See more with --limit, --label or --json.", "dim")
        )
    return rows


def hits_page(hits: "list[PlacedHit]", query: str, skipped_branches: bool, names_sessions: bool) -> RenderableType:
    hint = Text("The session has branches that were set aside: --set-aside searches them too.", "dim")
    if not hits:
        nothing = Text("No message matches.")
        return Group(nothing, hint) if skipped_branches else nothing
    terms = sorted({query, *re.findall(r"\w{3,}", query)}, key=len, reverse=True)
    matches = re.compile("|".join(map(re.escape, terms)), re.IGNORECASE)
    parts: list[RenderableType] = []
    first_near = next((hit for hit in hits if not hit.exact), None)
    for hit in hits:
        if hit is first_near:
            lead_in = "Nothing matched exactly." if hit is hits[0] else "The rest do not match exactly."
            parts += [Text(f"{lead_in} These are only near:", "yellow"), ""]
        origin: list[Text | tuple[str, str]] = (
            [one_line(hit.session_id, "bold"), (f" · {ago(hit.create_time)} · ", "dim")] if names_sessions else []
        )
        words, style = _PLACES[hit.place]
        place = one_line(f"{words} {hit.checkpoint or hit.branch or ''}", style)
        snippet = one_line(hit.snippet)
        snippet.highlight_regex(matches, "bold yellow")
        parts += [
            Text.assemble(*origin, (f"#{hit.sequence} ", "bold"), one_line(hit.role), (" · ", "dim"), place),
            Padding(snippet, (0, 0, int(hit is not hits[-1]), 2), expand=False),
        ]
    if any(hit.place == "checkpoint" for hit in hits):
        parts += ["", Text("Of a covered message, the model sees only what the memory kept: see `dreamd show`.", "dim")]
    if skipped_branches:
        parts += ["", hint]
    return Group(*parts)
