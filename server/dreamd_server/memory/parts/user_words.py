"""The user's words, verbatim. What they typed outlasts what they pasted, and a rule outlasts a request."""

import re
from collections.abc import Iterator

from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import indented, one_line, quoted
from dreamd_server.formats import Role, read
from dreamd_server.memory import weights
from dreamd_server.memory.facts import sentences
from dreamd_server.memory.facts.fact import Fact, Kind, Speaker
from dreamd_server.memory.facts.secrets import Secrets
from dreamd_server.memory.parts.passages import CUT, Draft, Passage, foldable, passage
from dreamd_server.memory.protocol import Source

_TYPED_CHARS = 1_500  # all the prose of such a message was probably typed
_SHORT_CHARS = 500  # and all of such a message, code too
_EDGE_CHARS = 300  # people type before and after what they paste
_MOST_CHARS_READ = 100_000
_HEADING = re.compile(r"^#{1,4} ", re.M)
# A bonus when room is short, never a condition: a rule without any of these words is kept like other statements.
_STANDING = re.compile(
    r"^no\b|\b(?:always|never|ever|whenever|every|each time|from now|going forward|in future|by default|must|only"
    r"|prefer\w*|avoid|do not|don['’]?t|no longer|unless|remember|make sure|rather than|instead of"
    r"|i am|i['’]m|my|our"
    r"|immer|nie|niemals|ab jetzt|ab sofort|stets|kein\w*|toujours|jamais|désormais|siempre|nunca|a partir de|sempre"
    r"|mai|altijd|nooit|zawsze|nigdy|asla|her zaman|всегда|никогда|завжди|ніколи|دائما|أبدا)\b"
    r"|हमेशा|कभी|必ず|常に|絶対|今後|ないで|禁止|总是|始终|永远|不要|必须|以后|一律|항상|절대|앞으로",
    re.I,
)


def passages(facts: list[Fact], most_chars: int, count: Count) -> Iterator[Passage]:
    """Of a message longer than `most_chars`, which no memory could hold, pasted bulk is cut at once."""
    for fact in facts:
        if fact.kind is Kind.WORDS and (text := quoted(_ends(fact.text)).strip()):
            about = _about(fact)
            drafts = _weighed(text, keeps_bulk=len(text) <= most_chars)
            said = passage(fact.sequence, fact.position, f"#{fact.sequence} {about}", drafts, count)
            yield foldable(said, about + text, most_numbers=1)  # a counter is routine, and a row of figures is not
        elif fact.kind is Kind.ATTACHMENT and fact.speaker is Speaker.USER:
            mark = [(_mark(fact), weights.ATTACHMENT_MARK, -1)]
            yield passage(fact.sequence, fact.position, f"#{fact.sequence} {_about(fact)}", mark, count)


def plainly(source: Source, secrets: Secrets, count: Count) -> Iterator[Passage]:
    """The start of each user message, by as few rules as can be."""
    for entry in source.entries:
        if entry.facts.role is Role.USER and entry.facts.has_text:
            text = secrets.masked(read(source.format, entry.json).text[:_MOST_CHARS_READ], entry.sequence)
            drafts = [(one_line(text, _TYPED_CHARS), weights.STATEMENT, -1)]
            yield passage(entry.sequence, entry.place.unpinned_tokens, f"#{entry.sequence} ", drafts, count)


def _about(fact: Fact) -> str:
    relayed = fact.relayed_by and f"relayed by {fact.relayed_by}"
    circumstances = ", ".join(filter(None, [fact.date, fact.occasion, relayed]))
    about = " ".join(filter(None, [fact.name, circumstances and f"({circumstances})"]))
    return about and f"{about}: "


def _mark(attachment: Fact) -> str:
    media = {0: "", 1: "an image or file"}.get(attachment.media, f"{attachment.media} images or files")
    document = attachment.text and f"a document of {len(attachment.text):,} characters"
    names = attachment.file_names and f" ({attachment.file_names})"
    return f"[attached: {' and '.join(filter(None, [media, document]))}{names}]"


def _ends(text: str) -> str:
    half = _MOST_CHARS_READ // 2
    return text if len(text) <= _MOST_CHARS_READ else f"{text[:half]}\n{CUT}\n{text[-half:]}"


def _weighed(text: str, keeps_bulk: bool) -> Iterator[Draft]:
    outline = sentences.outline(text + "\n")
    prose = [not sentence.is_code and sentences.is_prose(sentence.text) for sentence in outline]
    prose_chars = sum(len(sentence.text) for sentence, is_prose in zip(outline, prose, strict=True) if is_prose)
    # Lines of a pasted log can pass for prose, but then they stand among many that cannot.
    is_mostly_prose = 3 * sum(prose) >= 2 * len(outline)
    is_typed = is_mostly_prose and prose_chars <= _TYPED_CHARS and not sentences.is_technical(text)
    is_document = not is_typed and len(_HEADING.findall(text)) > 2
    last_line = max(text.rfind("\n") + 1, len(text) - _EDGE_CHARS)
    start = 0
    for sentence, is_prose in zip(outline, prose, strict=True):
        end = start + len(sentence.text)
        is_near_an_end = not is_document and (start < _EDGE_CHARS or len(text) - end < _EDGE_CHARS)
        depth = (1 + start / 4 / weights.HALF_WORTH_AT_DEPTH) ** -1
        if not start or end > last_line or (is_prose and (is_typed or is_near_an_end)):
            weight = _weight(sentence.text)
        elif len(text) <= _SHORT_CHARS or is_typed:
            weight = weights.BARE_REPLY
        elif is_prose or (is_document and sentence.is_numbered):
            usual = weights.LONG_MESSAGE if is_mostly_prose or is_document else weights.PASTED_PROSE
            weight = usual * (2 if _STANDING.search(sentence.text) else depth)
        else:
            weight = (weights.PASTED_BULK if sentence.is_code or not is_document else weights.PASTED_PROSE) * depth
            weight *= keeps_bulk
        yield indented(sentence.text), weight, sentence.depends_on
        start = end


def _weight(sentence: str) -> float:
    """A question gets its answer and a bare "yes" has had its effect; a statement may hold for good."""
    if sentences.is_question(sentence):
        return weights.QUESTION
    if _STANDING.search(sentence):
        return weights.STANDING_RULE
    return weights.STATEMENT if len(sentences.terms(sentence)) > 2 else weights.BARE_REPLY
