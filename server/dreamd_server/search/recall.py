"""The `recall` tool, with which a model gets back anything that its memory or a shortened output points to."""

import re
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from dreamd_server import limits
from dreamd_server.errors import InvalidInput, NotFound
from dreamd_server.formats import DIALECTS, Format, dump, parse, plain_text
from dreamd_server.search.finding import RECALL, search
from dreamd_server.sessions.browsing import browse
from dreamd_server.store import conversations
from dreamd_server.store.archive import StoredArchive
from dreamd_server.store.conversations import Holder
from dreamd_server.store.database import Database
from dreamd_server.store.records import Record
from dreamd_server.store.runs import Path

_Action = Callable[[Record, StoredArchive], str]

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
_HOW = 'Call recall with {"query": "words, a path or an id"} to search, or {"sequence": N} to read message #N.'
_UNKNOWN_HANDLE = "No messages have that handle. Copy it exactly from the memory or from a shortened output."
_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "Words, a question, a path or an id. Plain text."},
        "sequence": {"type": "integer", "description": "The N of the message #N to read."},
        "offset": {"type": "integer", "description": "The character of a long message to read on from."},
        "neighbours": {
            "type": "integer",
            "description": f"How many messages to preview on each side: 0 to {_MOST_NEIGHBOURS}, 1 by default.",
        },
    },
    "additionalProperties": False,
}


def tool_definition(format: Format) -> str:
    """As JSON. `make proto` writes it into each client."""
    return dump(DIALECTS[format].tool_definition(RECALL, _DESCRIPTION, _SCHEMA))


def answer(database: Database, tenant: str, session_id: str, arguments: str) -> str:
    """The model's mistakes get a text that helps it on. An outage or a bad session id is the caller's, and raises."""
    return _answer(
        arguments, partial(browse, database, tenant, session_id), "This conversation has no earlier messages."
    )


def answer_by_handle(database: Database, tenant: str, handle: str, arguments: str) -> str:
    """From the messages that the handle stands for, and no others."""

    def within_prefix(action: _Action) -> str:
        digits = re.search(r"\b[0-9a-f]{32}\b", handle[:200].lower())
        if not (digits and (found := conversations.holders(database, [bytes.fromhex(digits[0])]))):
            raise NotFound
        return browse(database, tenant, found[0].session_id, lambda _, archive: action(*_prefix(archive, found[0])))

    return _answer(arguments, within_prefix, _UNKNOWN_HANDLE)


def _prefix(archive: StoredArchive, holder: Holder) -> tuple[Record, StoredArchive]:
    """As a session whose log ends there."""
    state, along = archive.record.state, archive.along(Path(holder.run))
    indexed = min(state.committed_through, along.message_runs.shared_with(archive.message_runs), holder.sequence)
    log = replace(state.log, last_sequence=holder.sequence)
    along.record.state = replace(state, log=log, committed_through=indexed)
    return along.record, along


def _answer(arguments: str, run: Callable[[_Action], str], if_not_found: str) -> str:
    try:
        fields = _fields(arguments)
        query = _query(fields.get("query"))
        if sequence := _number(fields, "sequence"):
            offset, neighbours = _number(fields, "offset") or 0, _number(fields, "neighbours")
            reach = min(_MOST_NEIGHBOURS, (0 if offset else 1) if neighbours is None else neighbours)
            action = partial(_read, sequence=sequence, reach=reach, offset=offset, query=query)
        elif query:
            action = partial(_search, query=query)
        else:
            return _HOW
    except InvalidInput as error:
        return f"Error: {error}. {_HOW}"
    try:
        return _sendable(run(action))
    except NotFound:
        return if_not_found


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


def _search(record: Record, archive: StoredArchive, query: str) -> str:
    hits = [hit for hit in search(record, archive, query, _HITS) if not hit.is_echo]
    if not hits:
        return "No message matches. Try other words, or a part of a path or an id."
    lines = [
        f"#{hit.sequence} {hit.role.name.lower()}: {' '.join(hit.snippet.split())[:_EXCERPT_CHARS]}" for hit in hits
    ]
    return "\n".join(["Best matches first. Give `sequence` to read one in full.", *lines])


def _read(record: Record, archive: StoredArchive, sequence: int, reach: int, offset: int, query: str) -> str:
    last = record.state.log.last_sequence
    if sequence > last:
        return f"There is no message #{sequence}. {_HOW}"
    shown = []
    for number in range(max(1, sequence - reach), min(last, sequence + reach) + 1):
        (entry,) = archive.entries(number, number)  # one at a time, since each may be huge
        text = plain_text(parse(entry.json))
        shown.append(_page(number, text, offset, query) if number == sequence else _preview(number, text))
    return "\n\n".join(shown)


def _page(sequence: int, text: str, offset: int, query: str) -> str:
    if offset and offset >= len(text):
        return f"#{sequence} has only {len(text)} characters."
    note = ""
    if query and len(text) > _PAGE_CHARS:
        if match := re.compile(re.escape(query), re.IGNORECASE).search(text, offset):
            offset = max(offset, match.start() - _LEAD_IN_CHARS)
        else:
            note = "; the query does not occur from here on"
    end = min(len(text), offset + _PAGE_CHARS)
    if end - offset == len(text):
        return f"#{sequence}\n{text}"
    more = f'\n[Read on with {{"sequence": {sequence}, "offset": {end}}}]' if end < len(text) else ""
    return f"#{sequence} (characters {offset} to {end} of {len(text)}{note})\n{text[offset:end]}{more}"


def _preview(sequence: int, text: str) -> str:
    if len(text) <= _EXCERPT_CHARS:
        return f"#{sequence}\n{text}"
    return f"#{sequence} (the first {_EXCERPT_CHARS} of {len(text)} characters)\n{text[:_EXCERPT_CHARS]}"
