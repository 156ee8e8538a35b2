"""Memory N from memory N-1 and segment N."""

from msgspec import msgpack, structs

from dreamd_server.core.memory_text import Line, Memory, Section, memory_text
from dreamd_server.memory import merge
from dreamd_server.memory.builtin import BuiltinSummarizer
from dreamd_server.memory.protocol import Built, Condenser, Offload, Source
from dreamd_server.tokens import Tokenizer

_VERSION = b"\x02"


def is_current(merge_state: bytes) -> bool:
    """Whether `build` can go on from it. If not, the session's memories must be built again from its log."""
    return merge_state.startswith(_VERSION)


def build(
    previous_state: bytes | None,
    source: Source,
    written: str | None,
    condenser: Condenser | None,
    tokenizer: Tokenizer,
    offload: Offload,
) -> Built:
    """`written` is a model's notes on the segment; without it, the notes come from the segment's facts.

    Without a condenser no model is called. With one, its Outage passes through.
    """
    builtin = BuiltinSummarizer(tokenizer, offload)
    notes = builtin.draft(source) if written is None else written
    built = merge.build(previous_state and previous_state[1:], source, notes, condenser or builtin, tokenizer, offload)
    return structs.replace(built, merge_state=_VERSION + built.merge_state, notes=notes)


def build_plain(
    previous_state: bytes | None, previous: Memory, source: Source, written: str | None, tokenizer: Tokenizer
) -> Built:
    """For a segment that `build` failed on: a memory that says so. It raises nothing, and takes little time."""
    text = f"Messages #{source.first_sequence} to #{source.last_sequence} could not be summarised."
    memory = Memory((*previous.sections, Section("gap", "Missing:", (Line(text, tokenizer.count(text) + 1, 9),))))
    tokens = memory_text(memory, source.memory_limit, tokenizer.count)[1]
    return Built(memory, tokens, previous_state or _VERSION + msgpack.encode({}), written or "")
