"""A model's lines in the one form that notes have, `Label: text`, whatever markup the model added."""

import re
from collections.abc import Iterable, Iterator

LABELS = ("Goal", "Open", "Preference", "Decided", "Done", "Found", "Unverified", "Dead end", "Refused")
_FOR_UNLABELLED = "Unverified"  # the one label that claims nothing

_SPELLINGS = {label.lower(): label for label in LABELS}
_BOLD = r"\*{0,3}"
_LINE = re.compile(
    r"(?P<bullet>(?:[-*•]|\d{1,3}[.)]) )?(?P<hashes>#{1,6} )?(?:(?P<messages>#\d+(?:-\d+)?):?(?: |$))?"
    rf"(?:{_BOLD}(?P<label>(?ai:{'|'.join(LABELS)}))s?{_BOLD}"
    rf"(?: ?(?P<aside>\([^()]*\)))?{_BOLD}(?: ?[:：]{_BOLD}|$))? ?(?P<text>.*)"
)
_OTHER_LABEL = re.compile(rf"{_BOLD}\w+(?: \w+)?{_BOLD}[:：]")
_NOTHING = re.compile(r"\W*(?:none|nothing|n/a)\W*", re.I)
_MOST_HEADING_CHARS = 60


def labelled(lines: Iterable[str]) -> Iterator[str]:
    """A heading passes its label on to the lines below it, and a labelled line to the bullets below it."""
    heading = above = ""
    for line in lines:
        parts = _LINE.fullmatch(" ".join(line.split()))
        assert parts  # every group may be empty
        text = parts["text"]
        if parts["label"]:
            start = above = f"{_SPELLINGS[parts['label'].lower()]}:"
            heading = "" if text else start
        elif not parts["bullet"] and _is_heading(text, bool(parts["hashes"])):
            heading = above = f"{_FOR_UNLABELLED}: {text.strip('*:：')}:"
            continue
        elif not parts["bullet"] and _OTHER_LABEL.match(text):
            heading, start = "", f"{_FOR_UNLABELLED}:"
            above = start
        else:
            start = above = (above if parts["bullet"] else heading) or f"{_FOR_UNLABELLED}:"
        if any(map(str.isalnum, text)) and not _NOTHING.fullmatch(text):
            messages = parts["messages"] and f"({parts['messages']})"
            yield " ".join(filter(None, (start, text, parts["aside"], messages)))


def _is_heading(text: str, has_hashes: bool) -> bool:
    return len(text) <= _MOST_HEADING_CHARS and (has_hashes or text.rstrip("*").endswith((":", "：")))
