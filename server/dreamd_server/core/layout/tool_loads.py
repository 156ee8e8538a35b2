"""Rounds that loaded a tool. The provider reads the tool's definition from them, so they outlast their history."""

from msgspec.structs import replace

from dreamd_server.core.entry import Entry
from dreamd_server.core.incoming import Count
from dreamd_server.core.layout.round_layout import RoundLayout
from dreamd_server.core.log import Log
from dreamd_server.core.policy import Policy
from dreamd_server.core.view import View

MOST_ROUNDS = 64


def kept_rounds(view: View, log: Log, policy: Policy, count: Count) -> list[list[Entry]]:
    """The rounds ahead of the tail that loaded a tool, in the log's order. If room is short, the newest stay."""
    rounds: list[list[Entry]] = []
    room, start = policy.tool_loads_limit, view.start
    for _ in range(MOST_ROUNDS if view.keeps_tool_loads else 0):
        if not (last := log.place(start - 1).tool_load_end):
            break
        start = log.place(last).round
        entries = log.unpinned(start, last)
        layout = layout_of(entries, view, log, count)
        served = [message for entry in entries for message in layout.add(entry, thinking_is_stale=True)]
        if (tokens := sum(message.tokens for message in served + layout.close())) <= room:
            rounds.append(entries)
            room -= tokens
    return rounds[::-1]


def layout_of(entries: list[Entry], view: View, log: Log, count: Count) -> RoundLayout:
    """Lays out a round that loaded a tool, with its other outputs stubbed and unfinished provider work dropped."""
    unfinished = {span for entry in entries for span in entry.facts.opens_spans}
    unfinished.difference_update(span for entry in entries for span in entry.facts.closes_spans)
    stubbing = replace(view, stubbed_through=entries[-1].sequence)
    return RoundLayout(entries[0].place.round, stubbing, log, count, unfinished)
