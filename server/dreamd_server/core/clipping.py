"""Cutting the middle out of a long text."""

from collections.abc import Callable, Iterable

FAR_MORE_CHARS_THAN_A_TOKEN_HAS = 16


def fair_share(sizes: Iterable[int], allowance: int) -> int:
    """The most that each may take. Those that need less leave the rest to the others."""
    ordered, share = sorted(sizes), allowance
    for done, size in enumerate(ordered):
        share = allowance // (len(ordered) - done)
        if size > share:
            break
        allowance -= size
    return share


def clip_middle(text: str, tokens: int, marker: str, count: Callable[[str], int]) -> str:
    """The text's two ends around the marker, in at most `tokens`, or the marker alone if that is too few."""
    most_chars = tokens * FAR_MORE_CHARS_THAN_A_TOKEN_HAS
    if len(text) <= most_chars and count(whole := f"{text}\n{marker}") <= tokens:
        return whole  # what made it too large was not text
    keep = min(len(text), most_chars) // 2
    while keep > 0:
        clipped = f"{text[:keep]}\n{marker}\n{text[-keep:]}"
        size = count(clipped)
        if size <= tokens:
            return clipped
        keep = int(keep * 0.97 * tokens / size)
    return marker
