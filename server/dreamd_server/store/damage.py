"""What becomes of a row that fails its checksum: it is reported, and some readers go on with what is left of it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from dreamd_server import metrics
from dreamd_server.core.entry import Entry, Facts, Phase, Place
from dreamd_server.core.incoming import incoming
from dreamd_server.core.log import is_prompt_pin
from dreamd_server.errors import Damaged, InvalidInput
from dreamd_server.formats import Format, Role, dump
from dreamd_server.formats.stand_ins import Shape, stand_in
from dreamd_server.logs import log
from dreamd_server.store import packing
from dreamd_server.store.database import Database, Row
from dreamd_server.store.packing import Corrupt

_WAY_ON = "restore a backup, or export the session, delete it and import it, which keeps all the rest"


def name(session_id: str, part: str, number: int = 0) -> str:
    """`part` is one of metrics.DAMAGED_PARTS."""
    return f"{f'{part} {number}' if number else f'the {part}'} of session {session_id!r}"


def report(session_id: str, part: str, number: int = 0) -> Damaged:
    """Counts and logs it. The caller raises the result, unless it can go on."""
    metrics.DAMAGED_READS.labels(part).inc()
    log.error("damage found", session_id=session_id, part=part, number=number)
    way_on = "restore a backup, or delete the session" if part == "state" else _WAY_ON
    return Damaged(f"{name(session_id, part, number)} is damaged in the store; {way_on}")


def report_in_run(database: Database, run: int, part: str, number: int = 0) -> Damaged:
    session_id = next((id for _, _, id in database.read("session_of_run", run)), None)
    return report(session_id or "", part, number)


def blank(row: Row) -> Entry:
    """A stand-in for a damaged message, in which no format finds any words."""
    return Entry(row[1], '{"role":"user","content":""}', Facts(Role.USER, 0), Place(row[1]))


def salvaged(row: Row, format: Format, round_of: Callable[[int], Iterable[Entry]]) -> Entry:
    """The message itself if only its facts are damaged, and otherwise a remark in its shape.

    `round_of` gives the messages from that sequence up to this one.
    """
    _, sequence, pin, key, packed_facts, body, digest, view, at = row
    json, known = "", None
    with suppress(Corrupt):
        json = packing.unpack_body(body)
    with suppress(Corrupt):
        known = packing.mended(packed_facts, lambda data: packing.unpack_facts(data, sequence, pin or ""))
    unknown = Facts(Role.SYSTEM if is_prompt_pin(pin or "") else Role.USER, 0)
    entry = Entry(sequence, json, unknown, Place(sequence), pin or "", key or "")
    entry = replace(entry, digest=digest or b"", view_before=view or b"", at=at or 0)
    if known:
        entry = replace(entry, facts=known[0], place=known[1], basis=known[2] if json else b"")
    if known and json:
        return entry
    with suppress(InvalidInput):
        return _with_own_facts(entry, format, is_placed=False) if json else _remark(entry, format, round_of)
    return _remark(replace(entry, facts=unknown), format, round_of)


def _remark(entry: Entry, format: Format, round_of: Callable[[int], Iterable[Entry]]) -> Entry:
    facts = entry.facts
    answered = [] if facts.is_text_output else [output.call_id for output in facts.outputs]
    kinds = dict(call for earlier in round_of(entry.place.round) for call in earlier.facts.calls) if answered else {}
    usual_kind = "function_call" if format is Format.OPENAI_RESPONSES else ""
    answers = [(id, kinds.get(id, usual_kind)) for id in answered]
    shape = Shape(facts.role, facts.has_text, facts.calls, answers, facts.opens_spans, facts.closes_spans)
    json = dump(stand_in(format, shape, f"[Message #{entry.sequence} was damaged in dreamd's store, and is lost.]"))
    return _with_own_facts(replace(entry, json=json), format, is_placed=bool(facts.tokens))


def _with_own_facts(entry: Entry, format: Format, is_placed: bool) -> Entry:
    facts = incoming(format, entry.json, lambda text: len(text) // 4).facts
    if is_placed:
        is_output = entry.facts.is_text_output
        outputs = entry.facts.outputs
        return replace(entry, facts=replace(facts, role=entry.facts.role, outputs=outputs, is_text_output=is_output))
    phase = Phase.BETWEEN_TASKS if facts.role in (Role.USER, Role.SYSTEM) else Phase.RUNNING
    return replace(entry, facts=facts, place=replace(entry.place, phase_before=phase))
