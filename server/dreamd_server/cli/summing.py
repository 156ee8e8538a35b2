"""A sidecar's bills, summed by session, label and day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime, time

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.savings import Price, Side, Totals

Prices = Mapping[str, Price]
_PAGE_SIZE = 1_000


@dataclass
class Report:
    total: Totals = field(default_factory=Totals)
    sessions: dict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    labels: dict[tuple[str, str], Totals] = field(default_factory=lambda: defaultdict(Totals))
    days: dict[date, Totals] = field(default_factory=lambda: defaultdict(Totals))
    unpriced_models: set[str] = field(default_factory=set)  # "" stands for calls that named none


def billed_sessions(
    client: dreamd.Client, session_id: str = "", labels: Mapping[str, str] | None = None, since: date | None = None
) -> Iterator[pb.SessionSavings]:
    request = pb.ListSavingsRequest(session_id=session_id, labels=labels, page_size=_PAGE_SIZE)
    if since:
        request.start_time.FromDatetime(datetime.combine(since, time(), UTC))
    while True:
        page = client.rpc("ListSavings", request)
        yield from page.sessions
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def report_of(sessions: Iterable[pb.SessionSavings], prices: Prices) -> Report:
    """Looking up a price takes longer than all the rest, so each sum is priced once for all of its groups."""
    report = Report()
    for session in sessions:
        for savings in session.savings:
            part = Totals()
            part.add(savings, prices)
            if not part.priced_calls:
                report.unpriced_models.add(savings.bill.model)
            groups = [report.total, report.sessions[session.session_id], report.days[savings.day.ToDatetime().date()]]
            for group in (*groups, *(report.labels[label] for label in session.labels.items())):
                group.merge(part)
    return report


def totals_of_call(call: dreamd.Call, prices: Prices) -> Totals:
    totals = Totals()
    if call.bill and call.create_time:
        savings = pb.Savings(bill=pb.Bill(calls=1, **asdict(call.bill)))
        savings.day.FromDatetime(datetime.combine(call.create_time.date(), time(), UTC))
        if call.cache_break:
            setattr(savings, f"breaks_by_{call.cache_break}", 1)
        totals.add(savings, prices)
    return totals


def as_json(totals: Totals) -> dict[str, object]:
    """A cost is null, and not 0, where no call has a price."""

    def dollars(amount: float | None) -> float | None:
        return round(amount or 0, 6) if totals.priced_calls else None

    def side(tokens: Side) -> dict[str, object]:
        return vars(tokens) | {"cache_hit_rate": round(tokens.cache_hit_rate, 4), "cost": dollars(tokens.cost)}

    return {
        "calls": totals.calls,
        "measured_calls": totals.measured_calls,
        "priced_calls": totals.priced_calls,
        "output_tokens": totals.output_tokens,
        "sent": side(totals.sent),
        "baseline": side(totals.baseline),
        "saved_tokens": totals.saved_tokens,
        "saved_cost": dollars(totals.saved_cost),
        "cache_breaks": totals.breaks,
    }
