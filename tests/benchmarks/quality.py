"""How much of what an agent went on to need does its memory hold? It counts retained facts, not task success.

    python -m tests.benchmarks.quality FOLDER [flags of `dreamd serve`, such as --model NAME]

Every .json and .jsonl transcript under the folder is played into a temporary sidecar. docs/memory.md has the method.
"""

import argparse
import json
import re
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

import dreamd
from dreamd_server import formats, tokens, transcripts
from dreamd_server.cli.settling import settle
from dreamd_server.cli.temporary_sidecar import temporary_sidecar
from dreamd_server.errors import CannotStart, InvalidInput
from dreamd_server.formats import Reading, Role
from tests import vocabulary

# On purpose not the product's own rules for identifiers and sentences, which would then mark their own work.
_RUN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{4,}[A-Za-z0-9_]")
_NOT_A_WORD = re.compile(r"[_@]|\.[A-Za-z]|[a-z][A-Z]|[A-Za-z]-?[0-9]|[0-9][A-Za-z]|[0-9]{6}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_TAGGED = re.compile(r"<([\w-]+)>.*?</\1>", re.S)
_TYPED_CHARS = 1_000
_TYPED_IN_A_RESULT = re.compile(r"(?:the user said:\n|following feedback: |\"=\")([^\"\n]{12,})")
_OPENS_INSTRUCTIONS = re.compile(r"AGENTS\.md instructions|Contents of \S+\.md|Base directory for this skill")
_MEASURES = {"identifiers": "identifiers", "sentences": "user's words", "rules": "instructions", "open": "open items"}
_HIDDEN_OUTPUT = "[output hidden]"


def identifiers(text):
    """A path counts by its parts, because a memory writes a shared folder once."""
    return {run for run in _RUN.findall(re.sub(r"\\[nrt]", " ", text)) if _NOT_A_WORD.search(run)}


def _values(arguments):
    """Without the keys, which the model knows from the tool's definition."""
    return re.sub(r'"\w+":', " ", arguments)


@dataclass
class Message:
    reading: Reading

    @cached_property
    def text(self):
        calls = (f"{call.name} {call.arguments}" for call in self.reading.calls)
        return "\n".join([self.reading.text, *calls, *(result.text for result in self.reading.results)])

    @cached_property
    def named(self):
        return identifiers(self.text)

    @property
    def used(self):
        return {name for call in self.reading.calls for name in identifiers(_values(call.arguments))}

    @property
    def sentences(self):
        text = _TAGGED.sub("", self.reading.text) if self.reading.role is Role.USER else ""
        pieces = _SENTENCE_END.split(text) if len(text) <= _TYPED_CHARS and not self.instructions else []
        pieces += (
            typed for result in self.reading.results for typed in _TYPED_IN_A_RESULT.findall(result.text[:2_000])
        )
        return _flat(pieces)

    @property
    def instructions(self):
        """Lines by their source, which is the text's opening."""
        texts = self.reading.texts if self.reading.role in (Role.USER, Role.TOOL) else []
        found = ((_OPENS_INSTRUCTIONS.search(text[:400]), text) for text in texts)
        return {
            text[opening.start() :].split("\n")[0]: _flat(text.split("\n")[1:]) for opening, text in found if opening
        }

    @property
    def todo_lists(self):
        """Of each list of items with a status, those that are open."""
        for call in self.reading.calls:
            with suppress(ValueError, AttributeError):
                arguments = json.loads(call.arguments)
                items = arguments.get("todos") or arguments.get("plan")
                if isinstance(items, list):
                    yield _flat(i.get("content") or i["step"] for i in items if i["status"] != "completed")


def _flat(texts):
    return {" ".join(text.split()) for text in texts if len(text.strip()) >= 12}


def _standing(gone):
    """The newest instructions from each source, and the open items of the newest todo list."""
    by_source = {source: lines for message in gone for source, lines in message.instructions.items()}
    lists = [items for message in gone for items in message.todo_lists]
    return set().union(*by_source.values()), lists[-1] if lists else set()


def _newest(texts, room, count):
    kept = []
    for text in reversed(texts):
        size = count(text) + 4
        kept.append(text[-max(1, len(text) * room // size) :])
        if (room := room - size) <= 0:
            break
    return "\n".join(reversed(kept))


def _rivals(memory, carried, gone, count):
    """The memory with what it carries, its notes alone, and two cheaper ways to spend as many tokens."""
    memory += carried
    hidden = [f"{m.reading.text} {_HIDDEN_OUTPUT}" if m.reading.results else m.text for m in gone]
    return {
        "memory": memory,
        "notes alone": memory.partition("<notes>")[2].partition("</notes>")[0],
        "newest messages": _newest([message.text for message in gone], count(memory), count),
        "tool output hidden": _newest(hidden, count(memory), count),
    }


def _needed(task, shown, gone):
    """Identifiers that the task's calls use before any message in view has named them, and that history had."""
    known = set().union(*(message.named for message in gone))
    in_view = set().union(*(message.named for message in shown))
    needed = set()
    for message in task:
        needed |= (message.used & known) - in_view
        in_view |= message.named
    return needed


def _tally(score, measure, wanted, rivals):
    score[measure, "of"] += len(wanted)
    for name, text in rivals.items():
        flat = " ".join(text.split())
        score[measure, name] += sum(item in flat for item in wanted)


def _task_starts(messages):
    starts, is_idle = [], True
    for index, reading in enumerate(message.reading for message in messages):
        if reading.role is Role.USER and is_idle:
            starts.append(index)
        if reading.role is not Role.SYSTEM:
            is_idle = (
                reading.role is Role.ASSISTANT and bool(reading.text) and not (reading.calls or reading.is_commentary)
            )
    return starts


def measure(client, transcript, session_id, count):
    """Counts, by measure and rival."""
    messages = [Message(formats.DIALECTS[transcript.format].read(each.message)) for each in transcript.messages]
    starts = _task_starts(messages)
    ends = dict(zip(starts, [*starts[1:], len(messages)], strict=False))
    session = client.session(session_id, format=transcript.format.name.lower())
    score, appended, last, size = Counter(), 0, None, 0
    for _, run in groupby(transcript.messages, key=lambda each: each.role is Role.ASSISTANT):
        turn = [each.message for each in run]
        first, appended = appended, appended + len(turn)
        try:
            context = session.append(*turn)
        except dreamd.OverBudget:
            continue
        end = next((ends[index] for index in range(first, appended) if index in ends), None)
        adopted, size = size != context.usage.memory_tokens, context.usage.memory_tokens
        if (end or adopted) and (memory := session.info().memory):
            in_view = {sequence - 1 for sequence in (*context.sequences, *context.system_sequences) if sequence}
            gone = [messages[index] for index in range(appended) if index not in in_view]
            carried = [m for m, kind in zip(context.messages, context.kinds, strict=True) if kind == "carried"]
            texts = "\n".join(formats.DIALECTS[transcript.format].read(message).text for message in carried)
            last = gone, _rivals(memory, texts, gone, count)
            if adopted:
                for name, wanted in zip(("rules", "open"), _standing(gone), strict=True):
                    _tally(score, name, wanted, last[1])
            if end:
                needed = _needed(messages[appended:end], [messages[index] for index in in_view], gone)
                _tally(score, "identifiers", needed, last[1])
                score["memories", "of"] += 1
                score["memories", "tokens"] += count(memory)
        settle(session)
    if last:
        _tally(score, "sentences", set().union(*(message.sentences for message in last[0])), last[1])
    for checkpoint in session.checkpoints():
        score["checkpoints", checkpoint.summarizer if checkpoint.state == "committed" else checkpoint.state] += 1
    session.delete()
    return score


def report(score):
    def share(measure, name):
        return f"{score[measure, name] / score[measure, 'of']:.0%}" if score[measure, "of"] else "-"

    rows = [("", *(f"{title} ({score[measure, 'of']})" for measure, title in _MEASURES.items()))]
    names = ("memory", "notes alone", "newest messages", "tool output hidden")
    rows += [(name, *(share(measure, name) for measure in _MEASURES)) for name in names]
    checkpoints = {name: number for (kind, name), number in sorted(score.items()) if kind == "checkpoints"}
    mean = score["memories", "tokens"] // max(1, score["memories", "of"])
    return "\n".join(
        [
            *(f"{name:<20}" + "".join(f"{cell:>22}" for cell in cells) for name, *cells in rows),
            f"{score['memories', 'of']} tasks began with a memory, of {mean:,} tokens on average.",
            f"Checkpoints by summariser or state: {json.dumps(checkpoints)}",
        ]
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    options, flags = parser.parse_known_args(arguments)
    files = sorted(path for path in options.folder.rglob("*") if path.suffix in (".json", ".jsonl"))
    if not files:
        parser.error(f"there is no .json or .jsonl file under {options.folder}")
    vocabulary.provide()
    total, failed = Counter(), False
    try:
        with temporary_sidecar(*flags) as client:
            for number, file in enumerate(files):
                try:
                    total += measure(client, transcripts.load(file), f"q{number}", tokens.by_name(tokens.EXACT).count)
                except (InvalidInput, dreamd.InvalidInput) as error:
                    print(f"left out {file.name}: {error}", file=sys.stderr)
                    failed = True
    except CannotStart as error:
        parser.error(str(error))
    print(report(total))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
