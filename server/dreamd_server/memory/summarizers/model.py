"""The OpenAI summariser: asks a model for notes, part by part, and validates each reply."""

import hashlib
import threading
from collections import deque

from cachetools import TTLCache

from dreamd_server.errors import CannotStart
from dreamd_server.memory.protocol import Offload, Rejected, Source
from dreamd_server.memory.summarizers import model_settings, prompt
from dreamd_server.memory.summarizers.endpoint import Endpoint
from dreamd_server.memory.summarizers.failures import TooLong
from dreamd_server.memory.summarizers.validation import valid_notes
from dreamd_server.settings import Settings
from dreamd_server.tokens import EXACT, Tokenizer

_LEAST_ROOM = 250
_REQUEST_TOKENS = 60
_FEWEST_DRAFT_TOKENS, _FEWEST_PART_TOKENS = 500, 80
_NOTE_TOKENS_FOR_A_TOKEN = 1 / 3
_MOST_SHARE_OF_MEMORY = 1 / 3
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
        wanted = max(_FEWEST_DRAFT_TOKENS, int(sum(map(_weight, parts)) * _NOTE_TOKENS_FOR_A_TOKEN))
        return self._notes(parts, min(wanted, int(source.memory_limit * _MOST_SHARE_OF_MEMORY)))

    def condense(self, notes: str, tokens: int) -> str:
        return self._notes(self._offload(prompt.notes_parts, notes, self._room, self._tokenizer), tokens)

    def _notes(self, parts: list[prompt.Part], tokens: int) -> str:
        """Lines of the form `Label: text`, part after part, in about so many tokens in all."""
        share = tokens / max(1, sum(map(_weight, parts)))
        waiting, room = deque(parts), self._room
        written: list[str] = []
        digests = []
        while waiting:
            part = waiting.popleft()
            if part.tokens > room:
                waiting.extendleft(reversed(self._offload(prompt.parts, part.material, room, self._tokenizer)))
                continue
            target = max(_FEWEST_PART_TOKENS, round(share * _weight(part)))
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
            written.append(notes)
            with self._lock:
                self._finished_parts[digest] = notes
        with self._lock:
            for digest in digests:
                self._finished_parts.pop(digest, None)
        return "\n".join(written)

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


def _weight(part: prompt.Part) -> int:
    """How much there is to write about. The size of a tool's output says little of that, so each counts as a token."""
    return sum(1 if block.is_output else block.tokens for block in part.material.blocks)
