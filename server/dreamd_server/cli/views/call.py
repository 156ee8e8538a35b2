"""One call: its bill, and its context by part."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.rule import Rule
from rich.text import Text

import dreamd
from dreamd_server.cli.views.bills import CAUSES, comparison, footnotes
from dreamd_server.cli.views.session import PART_STYLES, BudgetBar
from dreamd_server.cli.views.terminal import counted, one_line, plain
from dreamd_server.formats.plain_text import plain_text
from dreamd_server.savings import Totals

Placed = list[tuple[str, dreamd.ContextEntry]]  # each message with the name of its part


def _remarks(context: dreamd.PastContext) -> Iterator[Text]:
    call = context.call
    if not context.is_exact:
        yield Text("This is not exactly what was served: its memory has been built again since.", "bold yellow")
    if call.branch:
        yield Text(f"Its messages have since been set aside, in branch {call.branch}.", "blue")
    if call.checkpoint:
        yield Text(f"Its memory is from checkpoint {call.checkpoint}, of messages 1-{call.memory_last_sequence}.")
    shown = {entry.sequence for entry in context.entries}
    if lacking := [n for n in range(call.memory_last_sequence + 1, call.tail_first_sequence) if n not in shown]:
        yield Text(f"The budget left out {counted(len(lacking), 'message')} from #{lacking[0]} on.", "red")


def _bill(call: dreamd.Call, totals: Totals) -> Iterator[RenderableType]:
    if not call.bill:
        yield Text("No bill: no model is known to have answered this context.", "dim")
        return
    yield comparison(totals)
    if call.cache_break:
        yield Text(f"The provider's cache was broken {CAUSES[call.cache_break]}.")
    yield from footnotes(totals, [call.bill.model])


def _message(entry: dreamd.ContextEntry) -> Iterator[RenderableType]:
    """Its text is indented, so that none of it can pass for a heading."""
    fields = dict(entry.message)
    role = str(fields.pop("role", None) or fields.pop("type", ""))
    facts = [] if entry.kind == "verbatim" else [entry.kind]
    place = f"#{entry.sequence} " if entry.sequence else ""
    about = " · ".join([*facts, counted(entry.tokens, "token")])
    yield Text.assemble(one_line(place + role, "bold"), " ", one_line(f"· {about}", "dim"))
    yield Padding(plain(plain_text(fields)), (0, 0, 1, 2), expand=False)


def call_page(session_id: str, context: dreamd.PastContext, placed: Placed, totals: Totals) -> RenderableType:
    call = context.call
    facts = [f"call {call.number}", f"{call.create_time:%Y-%m-%d %H:%M:%S} UTC"]
    facts += [call.bill.model] if call.bill and call.bill.model else []
    parts: list[RenderableType] = [
        Text.assemble(one_line(session_id, "bold"), "  ", one_line(" · ".join(facts), "dim")),
        "",
        Text.assemble(
            "Context ", (f"{call.context_tokens:,}", "bold cyan"), f" tokens, for a history of {call.history_tokens:,}"
        ),
        BudgetBar(context.usage),
        *_remarks(context),
        "",
        *_bill(call, totals),
        "",
    ]
    for name, run in groupby(placed, lambda each: each[0]):
        entries = [entry for _, entry in run]
        title = Text(f"{name} · {counted(sum(entry.tokens for entry in entries), 'token')}", PART_STYLES[name])
        parts += [Rule(title, align="left", style="dim"), *(line for entry in entries for line in _message(entry))]
    return Group(*parts)
