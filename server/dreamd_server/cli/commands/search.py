"""`dreamd search`."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json
from dreamd_server.cli.selection import label_option

if TYPE_CHECKING:
    import dreamd

Place = Literal["raw", "shortened", "carried", "checkpoint", "left_out", "set_aside"]

_PLACES: dict[str, Place] = {
    "PLACE_VERBATIM": "raw",
    "PLACE_SHORTENED": "shortened",
    "PLACE_CARRIED": "carried",
    "PLACE_MEMORY": "checkpoint",
    "PLACE_OTHER_BRANCH": "set_aside",
}


@dataclass(frozen=True)
class PlacedHit:
    sequence: int
    role: str
    snippet: str
    place: Place
    checkpoint: str | None  # its name, if the place is a checkpoint
    branch: int  # if it is set aside
    session_id: str
    exact: bool
    create_time: datetime | None


@click.command("search")
@click.argument("words", metavar="[SESSION] TEXT", nargs=-1, required=True)
@label_option("Search the sessions that have this label, in the place of one SESSION.")
@click.option("--all", "is_of_all", is_flag=True, help="Search all sessions, in the place of one SESSION.")
@click.option("--limit", type=click.IntRange(1, 100), default=10, show_default=True, help="At most this many hits.")
@click.option("--set-aside", is_flag=True, help="Also search the branches that syncs and rewinds have set aside.")
@json_option
@connection_options()
def command(
    connection: Connection,
    words: tuple[str, ...],
    labels: dict[str, str],
    is_of_all: bool,
    limit: int,
    set_aside: bool,
    as_json: bool,
) -> None:
    """Search a session's whole history, or many sessions.

    Each hit says what the model sees of that message now: all of it, a shortened copy, a carried copy, what a
    checkpoint kept of it, or nothing.
    """
    is_across = bool(labels) or is_of_all
    if is_across and set_aside:
        raise click.UsageError("--set-aside searches one SESSION, so it cannot go with --label or --all.")
    if not (is_across or words[1:]):
        raise click.UsageError("Give a SESSION and a TEXT, or a TEXT with --label or --all.")
    query, skipped_branches = " ".join(words if is_across else words[1:]), False
    with connection.open() as client:
        if is_across:
            found = client.search(query, labels=labels, limit=limit)
            hits = _placed(client, found)
            if found.is_partial:
                covered = f"Only the {found.searched_sessions:,} sessions that changed last were searched."
                click.echo(f"{covered} Narrow the search with --label.", err=True)
        else:
            session = client.session(words[0])
            hits = _placed(client, session.search(query, limit=limit, set_aside=set_aside))
            skipped_branches = not (set_aside or as_json) and next(iter(session.branches()), None) is not None
    if as_json:
        print_json(hits)
        return
    from dreamd_server.cli.views.listing import hits_page
    from dreamd_server.cli.views.terminal import console

    console().print(hits_page(hits, query, skipped_branches, is_across))


def _placed(client: "dreamd.Client", hits: "list[dreamd.Hit]") -> list[PlacedHit]:
    from dreamd import NotFound
    from dreamd.v1 import memory_pb2 as pb

    def placed(hit: "dreamd.Hit", location: pb.Location) -> PlacedHit:
        place = _PLACES.get(pb.Place.Name(location.place), "left_out")
        name = f"session.compression.{location.checkpoint}" if place == "checkpoint" else None
        about = hit.branch, hit.session_id, hit.exact, hit.create_time
        return PlacedHit(hit.sequence, hit.role, hit.snippet, place, name, *about)

    locations: dict[dreamd.Hit, pb.Location] = {}
    for session_id in {hit.session_id for hit in hits}:
        own = [hit for hit in hits if hit.session_id == session_id]
        names = [pb.MessageName(sequence=hit.sequence, branch=hit.branch) for hit in own]
        with suppress(NotFound):  # it has just been deleted
            answer = client.rpc("LocateMessages", pb.LocateMessagesRequest(session_id=session_id, messages=names))
            locations.update(zip(own, answer.locations, strict=True))
    return [placed(hit, locations[hit]) for hit in hits if hit in locations]
