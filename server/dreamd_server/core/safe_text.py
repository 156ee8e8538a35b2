"""Other people's text, made fit to stand inside a memory or a prompt."""

import re

_COLOURS_AND_CONTROLS = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]|[\x00-\x08\x0e-\x1b\x1f\x7f]")
_INVISIBLE = r"[\s\u200b-\u200f\u2060\ufeff]{0,8}"
_OUR_TAGS = re.compile(
    rf"<(?={_INVISIBLE}/?{_INVISIBLE}"
    r"(?:memory|carried|corrections|user_said|state_now|notes|identifiers|transcript|lead_in|entry|focus)\b)",
    re.I,
)
_LINE_BREAK = re.compile(r"[^\S\n\r]{0,200}[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]\s*|\s{200,}")


def clean(text: str) -> str:
    """Valid UTF-8, without NUL or a terminal's escapes."""
    return text if text.isprintable() else _COLOURS_AND_CONTROLS.sub("", text).encode(errors="replace").decode()


def quoted(text: str) -> str:
    """Unable to open or close a section of a memory or a prompt. Other markup stays as it was written."""
    text = clean(text)
    return _OUR_TAGS.sub("&lt;", text) if "<" in text else text


def indented(text: str) -> str:
    """With a space after each line break, so that only dreamd starts a line."""
    return _LINE_BREAK.sub("\n ", text)


def one_line(text: str, chars: int) -> str:
    """Safe as `quoted` is, and cut to about so many characters."""
    read = text[: chars * 8]
    line = " ".join(clean(read).split())
    if len(line) > chars or len(read) < len(text.rstrip()):
        last_space = line.rfind(" ", chars * 2 // 3, chars)
        line = line[: last_space if last_space > 0 else chars] + "[…]"
    return quoted(line)
