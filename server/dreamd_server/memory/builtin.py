"""The built-in summariser: extractive, deterministic, no network."""

from dreamd_server.formats import read
from dreamd_server.memory.protocol import BUILTIN, Offload, Source
from dreamd_server.tokens import Tokenizer


def _draft(source: Source) -> str:
    answers = (entry for entry in source.entries if entry.facts.is_answer)
    lines = (f"#{e.sequence} answered: {' '.join(read(source.format, e.json).text[:200].split())}" for e in answers)
    return "\n".join(lines).encode(errors="replace").decode().replace("\0", "")


class BuiltinSummarizer:
    name = BUILTIN

    def __init__(self, tokenizer: Tokenizer, offload: Offload) -> None:
        self._offload = offload

    def draft(self, source: Source) -> str:
        return self._offload(_draft, source)

    def condense(self, notes: str, tokens: int) -> str:
        return notes[-tokens:]
