"""The summariser that asks a model."""

import openai

from dreamd_server.formats import read
from dreamd_server.memory.protocol import Offload, Outage, Source
from dreamd_server.memory.validation import notes_in
from dreamd_server.settings import Settings
from dreamd_server.tokens import Tokenizer


class ModelSummarizer:
    def __init__(self, settings: Settings, tokenizer: Tokenizer, offload: Offload) -> None:
        self.name = settings.model
        self._client = openai.OpenAI(max_retries=0, timeout=settings.model_timeout_seconds)

    def draft(self, source: Source) -> str:
        return self.condense("\n".join(read(source.format, entry.json).full_text for entry in source.entries), 500)

    def condense(self, notes: str, tokens: int) -> str:
        prompt = f"Summarise this inside <notes></notes>:\n{notes}"
        try:
            reply = self._client.chat.completions.create(
                model=self.name, messages=[{"role": "user", "content": prompt}]
            )
        except openai.APIError:
            raise Outage("server_error", "the model call failed") from None
        return notes_in(reply.choices[0].message.content or "")
