"""Other people's text, made fit to stand inside a memory or a prompt."""

import re

_COLOURS_AND_CONTROLS = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]|[\x00-\x08\x0e-\x1b\x1f\x7f]")
_INVISIBLE = r"[\s\u200b-\u200f\u2060\ufeff]{0,8}"
_OUR_TAGS = re.compile(
    rf"<(?={_INVISIBLE}/?{_INVISIBLE}(?:memory|user_said|notes|identifiers|transcript|lead_in|entry|focus)\b)", re.I
)


def clean(text: str) -> str:
    """Valid UTF-8, without NUL or a terminal's escapes."""
    return _COLOURS_AND_CONTROLS.sub("", text).encode(errors="replace").decode()


def quoted(text: str) -> str:
    """Unable to open or close a section of a memory or a prompt. Other markup stays as it was written."""
    return _OUR_TAGS.sub("&lt;", clean(text))


def one_line(text: str, chars: int) -> str:
    line = " ".join(text[: chars * 8].split())
    return line if len(line) <= chars else line[:chars].rsplit(" ", 1)[0] + "…"
