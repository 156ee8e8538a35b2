"""A segment's search terms, made so that no message can hold up its checkpoint."""

from dreamd_server import metrics
from dreamd_server.core.entry import Entry
from dreamd_server.errors import Unavailable
from dreamd_server.formats import Format, dump
from dreamd_server.logs import described, log
from dreamd_server.memory.protocol import Offload
from dreamd_server.search import terms
from dreamd_server.store.records import Record


def search_terms(record: Record, entries: list[Entry], offload: Offload) -> dict[int, str]:
    """By message. If the messages cannot be read, their JSON is indexed as text; failing that, nothing is."""
    found = _indexed(record, record.state.format, {entry.sequence: entry.json for entry in entries}, offload)
    if found is None:
        metrics.DEGRADED_CHECKPOINTS.labels("index").inc()
        as_text = {entry.sequence: dump({"role": "user", "content": entry.json}) for entry in entries}
        found = _indexed(record, Format.OPENAI_CHAT, as_text, offload)
    return found or {}


def _indexed(record: Record, format: Format, messages: dict[int, str], offload: Offload) -> dict[int, str] | None:
    try:
        return offload(terms.index, format, messages, record.salt)
    except Unavailable:
        raise
    except BaseException as error:  # a panic in a Rust library is no Exception
        where = {"session_id": record.id, "first_sequence": min(messages), "last_sequence": max(messages)}
        log.error("indexing failed", **where, error=described(error))
        return None
