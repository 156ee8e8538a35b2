"""Makes the list that goes to the provider, from the caller's own bytes wherever a message is unchanged."""

from collections.abc import Iterable, Mapping, Sequence

from dreamd_server.core.layout.serving import Kind, Served
from dreamd_server.formats import Role, dump, parse
from dreamd_server.formats.cache_markers import Marker, with_marker
from dreamd_server.formats.wire.values import Piece
from dreamd_server.sessions.proxied.listing import Listing

Part = int | Served  # a position in the caller's list, or a message that dreamd has written or changed

_CHANGED_INSTRUCTIONS = "These instructions replace any older ones from the same source.\n\n{}"


def assembled(listing: Listing, parts: Sequence[Part], instructions: Mapping[int, str]) -> list[Piece]:
    """The messages to send, as bytes.

    `instructions` are what edited messages now say. The store and the memory have their old text, so the new text
    follows the memory.
    """
    pieces = [listing.pieces[part] if isinstance(part, int) else _marked(listing, part) for part in parts]
    memory = next((at for at, part in enumerate(parts) if isinstance(part, Served) and part.kind is Kind.MEMORY), None)
    if memory is not None:
        shown = {part if isinstance(part, int) else part.sequence - 1 for part in parts}
        if news := [text for position, text in instructions.items() if position not in shown]:
            text = _CHANGED_INSTRUCTIONS.format("\n\n".join(news))
            pieces.insert(memory := memory + 1, dump(listing.dialect.text_message(Role.USER, text)).encode())
        marked = [position for position, known in enumerate(listing.known) if known.markers]
        if not shown.issuperset(marked):
            # A cache marker left with its message, so the memory gets one. Longer-lived markers must come first, and
            # the list's first marker is its longest-lived.
            pieces[memory] = _with_marker(listing, str(pieces[memory], "utf-8"), listing.known[marked[0]].markers[0])
    return [*listing.head, *pieces]


def without_thinking(listing: Listing, parts: Iterable[Part], positions: range) -> list[Part]:
    """The parts, with thinking that is bound to earlier messages taken out of those at these positions."""
    kept: list[Part] = []
    for part in parts:
        if not (isinstance(part, int) and part in positions and listing.known[part].has_bound_thinking):
            kept.append(part)
        elif message := listing.dialect.without_thinking(listing.message(part)):
            kept.append(Served(dump(message), part + 1, listing.known[part].tokens, role=Role.ASSISTANT))
    return kept


def _marked(listing: Listing, served: Served) -> bytes:
    markers = listing.known[served.sequence - 1].markers if served.sequence else ()
    return _with_marker(listing, served.json, markers[-1]) if markers else served.json.encode()


def _with_marker(listing: Listing, json: str, marker: Marker) -> bytes:
    return dump(with_marker(parse(json), marker, listing.dialect.text_part_type)).encode()
