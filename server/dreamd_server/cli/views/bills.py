"""What model calls took and cost, beside the same calls without dreamd."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from dreamd_server.cli.summing import Report
from dreamd_server.cli.views.terminal import counted, one_line, table
from dreamd_server.savings import Totals

CAUSES = {"dreamd": "by dreamd", "caller": "by the caller", "time": "by time"}
_MODELS_NAMED = 3
_LEAST_DOLLARS = 0.00005  # what rounds to nothing is neither a saving nor a loss


def _tilde(totals: Totals) -> str:
    return "~" if totals.measured_calls < totals.calls else ""


def _tokens(totals: Totals, count: float) -> str:
    return f"{_tilde(totals)}{count:,}"


def _dollars(totals: Totals, amount: float) -> str:
    figure = f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"
    return _tilde(totals) + figure + ("*" if totals.priced_calls < totals.calls else "")


def _change(figure: str, saved: float, baseline: float, verb: str) -> Text:
    """A loss is a word, so that it reads without colour and cannot be taken for a dash."""
    if abs(saved) < _LEAST_DOLLARS:
        return Text(f"{verb}{figure}", "dim")
    share = f" ({abs(saved) / baseline:.0%})" if baseline else ""
    return Text(verb + figure + share, "green") if saved > 0 else Text(f"lost {figure}{share}", "bold red")


def _saved_tokens(totals: Totals, verb: str = "", unit: str = "") -> Text:
    saved = totals.saved_tokens
    return _change(_tokens(totals, abs(saved)) + unit, saved, totals.baseline.input_tokens, verb)


def _saved_cost(totals: Totals, verb: str = "") -> Text:
    saved = totals.saved_cost
    return Text() if saved is None else _change(_dollars(totals, abs(saved)), saved, totals.baseline.cost, verb)


def _is_loss(totals: Totals) -> bool:
    return (totals.saved_tokens if totals.saved_cost is None else totals.saved_cost) <= -_LEAST_DOLLARS


def comparison(totals: Totals) -> RenderableType:
    rows, sides = table("", ">Without dreamd", ">With dreamd", ">Saved"), (totals.baseline, totals.sent)
    for column in rows.columns:
        column.no_wrap = False  # on a narrow terminal, or the names would be squeezed out
    rows.add_row("Input tokens", *(_tokens(totals, side.input_tokens) for side in sides), _saved_tokens(totals))
    reads = (f"{_tokens(totals, side.cache_read_tokens)} ({side.cache_hit_rate:.0%})" for side in sides)
    rows.add_row("  read from the cache", *reads)
    if any(side.cache_write_tokens for side in sides):
        rows.add_row("  written to the cache", *(_tokens(totals, side.cache_write_tokens) for side in sides))
    if totals.output_tokens:
        rows.add_row("Output tokens", *[f"{totals.output_tokens:,}"] * 2)
    if totals.priced_calls:
        rows.add_row("Cost", *(_dollars(totals, side.cost) for side in sides), _saved_cost(totals))
    return rows


def footnotes(totals: Totals, unpriced_models: Iterable[str]) -> Iterator[Text]:
    def calls(number: int) -> str:
        if number == totals.calls:
            return "this call" if number == 1 else "these calls"
        return f"{number:,} of {totals.calls:,} calls"

    if estimated := totals.calls - totals.measured_calls:
        yield Text(f"~ Estimated, with a guess for the tools: no usage was reported for {calls(estimated)}.", "yellow")
    if unpriced := totals.calls - totals.priced_calls:
        names = [name or "no model named" for name in sorted(unpriced_models)]
        which = f"{calls(unpriced)} ({', '.join(names[:_MODELS_NAMED])}{', ...' if len(names) > _MODELS_NAMED else ''})"
        if totals.priced_calls:
            yield one_line(f"* Costs leave out {which}, for lack of a price. Give one with --price.", "yellow")
        else:
            advice = "Fewer tokens can cost more if fewer are cached: see the cost with --price."
            yield one_line(f"There is no price for {which}. {advice}", "yellow")
    measured = "With dreamd, unmarked figures are the provider's own. " if totals.measured_calls else ""
    yield Text(f"{measured}Those without dreamd are worked out from the whole history.", "dim")


def saving_line(calls: int, totals: Totals) -> Text:
    """One session's, in a line."""
    line = Text(counted(calls, "call"))
    if totals.calls:
        line += Text.assemble(f", {totals.calls:,} answered · ", _saved_tokens(totals, "saved ", " tokens"))
    if totals.priced_calls:
        line += Text.assemble(" · ", _saved_cost(totals, "saved "))
    marks = [
        ("~ estimated", totals.measured_calls < totals.calls),
        ("* not all priced", 0 < totals.priced_calls < totals.calls),
    ]
    return line.append("".join(f" · {mark}" for mark, applies in marks if applies), "dim")


def _grouped(title: str, groups: Sequence[tuple[str, Totals]], limit: int, with_cost: bool) -> Iterator[RenderableType]:
    rows = table(title, ">Calls", ">Input", ">Cached", *([">Cost", ">Saved"] if with_cost else [">Saved"]))
    rows.columns[-1].no_wrap = False
    for name, totals in groups[:limit]:
        figures = _tokens(totals, totals.sent.input_tokens), f"{_tilde(totals)}{totals.sent.cache_hit_rate:.0%}"
        saved: list[RenderableType] = [_saved_tokens(totals)]
        if with_cost:
            cost = _dollars(totals, totals.sent.cost)
            saved = (
                [cost, _saved_cost(totals)]
                if totals.priced_calls
                else ["no price", _saved_tokens(totals, unit=" tokens")]
            )
        rows.add_row(one_line(name, "bold"), f"{totals.calls:,}", *figures, *saved)
    yield ""
    yield rows
    if hidden := groups[limit:]:
        losses = sum(_is_loss(totals) for _, totals in hidden)
        at_a_loss = f", {losses:,} of them at a loss" if losses else ""
        yield Text(f"and {len(hidden):,} more{at_a_loss}; see --limit or --json", "dim")


def _largest_first(groups: Mapping[str, Totals]) -> list[tuple[str, Totals]]:
    return sorted(groups.items(), key=lambda group: (-group[1].baseline.input_tokens, group[0]))


def savings_page(report: Report, by: Sequence[str], limit: int, is_filtered: bool) -> RenderableType:
    total = report.total
    if not total.calls:
        how = "A call counts once a model has answered a context that a write or the proxy handed out."
        return Text(f"{'No model call matches.' if is_filtered else 'No model calls yet.'} {how}")
    heading = Text(f"{counted(total.calls, 'model call')} in {counted(len(report.sessions), 'session')}", "bold")
    breaks = ", ".join(f"{count:,} {CAUSES[cause]}" for cause, count in total.breaks.items())
    parts: list[RenderableType] = [heading, "", comparison(total), "", Text(f"Cache breaks: {breaks}")]
    tables = {
        "session": _largest_first(report.sessions),
        "label": _largest_first({"=".join(label): totals for label, totals in report.labels.items()}),
        "day": [(day.isoformat(), totals) for day, totals in sorted(report.days.items(), reverse=True)],
    }
    for name, groups in tables.items():
        if name in by and groups:
            parts += _grouped(name.capitalize(), groups, limit, with_cost=bool(total.priced_calls))
    return Group(*parts, "", *footnotes(total, report.unpriced_models))
