"""What a replay found."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from dreamd_server.cli.replaying.figures import Comparison, Playback, Savings
from dreamd_server.cli.replaying.run import Options, Report
from dreamd_server.cli.views.chart import Chart
from dreamd_server.cli.views.terminal import console, counted, one_line, remark, table
from dreamd_server.core.gauge import ASSUMED_FIXED_TOKENS
from dreamd_server.savings import ANY_MODEL

_MOST_CHARTS = 3
_MOST_ROWS = 15
_MOST_REMARKS = 5


def print_report(report: Report, options: Options) -> None:
    """Figures from real usage are never added to estimated ones."""
    for each in report.remarks[:_MOST_REMARKS]:
        remark(each)
    if (more := len(report.remarks) - _MOST_REMARKS) > 0:
        remark(f"--json has {more:,} more such remarks.")
    if report.passed_over:
        remark(f"Passed over {counted(report.passed_over, 'file')} with no conversation.")
    if report.repeated_calls:
        remark(f"Left out {counted(report.repeated_calls, 'model call')} that resumed or forked logs repeat.")
    for is_estimated in (True, False):
        if playbacks := [each for each in report.playbacks if each.is_estimated == is_estimated]:
            console().print(Group(*_page(playbacks, options)))


def _page(playbacks: list[Playback], options: Options) -> Iterator[RenderableType]:
    total = Savings.sum([each.savings for each in playbacks])
    for playback in playbacks:
        if len(playbacks) <= _MOST_CHARTS:
            yield from _one(playback)
        else:
            yield from (one_line(f"{playback.file}: {warning}", "yellow") for warning in _warnings(playback))
    if len(playbacks) > 1:
        yield from (_listing(playbacks), "")
        yield Text(f"All {len(playbacks):,} conversations, {counted(total.model_calls, 'model call')}", "bold")
        yield from (_table(total), "")
    if total.model_calls:
        yield from (Text(line, "dim") for line in _method(playbacks, total, options))
        yield _verdict(total, playbacks[0].is_estimated)


def _one(playback: Playback) -> Iterator[RenderableType]:
    facts = (
        playback.tool or playback.format,
        counted(playback.messages, "message"),
        counted(len(playback.calls), "model call"),
        counted(playback.checkpoints, "checkpoint"),
    )
    yield from (one_line(playback.file, "bold"), Text(" · ".join(facts), "dim"))
    if playback.calls:
        sizes = [(call.baseline.input_tokens, call.sent.input_tokens) for call in playback.calls]
        yield from ("", Chart(sizes), "", _table(playback.savings))
    yield from (one_line(warning, "yellow") for warning in _warnings(playback))
    if playback.calls and not (playback.checkpoints or playback.summarizer_error):
        hint = " Try a smaller --dream-tokens or --max-context-tokens."
        if not playback.is_estimated:
            hint = " The proxy leaves a request alone until its messages have 32,000 tokens."
        yield Text(f"Nothing was worth compacting.{hint}", "dim")
    if playback.session_id:
        yield Text.assemble("Kept as ", (playback.session_id, "bold"))
    yield ""


def _warnings(playback: Playback) -> Iterator[str]:
    if over := playback.calls_over_budget:
        yield f"No context fitted the budget at {counted(over, 'model call')}; the figures leave those out."
    elif not playback.calls:
        yield "The model never replies in this transcript, so there is nothing to measure."
    if passed := playback.calls_not_understood:
        yield f"The proxy would have passed {counted(passed, 'model call')} on unchanged, for their shape."
    if playback.summarizer_error:
        yield f"Compaction was held up: {playback.summarizer_error}"


def _saved(comparison: Comparison) -> Text:
    if not (comparison.ratio and comparison.full_history):
        return Text("")
    share = round(1 - comparison.dreamd / comparison.full_history, 2) + 0.0  # never -0%
    return Text(f"{share:.0%}", "bold green" if share > 0 else "red" if share < 0 else "dim")


def _dollars(amount: float, beside: float) -> str:
    return f"${amount:,.2f}" if beside >= 0.1 else f"${amount:.4f}"


def _table(found: Savings) -> RenderableType:
    rows = table("", ">Without dreamd", ">With dreamd", ">Saved")
    for name, tokens in (("Largest prompt", found.largest_prompt), ("Tokens sent", found.tokens_sent)):
        rows.add_row(name, f"{tokens.full_history:,}", Text(f"{tokens.dreamd:,}", "cyan"), _saved(tokens))
    if found.priced_calls:
        least = found.bill_with_caching.dreamd
        for name, bill in (("Bill without caching", found.bill), ("Bill with prompt caching", found.bill_with_caching)):
            without, with_dreamd = _dollars(bill.full_history, least), _dollars(bill.dreamd, least)
            rows.add_row(name, without, Text(with_dreamd, "cyan"), _saved(bill))
    return rows


def _listing(playbacks: list[Playback]) -> RenderableType:
    """The largest. Sessions that were kept are all shown, since nothing else names them."""
    is_kept = any(each.is_estimated and each.session_id for each in playbacks)
    largest = sorted(playbacks, key=lambda each: -each.savings.tokens_sent.full_history)
    shown = playbacks if is_kept or len(playbacks) <= _MOST_ROWS else largest[:_MOST_ROWS]
    headers = ["Conversation", ">Calls", ">Tokens\nsent", ">Tokens\nsaved", ">Bill", ">Bill\nsaved"]
    rows = table(*headers, "Kept as") if is_kept else table(*headers)
    for playback in shown:
        found, bill = playback.savings, playback.savings.bill_with_caching
        rows.add_row(
            one_line(playback.conversation or Path(playback.file).name),
            f"{found.model_calls:,}",
            f"{found.tokens_sent.full_history:,}",
            _saved(found.tokens_sent),
            _dollars(bill.full_history, bill.full_history) if found.priced_calls else "",
            _saved(bill),
            *([playback.session_id or ""] if is_kept else []),
        )
    if len(shown) < len(playbacks):
        rows.add_row(Text(f"and {len(playbacks) - len(shown):,} smaller ones", "dim"))
    return rows


def _method(playbacks: list[Playback], total: Savings, options: Options) -> Iterator[str]:
    if playbacks[0].is_estimated:
        price = options.transcript_prices[ANY_MODEL]
        yield (
            f"Estimated, with no real usage or times: each call has {ASSUMED_FIXED_TOKENS:,} tokens of tools, and the "
            f"cache never expires. A million tokens of input cost ${price.input:g}, read from the cache "
            f"${price.cache_read:g}, and written to Anthropic's ${price.cache_write:g}."
        )
    else:
        prices = "your" if options.prices else "list"
        yield f"The real usage at {prices} prices, beside dreamd's side as estimated from that usage and its times."
    if unpriced := total.model_calls - total.priced_calls:
        yield f"The bill leaves out {counted(unpriced, 'model call')} with no known price; give one with --price."
    if summarized := sum(each.summarized_tokens for each in playbacks):
        yield f"The summariser read {summarized:,} tokens, which the bill leaves out."


def _verdict(total: Savings, is_estimated: bool) -> Text:
    tokens, bill = total.tokens_sent, total.bill_with_caching
    fewer, cheaper = total.tokens_saved, bill.full_history - bill.dreamd
    if not (fewer or cheaper):
        return Text("dreamd would have changed nothing.", "bold")
    text = f"sent {abs(fewer):,} {'fewer' if fewer >= 0 else 'more'} tokens ({abs(fewer) / tokens.full_history:.0%})"
    if bill.full_history:
        amount = f"{_dollars(abs(cheaper), abs(cheaper))} ({abs(cheaper) / bill.full_history:.0%})"
        text += f" and saved {amount}" if cheaper >= 0 else f" and cost {amount} more"
    is_loss = cheaper < 0 if bill.full_history else fewer < 0
    opening = "By this estimate, " if is_estimated else ""
    return Text(f"{opening}dreamd would have {text}.", "bold red" if is_loss else "bold green")
