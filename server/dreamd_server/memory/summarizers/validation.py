"""What makes a model's notes fit to commit."""

import re
import zlib

from dreamd_server.core.safe_text import clean
from dreamd_server.memory.facts.names import names_in
from dreamd_server.memory.protocol import Rejected
from dreamd_server.memory.summarizers.labels import labelled
from dreamd_server.tokens import Tokenizer

_SIZEABLE_TOKENS = 500  # notes on less may be longer than it, and are still worth having
_MOST_REPEATS = 3
_LEAST_COMPRESSED_SHARE = 0.12  # prose compresses to 40% or so, a loop to almost nothing
_MOST_INVENTED_LINES, _MOST_INVENTED_SHARE = 2, 0.3
# Narrower than what counts as an identifier elsewhere: a model may write "JavaScript" or "and/or" of its own accord.
_SURELY_AN_IDENTIFIER = re.compile(r"_|://|^[a-z]+[A-Z][a-z]+|\w\w\.[a-z]{1,4}$|\d{5}|\d[A-Za-z]+\d|[A-Z]{2}\d{3}")
_PARTS = re.compile(r"[\w-]+(?:\.[a-z]{1,4}$)?")


def _invalid(why: str) -> Rejected:
    return Rejected("invalid_draft", why)


def valid_notes(reply: str, source: str, source_tokens: int, tokenizer: Tokenizer) -> str:
    """A reply's notes as labelled lines, without those that name an identifier the source lacks. Raises Rejected."""
    lines = list(labelled(line for line in _inside_envelope(clean(reply)).splitlines() if line.strip()))
    text = "\n".join(lines)
    if not lines:
        raise _invalid("the notes are empty")
    if _is_loop(lines):
        raise _invalid("the notes repeat themselves")
    if tokenizer.count(text) >= max(source_tokens, _SIZEABLE_TOKENS):
        raise _invalid("the notes are no shorter than their source")
    if "<entry " in text:
        raise _invalid("the notes copy or continue the transcript")
    known = source.lower().replace(",", "")  # 12,500 may be written 12500
    grounded = [line for line in lines if _is_grounded(line, known)]
    invented = len(lines) - len(grounded)
    if not grounded or invented > max(_MOST_INVENTED_LINES, _MOST_INVENTED_SHARE * len(lines)):
        raise _invalid(f"{invented} of {len(lines)} lines name identifiers that their source lacks")
    return "\n".join(grounded)


def _inside_envelope(reply: str) -> str:
    """The last envelope after any thinking, in which a model may rehearse one."""
    _, thought, answer = reply.partition("</think>")
    if not thought or not reply.lstrip().startswith("<think>"):
        answer = "" if reply.lstrip().startswith("<think>") else reply
    before, closing, _ = answer.rpartition("</notes>")
    _, opening, notes = before.rpartition("<notes>")
    if not (opening and closing):
        raise _invalid("the reply has no <notes> envelope")
    return notes


def _is_loop(lines: list[str]) -> bool:
    data = "\n".join(lines).encode()
    repeats = len(lines) - len(set(lines))
    is_mostly_repeats = repeats > max(_MOST_REPEATS, len(lines) // 3)
    return is_mostly_repeats or len(zlib.compress(data)) < _LEAST_COMPRESSED_SHARE * len(data)


def _is_grounded(line: str, known: str) -> bool:
    """Part by part, since a model may rightly join a folder and a file that the source gave apart."""
    names = (name for name in names_in(line) if _SURELY_AN_IDENTIFIER.search(name))
    return all(part in known for name in names for part in _PARTS.findall(name.lower()))
