"""Reads the text of a tenants file: lines of `TENANT TOKEN`. No error quotes a line, since any word may be a token."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

NAME_RULE = "1 to 63 letters, digits, dots, dashes or underscores"
_NAME = re.compile(r"[A-Za-z0-9._-]{1,63}")


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


@dataclass(repr=False)
class Listing:
    tenants: dict[str, str] = field(default_factory=dict)  # by token
    problems: list[str] = field(default_factory=list)
    garbled: set[str] = field(default_factory=set)  # the words of lines that cannot be read
    last_word: str = ""  # if the text stops right after it, so that its writer may not have finished it

    @property
    def is_whole(self) -> bool:
        """False if it breaks off in a bad line or has only bad ones. A token's absence then means nothing."""
        return not (self.garbled and (not self.tenants or self.last_word in self.garbled))


def read(text: str, fixed: Mapping[str, str]) -> Listing:
    """A token that two tenants have, here or in `fixed`, is left out: to guess would give one the other's sessions."""
    listing, owners, shared = Listing(), dict(fixed), set()
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        # Files that were joined have a byte order mark at the start of each.
        words = list(takewhile(lambda word: not word.startswith("#"), line.removeprefix("\ufeff").split()))
        if not words:
            continue
        if number == len(lines) and line.endswith(words[-1]):
            listing.last_word = words[-1]
        if problem := _problem(words):
            listing.problems.append(f"line {number} {problem}")
            listing.garbled.update(words)
            continue
        tenant, token = words
        listing.tenants[token] = tenant
        if owners.setdefault(token, tenant) != tenant:
            listing.problems.append(f"line {number} has a token that another tenant has too")
            shared.add(token)
    for token in shared:
        del listing.tenants[token]
    return listing


def _problem(words: list[str]) -> str:
    if len(words) != 2:
        return "must be two words, TENANT and TOKEN"
    if not is_name(words[0]):
        return f"must start with a tenant's name: {NAME_RULE}"
    return "" if is_token(words[1]) else "has a token that is not printable ASCII"
