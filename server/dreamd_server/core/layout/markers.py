"""Which of the cache markers that were stored with its messages a context keeps."""

from collections.abc import Mapping, Sequence
from itertools import count

from msgspec import Struct

from dreamd_server.formats import cache_markers, dump, parse
from dreamd_server.formats.cache_markers import MOST, Marker

Kept = dict[int, dict[int, Marker]]  # by a message's position, and then by the marker's number in it


class Marked(Struct, frozen=True, gc=False):
    position: int
    number: int
    marker: Marker


def marked(position: int, json: str) -> list[Marked]:
    if cache_markers.LIMITED_KEY not in json:
        return []
    limited = (marker for marker in cache_markers.markers(parse(json)) if marker.key == cache_markers.LIMITED_KEY)
    return [Marked(position, number, marker) for number, marker in enumerate(limited)]


def kept(of_pins: Sequence[Marked], of_history: Sequence[Marked]) -> Kept:
    """The newest. The pins' own stay as history grows, since they mark the prefix that outlasts a checkpoint."""
    leading = of_pins[-(MOST - 1) :]
    chosen = sorted([*leading, *of_history[len(leading) - MOST :]], key=lambda each: (each.position, each.number))
    found: Kept = {}
    for each, marker in zip(chosen, cache_markers.in_accepted_order([c.marker for c in chosen]), strict=True):
        found.setdefault(each.position, {})[each.number] = marker
    return found


def with_only(json: str, markers: Mapping[int, Marker]) -> str:
    message, numbers = parse(json), count()

    def change(marker: Marker) -> Marker | None:
        return markers.get(next(numbers)) if marker.key == cache_markers.LIMITED_KEY else marker

    changed = cache_markers.with_markers_changed(message, change)
    return json if changed is message else dump(changed)
