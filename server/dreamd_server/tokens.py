"""Token counts: tiktoken's o200k_base, or an estimate that errs high when its vocabulary is out of reach."""

import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache

EXACT = "o200k_base"
ESTIMATE = "estimate"
LOAD_SECONDS = 5.0
_TURNS, _MOST_TURNS = 5, 30
_BUSY_SECONDS = 0.02  # of CPU in one turn
# tiktoken panics on a very long run of one kind of character, and is slow well before that.
_SLICE_CHARS = 16_384
# About one token each: the start of a word, a few more letters or digits, a run of spaces or dashes, any other ASCII.
_ASCII_PIECES = re.compile(
    r"[A-Z][a-z]{1,6}|(?<![a-z])[a-z]{1,6}|[a-z]{1,3}|[A-Z]{1,2}|[0-9]{1,3}"
    r"|[ \t]{2,32}|[-=*_#]{4,16}| (?=[0-9])|[^ \x80-\U0010ffff]"
)
_LONG_RUN = re.compile(r"[A-Za-z0-9]{8,}")
_LONGEST_WORD = 32
_TOKENS_PER_ENCODED_CHAR = 0.8  # base64 has about 0.7
_TOKENS_PER_EXTRA_BYTE = 0.6  # of UTF-8: 0.6 for a Cyrillic letter, 1.2 for a Han character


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
        return _in_child, (self.name,)


def _is_encoded(run: str) -> bool:
    """Hashes, keys and base64 split into far more tokens than words do."""
    return not run.isdigit() and (not run.isalpha() or len(run) > _LONGEST_WORD)


def _estimate(text: str) -> int:
    words = _LONG_RUN.sub(lambda run: "" if _is_encoded(run[0]) else run[0], text)
    encoded = (len(text) - len(words)) * _TOKENS_PER_ENCODED_CHAR
    beyond_ascii = (len(text.encode(errors="surrogatepass")) - len(text)) * _TOKENS_PER_EXTRA_BYTE
    return max(len(_ASCII_PIECES.findall(words)) + math.ceil(encoded + beyond_ascii), 1)


@cache
def by_name(name: str) -> Tokenizer:
    if name == ESTIMATE:
        return Tokenizer(name, _estimate)
    # Here, so that a process which only estimates does without them.
    from tiktoken import Encoding
    from tiktoken_ext.openai_public import o200k_base

    definition = o200k_base()
    # With the branches ahead of its look-ahead in one group, the same pattern takes a quarter less time.
    plain, look_ahead, rest = definition["pat_str"].partition(r"|\s+(?!\S)")
    encode = Encoding(**definition | {"pat_str": f"(?:{plain}){look_ahead}{rest}"}).encode_ordinary
    definition["mergeable_ranks"].clear()  # 30 MB, of which tiktoken's Rust core has made its own copy
    return Tokenizer(name, lambda text: len(encode(text)))


def load(name: str, seconds: float = LOAD_SECONDS) -> Tokenizer:
    """The named tokenizer, or the estimate if its vocabulary cannot be had in time."""
    loaded: Future[Tokenizer] = Future()

    def attempt() -> None:
        try:
            loaded.set_result(by_name(name))
        except Exception:
            loaded.set_result(by_name(ESTIMATE))

    # A daemon thread, because tiktoken's download has no timeout and must not hold up exit.
    threading.Thread(target=attempt, daemon=True).start()
    for turn in range(1, _MOST_TURNS + 1):
        worked = time.process_time()
        with suppress(TimeoutError):
            return loaded.result(seconds / _TURNS)
        # Reading the vocabulary takes a pod with little CPU longer than the deadline, which is for the download.
        if turn >= _TURNS and time.process_time() - worked < _BUSY_SECONDS:
            break
    return by_name(ESTIMATE)


@cache
def _in_child(name: str) -> Tokenizer:
    """The vocabulary may have left tiktoken's cache since the parent read it, and compaction must go on."""
    return load(name)
