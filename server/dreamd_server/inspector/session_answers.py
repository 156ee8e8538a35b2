"""Answers about one session."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import groupby

from dreamd import NotFound
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.inspector import blocks
from dreamd_server.inspector.contexts import shown
from dreamd_server.inspector.questions import Question
from dreamd_server.inspector.sidecar import Json, Sidecar, as_json
from dreamd_server.inspector.store_answers import MOST_HITS, totals

_SPANS = 300
_ROWS_OF_A_PART = 200
_ROWS_OF_THE_LOG = 50


def session(sidecar: Sidecar, asked: Question) -> Json:
    return as_json(_session(sidecar, asked)) | {"memory": ""}  # the page asks for this often


def chart(sidecar: Sidecar, asked: Question) -> Json:
    found = sidecar.read(
        "ChartCalls", session_id=asked.session, first_number=asked.first, last_number=asked.last, spans=_SPANS
    )
    return {"spans": list(map(as_json, found.spans))}


def context(sidecar: Sidecar, asked: Question) -> Json:
    """Each part has its last rows, of those before `position` if that is given."""
    format, found = _session(sidecar, asked).format, shown(sidecar, asked)
    parts, first = [], 0
    for name, members in groupby(found.parts()):
        positions = range(first, first := first + len(list(members)))
        listed = range(positions.start, min(positions.stop, asked.position or positions.stop))[-_ROWS_OF_A_PART:]
        parts.append(
            {
                "name": name,
                "first": positions.start,
                "messages": len(positions),
                "tokens": sum(found.messages[position].tokens for position in positions),
                "rows": [blocks.row(found.messages[position], format) | {"position": position} for position in listed],
            }
        )
    call = found.call
    bills = [pb.Savings(day=call.create_time, bill=call.bill)] if call else []
    return {
        "call": call and as_json(call),
        "totals": totals(sidecar, bills),
        "usage": as_json(found.usage),
        "is_exact": found.is_exact,
        "parts": parts,
    }


def checkpoint(sidecar: Sidecar, asked: Question) -> Json:
    """Its memory, line by line, against that of the checkpoint before it."""
    found = sidecar.read("GetCheckpoint", session_id=asked.session, number=asked.checkpoint, branch=asked.branch)
    new, old = found.memory.split("\n"), []
    if before := found.checkpoint.number - 1:
        earlier = sidecar.read("GetCheckpoint", session_id=asked.session, number=before, branch=asked.branch)
        old = earlier.memory.split("\n")
    lines = []
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if change != "equal":
            lines += [("dropped", line) for line in old[old_start:old_end]]
        lines += [("kept" if change == "equal" else "added", line) for line in new[new_start:new_end]]
    return {"checkpoint": as_json(found.checkpoint) | {"notes": ""}, "last_number": found.last_number, "lines": lines}


def log(sidecar: Sidecar, asked: Question) -> Json:
    format = _session(sidecar, asked).format
    page = sidecar.read(
        "ListMessages",
        session_id=asked.session,
        branch=asked.branch,
        first_sequence=asked.first,
        page_size=_ROWS_OF_THE_LOG,
    )
    names = [pb.MessageName(sequence=each.sequence, branch=asked.branch) for each in page.messages]
    located = zip(page.messages, _locations(sidecar, asked, names), strict=True)
    return {
        "rows": [blocks.row(each, format) | place for each, place in located],
        "has_more": bool(page.next_page_token),
    }


def search(sidecar: Sidecar, asked: Question) -> Json:
    hits = sidecar.read(
        "SearchHistory", session_id=asked.session, query=asked.query, limit=MOST_HITS, set_aside=True
    ).hits
    locations = _locations(sidecar, asked, [pb.MessageName(sequence=hit.sequence, branch=hit.branch) for hit in hits])
    return {"hits": [as_json(hit) | location for hit, location in zip(hits, locations, strict=True)]}


def message(sidecar: Sidecar, asked: Question) -> Json:
    """A message of the log, where it stands in the context, and what stands for it there."""
    format, logged = _session(sidecar, asked).format, _logged(sidecar, asked)
    (location,) = _locations(sidecar, asked, [pb.MessageName(sequence=asked.message, branch=asked.branch)])
    answer = blocks.row(logged, format) | location | {"create_time": logged.create_time.seconds, "pin": logged.pin}
    answer |= {"body": blocks.body(logged, format, asked.query), "stand_in": None, "memory": None}
    if location["place"] not in ("shortened", "carried", "memory"):
        return answer
    messages = shown(sidecar, asked).messages
    if location["place"] == "memory":
        texts = (blocks.text_of(each, format) for each in messages if each.kind == pb.KIND_MEMORY)
        return answer | {"memory": next(texts, "")}
    for position, each in enumerate(messages):
        is_carried = location["place"] == "carried" and each.kind in (pb.KIND_CARRIED, pb.KIND_MEMORY)
        if is_carried or each.sequence == asked.message:
            return answer | {"stand_in": blocks.row(each, format) | {"position": position}}
    return answer


def body(sidecar: Sidecar, asked: Question) -> Json:
    return blocks.body(_named(sidecar, asked), _session(sidecar, asked).format, asked.query)


def piece(sidecar: Sidecar, asked: Question) -> Json:
    return blocks.piece(_named(sidecar, asked), _session(sidecar, asked).format, asked.block, asked.start)


def _session(sidecar: Sidecar, asked: Question) -> pb.Session:
    found: pb.Session = sidecar.read("GetSession", session_id=asked.session).session
    return found


def _locations(sidecar: Sidecar, asked: Question, names: Sequence[pb.MessageName]) -> list[Json]:
    found = sidecar.read("LocateMessages", session_id=asked.session, call=asked.call, messages=names)
    return list(map(as_json, found.locations))


def _named(sidecar: Sidecar, asked: Question) -> pb.Message:
    """The message at a position of a context, or else one of the log."""
    if asked.position is None:
        return _logged(sidecar, asked)
    for found in shown(sidecar, asked).messages[asked.position :]:
        return found
    raise NotFound("the context has no message in that position")


def _logged(sidecar: Sidecar, asked: Question) -> pb.Message:
    only = {"first_sequence": asked.message, "last_sequence": asked.message}
    found: Sequence[pb.Message] = ()
    if asked.message:
        found = sidecar.read("ListMessages", session_id=asked.session, branch=asked.branch, **only).messages
    if not found:
        raise NotFound(f"session {asked.session!r} has no message {asked.message}")
    return found[0]
