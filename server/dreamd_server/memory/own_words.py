"""Which sentences of a user message are the user's own, and how likely each is to matter later."""

import re
from collections.abc import Iterator
from itertools import accumulate, compress
from operator import xor

from dreamd_server.memory.facts import sentences
from dreamd_server.memory.facts.safe_text import quoted

OWN = 0.5  # the least weight of a sentence that the user typed; pasted matter weighs less
_SHORT_CHARS = 500  # such a message is kept whole, code and all
_TYPED_CHARS = 1_500  # all the prose of such a message was probably typed
_BRIEF_CHARS = 6_000  # so was such a message if it opens the session; a later one may have been
_EDGE_CHARS = 300
_MOST_CHARS_READ = 100_000

_OPENING_TAG = re.compile(r"<([A-Za-z]+(?:[_-][A-Za-z]+){1,4}|system|environment)(?: [^<>\n]{0,200})?>")
# Whole names, since users write tags too: <system_requirements>, <additional_instructions>.
_HARNESS_TAG = re.compile(
    r"system(?:.(?:reminder|notification|message|warning))?|environment(?:.(?:context|details))?"
    r"|ide[_-].+|local.command.+|bash.(?:input|stdout|stderr)|command.(?:name|message|stdout|stderr)|turn.aborted"
    r"|(?:task|bash|subagent).notification|(?:user-prompt-submit|session-start|post-tool-use)-hook"
    r"|tool.(?:result|response|output|use.error)"
    r"|user.info|additional.(?:data|metadata)|attached.files|opened.files?|current.(?:date|time|datetime|open.file)",
    re.I,
)
_HEADING = re.compile(r"^#{1,4} ", re.M)
_WHOLE_SENTENCE = re.compile(r"[^-*#|\d\s].*[.!?。！？।؟]\s*", re.S)
_HARNESS_LINE = re.compile(
    r"^(?:\[Request interrupted[^\]\n]{0,40}\]|Caveat: The messages below.{0,250}asks you to\.)|</?command-args>", re.M
)
# A bonus when room is short, never a condition: a rule without any of these words is kept like other own words.
_STANDING = re.compile(
    r"^no\b|\b(?:always|never|ever|whenever|every|each time|from now|going forward|in future|by default|must|only"
    r"|prefer\w*|avoid|do not|don['’]?t|no longer|unless|remember|make sure|rather than|instead of"
    r"|i am|i['’]m|my|our"
    r"|immer|nie|niemals|ab jetzt|ab sofort|stets|kein\w*|toujours|jamais|désormais|siempre|nunca|a partir de|sempre"
    r"|mai|altijd|nooit|zawsze|nigdy|asla|her zaman|всегда|никогда|завжди|ніколи|دائما|أبدا)\b"
    r"|हमेशा|कभी|必ず|常に|絶対|今後|ないで|禁止|总是|始终|永远|不要|必须|以后|一律|항상|절대|앞으로",
    re.I,
)


def weighed_sentences(texts: list[str], opens_session: bool) -> Iterator[tuple[str, float]]:
    """Each sentence of a message with its weight, which is 0 for one that is not worth keeping."""
    for block in texts:
        if text := _without_harness(quoted(_ends(block))).strip():
            yield from _weighed(text, _BRIEF_CHARS if opens_session else _TYPED_CHARS)


def _weighed(text: str, typed_chars: int) -> Iterator[tuple[str, float]]:
    pieces = list(sentences.split(text + "\n"))
    in_fence = accumulate((piece.startswith("```") for piece in pieces), xor)
    prose = [not fenced and sentences.is_prose(piece) for piece, fenced in zip(pieces, in_fence, strict=True)]
    prose_chars = sum(map(len, compress(pieces, prose)))
    # Lines of a pasted log can pass for prose, but then they stand among many that cannot.
    is_mostly_prose = 3 * sum(prose) >= 2 * len(pieces)
    is_typed = is_mostly_prose and prose_chars <= typed_chars
    is_document = not is_typed and len(_HEADING.findall(text)) > 2
    is_brief = is_mostly_prose and not is_document and len(text) <= _BRIEF_CHARS
    last_line = max(text.rfind("\n") + 1, len(text) - _EDGE_CHARS)
    pasted = 0.2 * min(1.0, 2_000 / len(text))
    start = 0
    for piece, is_prose in zip(pieces, prose, strict=True):
        end = start + len(piece)
        # People type before and after what they paste.
        is_near_an_end = not is_document and (start < _EDGE_CHARS or len(text) - end < _EDGE_CHARS)
        if not start or end > last_line or (is_prose and (is_typed or is_near_an_end)):
            yield piece, _weight(piece)
        elif len(text) <= _SHORT_CHARS or is_brief:
            yield piece, OWN
        elif is_prose and (_STANDING.search(piece) or (_WHOLE_SENTENCE.fullmatch(piece) and not is_document)):
            # Not a bare list item, which without its heading ("Never:") may say the opposite.
            yield piece, pasted * _weight(piece)
        elif len(text) <= typed_chars and not is_document and sentences.terms(piece):
            yield piece, pasted / 2  # a short paste, such as an address or an error
        else:
            yield piece, 0
        start = end


def _weight(sentence: str) -> float:
    """A question gets its answer and a bare "yes" has had its effect; a statement may hold for good."""
    if sentences.is_question(sentence):
        return 0.9 if _STANDING.search(sentence) else 0.6
    if _STANDING.search(sentence):
        return 2.0
    return 1.0 if len(sentences.terms(sentence)) > 2 else OWN


def _ends(text: str) -> str:
    half = _MOST_CHARS_READ // 2
    return text if len(text) <= _MOST_CHARS_READ else f"{text[:half]}\n[…]\n{text[-half:]}"


def _without_harness(text: str) -> str:
    """Without the reminders and environment blocks that a harness puts into the user's turn."""
    kept, position, unclosed = [], 0, set()
    for tag in _OPENING_TAG.finditer(text):
        if tag.start() < position or tag[1] in unclosed or not _HARNESS_TAG.fullmatch(tag[1]):
            continue
        closing = f"</{tag[1]}>"
        if (end := text.find(closing, tag.end())) < 0:
            unclosed.add(tag[1])
            continue
        kept.append(text[position : tag.start()])
        position = end + len(closing)
    return _HARNESS_LINE.sub("", "".join([*kept, text[position:]]))
