"""`dreamd search`."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json

if TYPE_CHECKING:
    import dreamd

Place = Literal["raw", "shortened", "carried", "checkpoint", "left_out", "set_aside"]

_CARRIED = re.compile("<carried>.*?</carried>", re.DOTALL)


@dataclass(frozen=True)
class PlacedHit:
    sequence: int
    role: str
    snippet: str
    place: Place
    checkpoint: str | None  # its name, if the place is a checkpoint
    branch: int = 0  # if it is set aside


@click.command("search")
@click.argument("session_id", metavar="SESSION")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True, help="At most this many hits.")
@click.option("--set-aside", is_flag=True, help="Also search the branches that syncs and rewinds have set aside.")
@json_option
@connection_options()
def command(
    connection: Connection, session_id: str, words: tuple[str, ...], limit: int, set_aside: bool, as_json: bool
) -> None:
    """Search a session's whole history.

    Each hit says what the model sees of that message now: all of it, a shortened copy, a carried copy, what a
    checkpoint kept of it, or nothing.
    """
    query = " ".join(words)
    with connection.open() as client:
        session = client.session(session_id)
        hits = _placed(session, session.search(query, limit=limit, set_aside=set_aside))
        skipped_branches = not (set_aside or as_json) and next(iter(session.branches()), None) is not None
    if as_json:
        print_json(hits)
        return
    from dreamd_server.cli.views.listing import hits_page
    from dreamd_server.cli.views.terminal import console

    console().print(hits_page(hits, query, skipped_branches))


def _placed(session: "dreamd.Session", hits: "list[dreamd.Hit]") -> list[PlacedHit]:
    if not hits:
        return []
    context = _context(session)
    in_context, carried = (_places_in(context), _carried_text(context)) if context else ({}, "")
    covered_to = session.info().memory_last_sequence
    adopted = [each for each in session.checkpoints() if each.state == "committed" and each.last_sequence <= covered_to]

    def placed(hit: "dreamd.Hit") -> PlacedHit:
        if hit.branch:
            return PlacedHit(hit.sequence, hit.role, hit.snippet, "set_aside", None, hit.branch)
        place, name = in_context.get(hit.sequence), None
        # By its words, since only a part of a message may be carried.
        if place != "raw" and hit.role != "assistant" and carried and hit.snippet.strip("…") in carried:
            place = "carried"
        if not place and not _is_replaced_pin(session, hit):
            name = next((each.name for each in adopted if hit.sequence <= each.last_sequence), None)
        return PlacedHit(hit.sequence, hit.role, hit.snippet, place or ("checkpoint" if name else "left_out"), name)

    return [placed(hit) for hit in hits]


def _context(session: "dreamd.Session") -> "dreamd.Context | None":
    import dreamd

    try:
        return session.context()
    except dreamd.OverBudget:
        return None


def _carried_text(context: "dreamd.Context") -> str:
    """The carried message may be merged into the memory's."""
    from dreamd_server.formats.parts import blocks_of, read_parts

    if not context.usage.carried_tokens:
        return ""
    own = (context.messages[index] for index, kind in enumerate(context.kinds) if kind in ("carried", "memory"))
    return "".join(_CARRIED.findall(read_parts(blocks_of(next(own))).all_text))


def _places_in(context: "dreamd.Context") -> dict[int, Place]:
    places: dict[int, Place] = dict.fromkeys(context.system_sequences, "raw")
    for sequence, kind in zip(context.sequences, context.kinds, strict=True):
        places[sequence] = "shortened" if kind == "shortened" else "raw"
    return places


def _is_replaced_pin(session: "dreamd.Session", hit: "dreamd.Hit") -> bool:
    """For a hit outside the context. Pins are never summarised, so no checkpoint stands for one."""
    return hit.role != "tool" and any(entry.pin for entry in session.log(hit.sequence, hit.sequence))
