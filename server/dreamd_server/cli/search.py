"""`dreamd search`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import click

from dreamd_server.cli.connection import Connection, connection_options
from dreamd_server.cli.json_output import json_option, print_json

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
        hits = _placed(client, session_id, session.search(query, limit=limit, set_aside=set_aside))
        skipped_branches = not (set_aside or as_json) and next(iter(session.branches()), None) is not None
    if as_json:
        print_json(hits)
        return
    from dreamd_server.cli.views.listing import hits_page
    from dreamd_server.cli.views.terminal import console

    console().print(hits_page(hits, query, skipped_branches))


def _placed(client: "dreamd.Client", session_id: str, hits: "list[dreamd.Hit]") -> list[PlacedHit]:
    from dreamd.v1 import memory_pb2 as pb

    def placed(hit: "dreamd.Hit", location: pb.Location) -> PlacedHit:
        place = _PLACES.get(pb.Place.Name(location.place), "left_out")
        name = f"session.compression.{location.checkpoint}" if place == "checkpoint" else None
        return PlacedHit(hit.sequence, hit.role, hit.snippet, place, name, hit.branch)

    names = [pb.MessageName(sequence=hit.sequence, branch=hit.branch) for hit in hits]
    answer = client.rpc("LocateMessages", pb.LocateMessagesRequest(session_id=session_id, messages=names))
    return list(map(placed, hits, answer.locations))
