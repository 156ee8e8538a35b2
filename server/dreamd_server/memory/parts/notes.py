"""What happened: the assistant's own conclusions with its calls and their results, or a model's notes on them."""

import re
from collections.abc import Iterator
from itertools import groupby

from msgspec import structs

from dreamd_server.core.harnesses import Tool
from dreamd_server.core.incoming import Count
from dreamd_server.core.safe_text import one_line, quoted
from dreamd_server.memory import weights
from dreamd_server.memory.facts.edits import changes_of
from dreamd_server.memory.facts.fact import Call, Fact, Kind, Origin, Outcome, Speaker
from dreamd_server.memory.facts.json_fields import first_value
from dreamd_server.memory.facts.sentences import terms
from dreamd_server.memory.parts import call_lines, prose
from dreamd_server.memory.parts.passages import Draft, Passage, foldable, passage

_LABEL = re.compile(r"(?:[-*] )?(?:#\d+(?:-\d+)? )?([A-Z][a-z ]{2,12}):")
_LONGEST_WRITTEN_LINE = 1_000
_EDIT_CHARS, _LOOK_CHARS, _REPORT_CHARS = 160, 80, 6_000


def from_facts(facts: list[Fact], count: Count) -> Iterator[Passage]:
    for is_a_look, run in groupby(facts, key=_only_looks_around):
        if is_a_look:
            yield _looks(list(run), count)
        else:
            yield from filter(None, (_note(fact, count) for fact in run))


def refusals(facts: list[Fact], count: Count) -> Iterator[Passage]:
    """These stand beside a model's notes too, since a model may take a refused call for one that ran."""
    return from_facts([fact for fact in facts if fact.call and fact.call.outcome is Outcome.REFUSED], count)


def from_a_model(text: str, first_sequence: int, last_sequence: int, position: int, count: Count) -> Passage:
    lines = [one_line(line, _LONGEST_WRITTEN_LINE) for line in quoted(text).splitlines() if line.strip()]
    labels = (found[1] if (found := _LABEL.match(line)) else "" for line in lines)
    drafts = [
        (f"{line}\n ", weights.WRITTEN.get(label, weights.OTHER_WRITTEN), -1)
        for line, label in zip(lines, labels, strict=True)
    ]
    written = passage(last_sequence, position, f"#{first_sequence}-{last_sequence} ", drafts, count)
    return structs.replace(written, first_sequence=first_sequence, is_a_models=True)


def in_focus(notes: list[Passage], instructions: str) -> list[Passage]:
    """With more weight on the pieces that have a word of the caller's instructions."""
    focus = {term for term in terms(instructions) if len(term) > 3 or not term.isascii()}
    return [
        note.scaled(weights.IN_FOCUS, lambda piece: not focus.isdisjoint(terms(piece.text))) if focus else note
        for note in notes
    ]


def _only_looks_around(fact: Fact) -> bool:
    """Reads a file or a page, or searches them, with nothing of the result to note."""
    call = fact.call
    if not call or fact.kind is not Kind.LOOKUP or call.outcome not in (Outcome.UNKNOWN, Outcome.DONE):
        return False
    return bool(call.tool and call.origin is not Origin.PROGRAM and not call.command.startswith("git status"))


def _looks(facts: list[Fact], count: Count) -> Passage:
    subjects = dict.fromkeys(_subject(fact.call) for fact in facts if fact.call)
    first, last = facts[0].sequence, facts[-1].sequence
    head = f"#{first} looked at: " if first == last else f"#{first}-{last} looked at: "
    return passage(first, facts[-1].position, head, [(f"{subject}; ", weights.LOOK, -1) for subject in subjects], count)


def _subject(call: Call) -> str:
    searched = first_value(call.arguments, "pattern", "query")
    files = " ".join(path.rpartition("/")[2] or path for path in call.files[:3])
    subject = f'"{searched[:200]}" {files}' if searched else files or first_value(call.arguments, "url")
    return one_line(subject or call_lines.label_of(call), _LOOK_CHARS)


def _note(fact: Fact, count: Count) -> Passage | None:
    call = fact.call
    if call and call.convention is Tool.SKILL:
        return call_lines.line(fact, call, weights.RECORD, count)
    if fact.kind in (Kind.ANSWER, Kind.REMARK) and fact.speaker is Speaker.ASSISTANT:
        speaker = fact.name and f"{fact.name}: "
        return _said(fact, speaker, list(prose.weighed(fact.text, fact.kind is Kind.ANSWER)), fact.text, count)
    if (
        not call
        or not call.tool
        or (fact.kind in (Kind.POLL, Kind.BOOKKEEPING) and call.outcome is not Outcome.REFUSED)
    ):
        return None
    if call.outcome is Outcome.REFUSED:
        return call_lines.line(fact, call, weights.REFUSED_CALL, count)
    if call.outcome is Outcome.FAILED:
        is_a_slip = fact.kind in (Kind.EDIT, Kind.TODO) or (
            fact.kind is Kind.LOOKUP and call.origin is not Origin.PROGRAM
        )
        return call_lines.line(fact, call, weights.SLIP if is_a_slip else weights.FAILED_CALL, count)
    if fact.kind is Kind.EDIT:
        changes = (f"{c.path.rpartition('/')[2]}: {' '.join(c.added_lines[:20])}" for c in changes_of(call)[:3])
        drafts = [(f"{one_line(change, _EDIT_CHARS)}; ", weights.EDIT, -1) for change in changes]
        return _said(fact, "wrote in ", drafts, "".join(text for text, *_ in drafts), count)
    if fact.kind is Kind.DELEGATION:
        return _report(fact, call, count)
    if fact.kind is not Kind.LOOKUP or call.command:
        return call_lines.line(fact, call, weights.COMMAND, count)
    return call_lines.line(fact, call, weights.ROWS if call.values and call.values[0].record else weights.RECORD, count)


def _said(fact: Fact, about: str, drafts: list[Draft], gist: str, count: Count) -> Passage | None:
    note = passage(fact.sequence, fact.position, f"#{fact.sequence} {about}", drafts, count)
    return foldable(note, about + gist) if note.pieces else None


def _report(fact: Fact, call: Call, count: Count) -> Passage | None:
    task = one_line(first_value(call.arguments, "description", "task", "prompt", "message", "goal"), _LOOK_CHARS)
    said = "\n".join(field.value for field in call.values if field.value.count(" ") > 3) if call.values else call.output
    if not said:
        return call_lines.line(fact, call, weights.DELEGATION, count)
    drafts = [(f'A sub-agent for "{task}" reported, at #{call.result_sequence}: ', weights.DELEGATION, -1)]
    report = prose.weighed(said[:_REPORT_CHARS], is_answer=True, factor=weights.REPORT)
    drafts += [(text, weight, needs + 1) for text, weight, needs in report]
    drafts += [("", 0, -1)] if len(said) > _REPORT_CHARS else []
    return _said(fact, "", drafts, task + said[:_REPORT_CHARS], count)
