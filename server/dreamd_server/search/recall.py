"""The `recall` tool, with which a model gets back anything that its memory or a shortened output points to."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from dreamd_server import limits, metrics
from dreamd_server.errors import InvalidInput, NotFound
from dreamd_server.formats import DIALECTS, Format, dump, parse, plain_text
from dreamd_server.logs import log
from dreamd_server.search.across import search_sessions
from dreamd_server.search.finding import RECALL, Hit, search
from dreamd_server.search.matching import Exactness, Phrase
from dreamd_server.sessions.browsing import browse
from dreamd_server.store import conversations
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.conversations import Holder
from dreamd_server.store.database import Database
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path

_PAGE_CHARS = 8000
_EXCERPT_CHARS = 500
_LEAD_IN_CHARS = 200
_QUERY_CHARS = 1000
_HITS = 8
_MOST_NEIGHBOURS = 3
_LARGEST_NUMBER = 2**53

_DESCRIPTION = (
    "Gets back earlier messages of this conversation, including those that were summarised or shortened. "
    "Give `query` to search them all, or `sequence` to read message #N word for word. "
    "Give both to read a long message from where the query occurs in it."
)
_ACROSS_DESCRIPTION = (
    " A search also covers related earlier conversations. To read a message of one, also give the `session` that its"
    " hit names."
)
_SESSION = {"type": "string", "description": "Only for a message of another conversation: the name that its hit gave."}
_UNKNOWN_SESSION = "No related conversation has that name. Copy `session` exactly from a hit, or leave it out."
_ONLY_THE_LATEST = "\nThere are many related conversations, so only the latest were searched."
_NOTES = {
    Exactness.NONE: "; the query does not occur from here on",
    Exactness.INSIDE_A_WORD: "; from here on the query occurs only as part of a longer word or id",
}
_NO_MESSAGES = "This conversation has no earlier messages."
_HOW = 'Call recall with {"query": "words, a path or an id"} to search, or {"sequence": N} to read message #N.'
_UNKNOWN_HANDLE = "No messages have that handle. Copy it exactly from the memory or from a shortened output."
_ARGUMENTS = {
    "query": {"type": "string", "description": "Words, a question, a path or an id. Plain text."},
    "sequence": {"type": "integer", "description": "The N of the message #N to read."},
    "offset": {"type": "integer", "description": "The character of a long message to read on from."},
    "neighbours": {
        "type": "integer",
        "description": f"How many messages to preview on each side: 0 to {_MOST_NEIGHBOURS}, 1 by default.",
    },
}


class _Asked(Struct, frozen=True):
    """A search if `sequence` is 0, and otherwise a read."""

    query: str
    sequence: int
    offset: int
    reach: int
    session: str


def tool_definition(format: Format, across_sessions: bool = False) -> str:
    """As JSON. `make proto` writes it into each client."""
    arguments = _ARGUMENTS | ({"session": _SESSION} if across_sessions else {})
    schema = {"type": "object", "properties": arguments, "additionalProperties": False}
    return dump(DIALECTS[format].tool_definition(RECALL, _DESCRIPTION + _ACROSS_DESCRIPTION * across_sessions, schema))


def answer(
    database: Database, tenant: str, session_id: str, arguments: str, labels: Mapping[str, str] | None = None
) -> str:
    """The model's mistakes get a text that helps it on. An outage or a bad session id is the caller's, and raises.

    With labels, which must never come from the model, it also reaches the sessions that have all of them.
    """

    def in_scope(asked: _Asked) -> str:
        if labels and not asked.sequence:
            found = search_sessions(database, tenant, labels, asked.query, _HITS, home_id=session_id)
            return _listing(found.hits, session_id) + (_ONLY_THE_LATEST if found.is_partial else "")
        if asked.sequence and asked.session not in ("", session_id):
            return _read_related(database, tenant, labels or {}, asked)
        return browse(database, tenant, session_id, partial(_within, asked))

    return _answer(arguments, in_scope, _NO_MESSAGES)


def _read_related(database: Database, tenant: str, labels: Mapping[str, str], asked: _Asked) -> str:
    """A session outside the scope gets the same answer as one that does not exist."""

    def read(record: Record, archive: StoredArchive) -> str:
        if not (labels and labels.items() <= record.labels.items()):
            raise NotFound
        return f"From session {dump(record.id)}:\n{_read(record, archive, asked, record.id)}"

    try:
        return browse(database, tenant, asked.session, read)
    except (NotFound, InvalidInput):
        return _UNKNOWN_SESSION


def answer_by_handle(database: Database, tenant: str, handle: str, arguments: str) -> str:
    """From the messages that the handle stands for, and no others."""

    def within_prefix(asked: _Asked) -> str:
        digits = re.search(r"\b[0-9a-f]{32}\b", handle[:200].lower())
        if not (digits and (found := conversations.holders(database, tenant, [bytes.fromhex(digits[0])]))):
            raise NotFound
        holder = found[0]
        return browse(database, tenant, holder.session_id, lambda _, archive: _within(asked, *_prefix(archive, holder)))

    return _answer(arguments, within_prefix, _UNKNOWN_HANDLE)


def _prefix(archive: StoredArchive, holder: Holder) -> tuple[Record, StoredArchive]:
    """The holder's session, as if its log ended at the holder's message."""
    state, along = archive.record.state, archive.along(Path(holder.run))
    along.record.state = replace(state, log=replace(state.log, last_sequence=holder.sequence))
    return along.record, along


def _answer(arguments: str, run: Callable[[_Asked], str], if_not_found: str) -> str:
    try:
        asked = _asked(_fields(arguments))
    except InvalidInput as error:
        return _refused("bad_arguments", f"Error: {error}. {_HOW}")
    if not (asked.sequence or asked.query):
        return _refused("bad_arguments", _HOW)
    try:
        answer = _sendable(run(asked))
    except NotFound:
        return _refused("not_found", if_not_found)
    metrics.RECALLS.labels("answered").inc()
    return answer


def _refused(cause: str, answer: str) -> str:
    """The model gets an answer all the same, so the call itself succeeds."""
    metrics.RECALLS.labels(cause).inc()
    log.info("recall refused", cause=cause)
    return answer


def _asked(fields: Mapping[str, object]) -> _Asked:
    query, session = _query(fields.get("query")), _query(fields.get("session"))
    if not (sequence := _number(fields, "sequence")):
        return _Asked(query, 0, 0, 0, session)
    offset, neighbours = _number(fields, "offset") or 0, _number(fields, "neighbours")
    reach = min(_MOST_NEIGHBOURS, (0 if offset else 1) if neighbours is None else neighbours)
    return _Asked(query, sequence, offset, reach, session)


def _fields(arguments: str) -> Mapping[str, object]:
    if len(arguments) > limits.MIB:
        raise InvalidInput("the text of the arguments is too long")
    try:
        return parse(arguments)
    except InvalidInput as error:
        raise InvalidInput(f"the text of the arguments {error}") from None


def _query(value: object) -> str:
    words = value if isinstance(value, str) else dump(value) if value else ""
    return _sendable(words.strip()[:_QUERY_CHARS])


def _sendable(text: str) -> str:
    """UTF-8 cannot hold half a surrogate pair, so it is shown as its escape."""
    return text.encode(errors="backslashreplace").decode()


def _number(fields: Mapping[str, object], name: str) -> int | None:
    value = fields.get(name)
    if value is None or value == "":
        return None
    if isinstance(value, str) and (digits := re.fullmatch(r"#?([0-9]{1,15})", value.strip())):
        return int(digits[1])
    if (
        type(value) in (int, float)
        and isinstance(value, int | float)
        and 0 <= value < _LARGEST_NUMBER
        and not value % 1
    ):
        return int(value)
    raise InvalidInput(f"`{name}` must be one whole number, not below 0")


def _within(asked: _Asked, record: Record, archive: StoredArchive) -> str:
    if asked.sequence:
        return _read(record, archive, asked)
    return _listing(search(record, archive, asked.query, _HITS), record.id)


def _listing(hits: list[Hit], session_id: str) -> str:
    if not (hits := [hit for hit in hits if not hit.is_echo]):
        return "No message matches. Try other words, or a part of a path or an id."
    how = "`sequence`" if all(hit.session_id == session_id for hit in hits) else "`sequence`, and any `session`,"
    lines = [f"Best matches first. Give {how} to read one in full."]
    for is_exact, alike in groupby(hits, key=lambda hit: hit.exact):
        if not is_exact:
            lead_in = "The rest do not match exactly." if hits[0].exact else "Nothing matched exactly."
            lines.append(f"{lead_in} These are only near, and an id or a number in them may be another one:")
        for hit in alike:
            origin = "" if hit.session_id == session_id else f", in {_origin(hit)}"
            snippet = " ".join(hit.snippet.split())[:_EXCERPT_CHARS]
            lines.append(f"#{hit.sequence} {hit.role.name.lower()}{origin}: {snippet}")
    return "\n".join(lines)


def _origin(hit: Hit) -> str:
    return f"session {dump(hit.session_id)} ({datetime.fromtimestamp(hit.at, UTC):%Y-%m-%d %H:%M} UTC)"


def _read(record: Record, archive: StoredArchive, asked: _Asked, other_session: str = "") -> str:
    sequence, reach = asked.sequence, asked.reach
    last = record.state.log.last_sequence
    if sequence > last:
        return f"There is no message #{sequence}. {_HOW}"
    shown = []
    for number in range(max(1, sequence - reach), min(last, sequence + reach) + 1):
        (entry,) = archive.entries(number, number)  # one at a time, since each may be huge
        text = plain_text(parse(entry.json))
        shown.append(_page(text, asked, other_session) if number == sequence else _preview(number, text))
    return "\n\n".join(shown)


def _page(text: str, asked: _Asked, other_session: str) -> str:
    sequence, offset, query = asked.sequence, asked.offset, asked.query
    if offset and offset >= len(text):
        return f"#{sequence} has only {len(text)} characters."
    note = ""
    if query and len(text) > _PAGE_CHARS:
        exactness, at = Phrase(query).first(text, offset)
        offset, note = max(offset, at - _LEAD_IN_CHARS), _NOTES.get(exactness, "")
    end = min(len(text), offset + _PAGE_CHARS)
    if end - offset == len(text):
        return f"#{sequence}\n{text}"
    session = f'"session": {dump(other_session)}, ' if other_session else ""
    more = f'\n[Read on with {{{session}"sequence": {sequence}, "offset": {end}}}]' if end < len(text) else ""
    return f"#{sequence} (characters {offset} to {end} of {len(text)}{note})\n{text[offset:end]}{more}"


def _preview(sequence: int, text: str) -> str:
    if len(text) <= _EXCERPT_CHARS:
        return f"#{sequence}\n{text}"
    return f"#{sequence} (the first {_EXCERPT_CHARS} of {len(text)} characters)\n{text[:_EXCERPT_CHARS]}"
