"""Token counts: tiktoken's o200k_base, or an estimate that errs high when its vocabulary is out of reach."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache

import tiktoken

EXACT = "o200k_base"
ESTIMATE = "estimate"
LOAD_SECONDS = 5.0
# tiktoken panics on a very long run of one kind of character, and is slow well before that.
_SLICE_CHARS = 16_384
# About one token each: a few letters, a few digits, a line end, a run of spaces, or anything else in ASCII.
_ASCII_PIECES = re.compile(r"[A-Z]?[a-z]{1,6}|[A-Z]{1,2}|[0-9]{1,3}|[ \t]{2,16}| (?=[0-9])|[^ \x80-\U0010ffff]")


class Tokenizer:
    """Counts tokens. Pickles by name, so that a child process counts as its parent does."""

    def __init__(self, name: str, count_slice: Callable[[str], int]) -> None:
        self.name = name
        self._count_slice = count_slice

    def count(self, text: str) -> int:
        if len(text) <= _SLICE_CHARS:
            return self._count_slice(text) if text else 0
        return sum(self._count_slice(text[at : at + _SLICE_CHARS]) for at in range(0, len(text), _SLICE_CHARS))

    def __reduce__(self) -> tuple[Callable[[str], "Tokenizer"], tuple[str]]:
        return by_name, (self.name,)


def _estimate(text: str) -> int:
    beyond_ascii_bytes = len(text.encode(errors="replace")) - len(text.encode("ascii", errors="ignore"))
    return len(_ASCII_PIECES.findall(text)) + (beyond_ascii_bytes + 1) // 2


@cache
def by_name(name: str) -> Tokenizer:
    if name == ESTIMATE:
        return Tokenizer(name, _estimate)
    encode = tiktoken.get_encoding(name).encode_ordinary
    return Tokenizer(name, lambda text: len(encode(text)))


def load(name: str, seconds: float = LOAD_SECONDS) -> Tokenizer:
    """The named tokenizer, or the estimate if it fails to load in time."""
    loaded: Future[Tokenizer] = Future()

    def attempt() -> None:
        try:
            loaded.set_result(by_name(name))
        except Exception:
            loaded.set_result(by_name(ESTIMATE))

    # A daemon thread, because tiktoken's download has no timeout and must not hold up exit.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return loaded.result(seconds)
    except TimeoutError:
        return by_name(ESTIMATE)
