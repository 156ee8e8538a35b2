"""The OpenAI summariser: asks a model for notes, part by part, and validates each reply."""

import hashlib
import threading
from collections import deque

from cachetools import TTLCache

from dreamd_server.errors import CannotStart
from dreamd_server.memory.notes import heading
from dreamd_server.memory.protocol import Offload, Rejected, Source
from dreamd_server.memory.summarizers import model_settings, prompt
from dreamd_server.memory.summarizers.endpoint import Endpoint
from dreamd_server.memory.summarizers.failures import TooLong
from dreamd_server.memory.summarizers.validation import valid_notes
from dreamd_server.settings import Settings
from dreamd_server.tokens import EXACT, Tokenizer

_LEAST_ROOM = 300
_REQUEST_TOKENS = 60
_FEWEST_NOTE_TOKENS = 80
_MOST_REASONING_TOKENS = 12_000  # counts against the output cap
_MOST_CAP = 16_000  # many models refuse a higher one
_SMALLEST_REAL_CONTEXT = 1_000


class ModelSummarizer:
    def __init__(self, settings: Settings, tokenizer: Tokenizer, offload: Offload) -> None:
        self.name = settings.model
        self._tokenizer = tokenizer
        self._offload = offload
        self._instructions = model_settings.instructions(settings)
        self._overhead = tokenizer.count(self._instructions) + _REQUEST_TOKENS
        self._room = settings.model_input_tokens - self._overhead
        if self._room < _LEAST_ROOM:
            least = self._overhead + _LEAST_ROOM
            raise CannotStart(f"--model-input-tokens must be at least {least:,} to hold the summariser's instructions")
        self._endpoint = Endpoint(settings)
        # Notes on the parts of a draft that failed later on. Without them, a rate limit that allows
        # fewer calls than a segment has parts would stop that segment for good.
        self._finished_parts: TTLCache[bytes, str] = TTLCache(maxsize=256, ttl=3_600)
        self._lock = threading.Lock()

    def draft(self, source: Source) -> str:
        parts = self._offload(prompt.segment_parts, source, self._room, self._tokenizer)
        tokens = min(source.memory_limit // 5, sum(part.tokens for part in parts) // 10)
        written = self._notes(parts, tokens)
        if len(written) == 1:
            return written[0][1]
        return "\n".join(
            f"{heading(part.material.blocks[0].sequence, part.material.blocks[-1].sequence)}\n{notes}"
            for part, notes in written
        )

    def condense(self, notes: str, tokens: int) -> str:
        parts = self._offload(prompt.notes_parts, notes, self._room, self._tokenizer)
        return "\n".join(notes for _, notes in self._notes(parts, tokens))

    def _notes(self, parts: list[prompt.Part], tokens: int) -> list[tuple[prompt.Part, str]]:
        share = tokens / max(1, sum(part.tokens for part in parts))
        waiting, room = deque(parts), self._room
        written: list[tuple[prompt.Part, str]] = []
        digests = []
        while waiting:
            part = waiting.popleft()
            if part.tokens > room:
                waiting.extendleft(reversed(self._offload(prompt.parts, part.material, room, self._tokenizer)))
                continue
            target = max(_FEWEST_NOTE_TOKENS, int(share * part.tokens))
            request = prompt.request(part, target)
            digests.append(digest := hashlib.sha256(request.encode()).digest())
            with self._lock:
                notes = self._finished_parts.get(digest)
            try:
                notes = notes or self._ask(part, request, target, room)
            except TooLong as error:
                room = min(part.tokens // 2, error.tokens_read - self._overhead if error.tokens_read else room)
                if room < _LEAST_ROOM:
                    raise Rejected(error.reason, str(error)) from None
                waiting.appendleft(part)
                continue
            written.append((part, notes))
            with self._lock:
                self._finished_parts[digest] = notes
        with self._lock:
            for digest in digests:
                self._finished_parts.pop(digest, None)
        return written

    def _ask(self, part: prompt.Part, request: str, target: int, room: int) -> str:
        # The cap shrinks with the room, because some servers count it against the context.
        cap = min(_MOST_CAP, 3 * target + min(_MOST_REASONING_TOKENS, room // 4))
        reply, read = self._endpoint.complete(self._instructions, request, cap)
        sent = self._overhead + self._tokenizer.count(part.text)
        # Tokenizers differ by a fifth or so, and the estimate errs high.
        if 0 < read < sent * (0.65 if self._tokenizer.name == EXACT else 0.35):
            text = f"the server read only {read:,} of about {sent:,} prompt tokens; lower --model-input-tokens"
            raise TooLong(text, read) if read >= _SMALLEST_REAL_CONTEXT else Rejected("invalid_draft", text)
        return self._offload(valid_notes, reply, part.text, part.tokens, self._tokenizer)
