"""Which summariser the settings ask for."""

from dreamd_server.memory.protocol import Offload, Summarizer
from dreamd_server.settings import Settings
from dreamd_server.tokens import Tokenizer


def configured(settings: Settings, tokenizer: Tokenizer, offload: Offload) -> Summarizer | None:
    """None without a model: the built-in notes are then made with the rest of the memory."""
    if not settings.model:
        return None
    # Imported here because the SDK costs start-up time and RAM that the built-in summariser does not need.
    from dreamd_server.memory.summarizers.model import ModelSummarizer

    return ModelSummarizer(settings, tokenizer, offload)
