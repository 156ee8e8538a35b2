"""When a session is compacted, and how far."""

from collections.abc import Mapping
from enum import IntEnum

from msgspec import Struct, structs

from dreamd_server.errors import InvalidInput

_ALWAYS_ALLOWED_MEMORY_TOKENS = 500
_MOST_TOKENS = 1_000_000_000


class MemoryRole(IntEnum):
    """Numbered as in the proto."""

    UNSPECIFIED = 0
    SYSTEM = 1
    USER = 2
    MERGED = 3


RANGES = {
    "max_context_tokens": (200, _MOST_TOKENS),
    "window_tokens": (100, _MOST_TOKENS),
    "dream_tokens": (0, _MOST_TOKENS),
    "memory_tokens": (200, 100_000),
    "keep_tasks": (1, 1_000),
    "memory_role": (min(MemoryRole).value, max(MemoryRole).value),
    "model_window_tokens": (0, _MOST_TOKENS),
    "max_context_images": (1, 100_000),
    "max_context_bytes": (1_000, 1_000_000_000),
}


class Policy(Struct, frozen=True):
    max_context_tokens: int = 96_000
    window_tokens: int = 32_000
    dream_tokens: int = 8_000
    memory_tokens: int = 6_000
    keep_tasks: int = 1
    memory_role: int = MemoryRole.UNSPECIFIED
    model_window_tokens: int = 0  # 0 leaves it to the budget and the format
    max_context_images: int = 20
    max_context_bytes: int = 20_000_000

    def changed(self, fields: Mapping[str, int]) -> "Policy":
        for name, value in fields.items():
            least, most = RANGES[name]
            if not least <= value <= most:
                raise InvalidInput(f"{name} is {value}, but must be from {least:,} to {most:,}")
        return structs.replace(self, **fields)

    @property
    def window(self) -> int:
        return min(self.window_tokens, self.max_context_tokens // 2)

    @property
    def carried_limit(self) -> int:
        return self.max_context_tokens // 4

    @property
    def tool_loads_limit(self) -> int:
        return self.max_context_tokens // 4

    def memory_limit(self, covered_tokens: int, pinned_tokens: int) -> int:
        """The most that a memory of so much history may take."""
        share = min(covered_tokens, self.max_context_tokens - pinned_tokens) // 4
        return min(self.memory_tokens, max(share, _ALWAYS_ALLOWED_MEMORY_TOKENS))
