"""`dreamd savings`."""

import re
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from typing import TYPE_CHECKING

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json
from dreamd_server.cli.prices import price_option
from dreamd_server.cli.selection import label_option

if TYPE_CHECKING:
    from dreamd_server.cli.summing import Prices, Report

_GROUPINGS = ("session", "label", "day")


def _parse_day(context: click.Context, option: click.Parameter, text: str | None) -> date | None:
    if text is None:
        return None
    if days := re.fullmatch(r"([1-9]\d{0,4})d", text):
        return datetime.now(UTC).date() - timedelta(days=int(days[1]) - 1)
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a date, as in 2026-01-31, nor days, as in 7d") from None


@click.command("savings")
@click.argument("session_ids", metavar="[SESSION]...", nargs=-1)
@label_option("Only sessions with this label.")
@click.option(
    "--since", metavar="DAY", callback=_parse_day, help="Only calls from this date on, in UTC. 7d is the last 7 days."
)
@click.option("--by", type=click.Choice(_GROUPINGS), multiple=True, help="Only this table. Repeatable.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="Rows of each table. The JSON has all.",
)
@price_option
@json_option
@connection_options()
def command(
    connection: Connection,
    session_ids: tuple[str, ...],
    labels: dict[str, str],
    since: date | None,
    by: tuple[str, ...],
    limit: int,
    prices: "Prices",
    as_json: bool,
) -> None:
    """Compare model calls with what they would have been without dreamd: tokens, cache hits and cost."""
    from dreamd_server.cli.summing import billed_sessions, report_of

    with connection.open() as client:
        # A session object refuses an id that cannot be sent.
        names = [client.session(name).id for name in dict.fromkeys(session_ids)]
        if "" in names:
            raise click.UsageError("a session id cannot be empty")
        listings = (billed_sessions(client, name, labels, since) for name in names or [""])
        report = report_of(chain.from_iterable(listings), prices)
    if as_json:
        print_json(_as_json(report, by or _GROUPINGS))
        return
    from dreamd_server.cli.views.bills import savings_page
    from dreamd_server.cli.views.terminal import console

    console().print(savings_page(report, by or _GROUPINGS, limit, is_filtered=bool(names or labels or since)))


def _as_json(report: "Report", by: tuple[str, ...]) -> dict[str, object]:
    from dreamd_server.cli.summing import as_json

    found: dict[str, object] = {"total": as_json(report.total), "unpriced_models": sorted(report.unpriced_models)}
    if "session" in by:
        found["sessions"] = [{"session_id": name} | as_json(sums) for name, sums in report.sessions.items()]
    if "label" in by:
        labels = sorted(report.labels.items())
        found["labels"] = [{"key": key, "value": value} | as_json(sums) for (key, value), sums in labels]
    if "day" in by:
        found["days"] = [{"day": day.isoformat()} | as_json(sums) for day, sums in sorted(report.days.items())]
    return found
