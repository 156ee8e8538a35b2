"""How a command that runs a dreamd of its own counts tokens. It has no banner, and nobody reads its log."""

import os

from dreamd_server import tokens
from dreamd_server.errors import InvalidInput

ESTIMATED = (
    "The tokenizer's vocabulary did not load, so tokens were counted by an estimate that errs high."
    " It needs one download, or a copy in TIKTOKEN_CACHE_DIR."
)


def wanted_tokenizer() -> str:
    name = os.environ.get("DREAMD_TOKENIZER") or tokens.EXACT
    if name not in (tokens.EXACT, tokens.ESTIMATE):
        raise InvalidInput(f"DREAMD_TOKENIZER is {name!r}, but must be {tokens.EXACT} or {tokens.ESTIMATE}")
    return name


def is_fallback(tokenizer: str) -> bool:
    return tokenizer == tokens.ESTIMATE and wanted_tokenizer() != tokens.ESTIMATE
