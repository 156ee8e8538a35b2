"""Which summariser the settings ask for."""

from dreamd_server.memory.builtin import BuiltinSummarizer
from dreamd_server.memory.protocol import Offload, Summarizer
from dreamd_server.settings import Settings
from dreamd_server.tokens import Tokenizer


def configured(settings: Settings, tokenizer: Tokenizer, offload: Offload) -> Summarizer:
    if not settings.model:
        return BuiltinSummarizer(tokenizer, offload)
    # Imported here because the SDK costs start-up time and RAM that the built-in summariser does not need.
    from dreamd_server.memory.summarizers.model import ModelSummarizer

    return ModelSummarizer(settings, tokenizer, offload)
