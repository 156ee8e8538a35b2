"""Memory N from memory N-1 and draft N."""

import msgspec

from dreamd_server.core.memory_text import Line, Memory, Section, memory_text
from dreamd_server.memory.protocol import Built, Offload, Source, Summarizer
from dreamd_server.tokens import Tokenizer


def build(
    previous_merge_state: bytes | None,
    source: Source,
    notes: str,
    summarizer: Summarizer,
    tokenizer: Tokenizer,
    offload: Offload,
) -> Built:
    earlier = msgspec.msgpack.decode(previous_merge_state, type=list[str]) if previous_merge_state else []
    texts = [*earlier, *notes.replace("<", "‹").splitlines()][-50:]
    lines = tuple(Line(text, tokenizer.count(text) + 1, rank) for rank, text in enumerate(texts))
    memory = Memory((Section("notes", "Notes:", lines),))
    return Built(memory, memory_text(memory, source.memory_limit, tokenizer.count)[1], msgspec.msgpack.encode(texts))
