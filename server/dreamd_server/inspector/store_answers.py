"""Answers about the whole store: its sessions, their savings, and search across them."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

from dreamd import InvalidInput, NotFound
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.inspector.questions import Question
from dreamd_server.inspector.sidecar import Json, Sidecar, as_json
from dreamd_server.savings import Totals

MOST_HITS = 20
_SESSIONS_IN_A_PAGE = 30


def about(sidecar: Sidecar, _: Question) -> Json:
    return {"title": sidecar.title}


def sessions(sidecar: Sidecar, asked: Question) -> Json:
    page = sidecar.read(
        "ListSessions", labels=asked.labels, newest_first=True, page_size=_SESSIONS_IN_A_PAGE, page_token=asked.page
    )

    def row(session: pb.Session) -> Json:
        sums: Iterable[pb.Savings] = ()
        with suppress(NotFound):  # it has just been deleted
            sums = _sums_of(sidecar, session.session_id) if session.calls else ()
        return as_json(session) | {"totals": totals(sidecar, sums)}

    return {"sessions": list(map(row, page.sessions)), "next_page": page.next_page_token}


def savings(sidecar: Sidecar, asked: Question) -> Json:
    """Of one session, or else of all that have the labels."""
    sums = (
        _sums_of(sidecar, asked.session) if asked.session else sidecar.read("SumSavings", labels=asked.labels).savings
    )
    days = defaultdict(list)
    for each in sums:
        days[each.day.seconds].append(each)
    return {
        "totals": totals(sidecar, sums),
        "days": [{"day": day, "totals": totals(sidecar, days[day])} for day in sorted(days, reverse=True)],
    }


def search(sidecar: Sidecar, asked: Question) -> Json:
    found = sidecar.read("SearchSessions", query=asked.query, labels=asked.labels, limit=MOST_HITS)
    named = ""
    with suppress(NotFound, InvalidInput):
        named = sidecar.read("GetSession", session_id=asked.query).session.session_id
    return {
        "hits": list(map(as_json, found.hits)),
        "named_session": named,
        "searched_sessions": found.searched_sessions,
        "is_partial": found.is_partial,
    }


def totals(sidecar: Sidecar, sums: Iterable[pb.Savings]) -> Json:
    total = Totals()
    for each in sums:
        total.add(each, sidecar.prices)
    converted: Json = asdict(total) | {"saved_tokens": total.saved_tokens, "saved_cost": total.saved_cost}
    converted["sent"]["cache_hit_rate"] = total.sent.cache_hit_rate
    converted["baseline"]["cache_hit_rate"] = total.baseline.cache_hit_rate
    return converted


def _sums_of(sidecar: Sidecar, session_id: str) -> list[pb.Savings]:
    return list(sidecar.read("ListSavings", session_id=session_id).sessions[0].savings)
