"""A segment's messages, read once into facts."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from dreamd_server.core import harnesses
from dreamd_server.core.entry import NO_OUTPUT, Entry
from dreamd_server.core.harnesses import Tool, Use
from dreamd_server.core.safe_text import one_line
from dreamd_server.formats import Format, Reading, Result, Role, read
from dreamd_server.memory.facts import calls, harness_text, results, text_calls
from dreamd_server.memory.facts.fact import Call, Fact, Field, Kind, Origin, Outcome, Speaker
from dreamd_server.memory.facts.harness_text import Block
from dreamd_server.memory.facts.json_fields import first_value, longest_value
from dreamd_server.memory.facts.masking import Masking
from dreamd_server.memory.facts.relayed import relayed_words

_LONGEST_REPLY_KEPT = 4_000
_SKILLS_BODY = re.compile(r".{0,60}\n|.{60}")  # one short line is only word that it was loaded


class Thread(Struct, frozen=True, array_like=True):
    """What reading the next segment needs to know of those before it."""

    secrets: list[str] = []
    last_reply: str = ""  # if the segment ended on one, which the next may show to have been a call


def read_facts(format: Format, entries: Sequence[Entry], thread: Thread) -> tuple[list[Fact], Thread]:
    readings = [read(format, entry.json) for entry in entries]
    reader = _Reader(thread)
    for reading in readings:
        reader.masking.secrets.learn(reading.full_text)
    for entry, reading in zip(entries, readings, strict=True):
        reader.read(entry, reading)
    return reader.facts, Thread(reader.masking.secrets.known, reader.last_reply[-_LONGEST_REPLY_KEPT:])


class _Reader:
    def __init__(self, thread: Thread) -> None:
        self.facts: list[Fact] = []
        self.masking = Masking(thread.secrets)
        self.last_reply = thread.last_reply
        self._reply: Fact | None = None  # the fact of `last_reply`, if it is in this segment
        self._unanswered: dict[str, Fact] = {}
        self._sequence = self._position = 0

    def read(self, entry: Entry, reading: Reading) -> None:
        self._sequence, self._position = entry.sequence, entry.place.unpinned_tokens
        self.masking.sequence = entry.sequence
        texts = [self.masking.reply(text, to=self.last_reply) for text in reading.texts if text]
        name = one_line(self.masking.text(reading.name), 64)
        self._read_results(reading.results, entry)
        if reading.role is Role.ASSISTANT:
            self._read_reply("\n".join(texts), name, reading, entry.facts.is_answer)
            self._read_results(reading.hosted_results, entry)
        elif reading.role is Role.SYSTEM:
            self._read_blocks([block for text in texts for block in harness_text.in_a_system_message(text)], "")
        elif texts and (entry.facts.is_text_output or self._opens_like_output(texts[0])):
            self._read_text_output("\n".join(texts))
        else:
            blocks = [block for text in texts for block in harness_text.in_a_user_message(text)]
            self._read_blocks(blocks, name)
        if reading.attached or (reading.media and reading.role is not Role.ASSISTANT):
            is_the_users = reading.role in (Role.USER, Role.TOOL) and not entry.facts.is_text_output
            attachment = self._add(Kind.ATTACHMENT, Speaker.USER if is_the_users else Speaker.TOOL)
            attachment.text, attachment.media = self.masking.text(reading.attached), len(reading.media)
            attachment.media_tokens = sum(medium.tokens for medium in entry.facts.media if medium.output == NO_OUTPUT)
            attachment.name = name
            attachment.file_names = one_line(self.masking.text(", ".join(reading.file_names)), 200)
        if reading.role in (Role.USER, Role.TOOL):
            self.last_reply, self._reply = "", None

    def _read_results(self, given: list[Result], entry: Entry) -> None:
        """A call that keeps running is a job whose handle is its id, and each later result reports on that job."""
        later = {output.call_id for output in entry.facts.outputs if output.call_round}
        for result in given:
            id, fact = result.call_id, self._unanswered.pop(result.call_id, None)
            if id in later:
                fact = self._add(Kind.POLL, Speaker.HARNESS)
            call = self._read_result(fact, self.masking.text(result.text), result.is_error)
            if id in entry.facts.leaves_running:
                call.outcome, call.handle = Outcome.RUNNING, _handle(id)
            elif id in later:
                call.handle, call.ends_its_job = _handle(id), True

    def _add(self, kind: Kind, speaker: Speaker, text: str = "", name: str = "") -> Fact:
        self.facts.append(Fact(kind, speaker, self._sequence, self._position, text, name))
        return self.facts[-1]

    def _read_blocks(self, blocks: list[Block], name: str, relayed_by: str = "") -> None:
        said = [block.text for block in blocks if block.use is Use.OWN_WORDS and block.text]
        for use, text, source in blocks:
            if use is Use.INSTRUCTION:
                self._add(Kind.INSTRUCTION, Speaker.HARNESS, text, source).relayed_by = relayed_by
            elif use is Use.ATTACHMENT and not relayed_by:
                self._add(Kind.ATTACHMENT, Speaker.USER, text, name)
            elif use is Use.OUTPUT and (notice := harnesses.JOB_NOTICE.search(text[:4_000])):
                outcome = results.outcome_named(notice["status"])
                call = Call("", result_sequence=self._sequence, outcome=outcome, handle=notice["handle"])
                self._add(Kind.POLL, Speaker.HARNESS).call = call
            elif use in (Use.OUTPUT, Use.ROUTINE):
                self._add(Kind.NOTICE, Speaker.HARNESS, text)
        if said:
            words = self._add(Kind.WORDS, Speaker.USER, "\n".join(said), name)
            words.relayed_by, words.date = relayed_by, one_line(harness_text.date_in(blocks), 80)

    def _read_reply(self, text: str, name: str, reading: Reading, is_answer: bool) -> None:
        if text.lstrip().startswith("<think>"):  # some servers leave a model's thinking in its text
            text = text.partition("</think>")[2]
        if text.strip():
            reply = self._add(Kind.ANSWER if is_answer else Kind.REMARK, Speaker.ASSISTANT, text, name)
            if not reading.calls:
                self.last_reply, self._reply = text, reply
            if (call := text_calls.in_tags(text)) and not reading.calls:
                self._was_a_call(call)
        for made in (*reading.hosted_calls, *reading.calls):
            tool, fields = calls.unwrapped(made.name, made.arguments)
            fact = self._read_call(self.masking.text(tool), self.masking.arguments(fields))
            if fact.call and made.id in reading.leaves_running:
                fact.call.outcome, fact.call.handle = Outcome.RUNNING, _handle(made.id)
            else:
                self._unanswered[made.id] = fact

    def _was_a_call(self, call: text_calls.TextCall) -> None:
        """Leaves the last reply only its prose, or the answer that the call gives."""
        if self._reply:
            gives_answer = calls.convention_named(call.tool) is Tool.ANSWER
            self._reply.text = longest_value(call.arguments) if gives_answer else call.prose
            self._reply.kind = Kind.ANSWER if gives_answer else Kind.REMARK

    def _read_call(self, tool: str, arguments: list[Field]) -> Fact:
        kind, call = calls.understood(tool, arguments)
        convention = call.convention
        if convention in (Tool.ANSWER, Tool.THOUGHT) and not self.last_reply:
            self._add(
                Kind.ANSWER if convention is Tool.ANSWER else Kind.REMARK, Speaker.ASSISTANT, longest_value(arguments)
            )
        fact = self._add(kind, Speaker.ASSISTANT)
        fact.call = call
        return fact

    def _opens_like_output(self, text: str) -> bool:
        return bool(self.last_reply) and text_calls.is_answered_by(self.last_reply, text)

    def _read_text_output(self, text: str) -> None:
        call = text_calls.answered(self.last_reply)
        self._was_a_call(call)
        fact = self._read_call(call.tool, call.arguments) if call.tool else None
        if fact and self._reply:
            fact.sequence = self._reply.sequence
        opening = harnesses.OPENINGS[Use.OUTPUT].match(text)
        self._read_result(fact, text[opening.end() :] if opening and opening[0].endswith(":") else text, False)

    def _read_result(self, fact: Fact | None, output: str, is_error: bool) -> Call:
        if not fact:
            fact = self._add(Kind.LOOKUP, Speaker.TOOL)
        call = fact.call = fact.call or Call("", origin=Origin.FILE)
        output, blocks = harness_text.behind_a_result(output)
        call.result_sequence = self._sequence
        results.read_result(fact.kind, call, output.lstrip(), is_error)
        self.masking.result(call)
        tool = call.tool or "a tool"
        if relayed := relayed_words(fact.kind, call):
            words = self._add(Kind.WORDS, Speaker.USER, relayed[1])
            words.relayed_by, words.occasion = tool, relayed[0]
        if source := _skill_loaded_by(call):
            self._add(Kind.INSTRUCTION, Speaker.HARNESS, call.output, source).relayed_by = tool
        self._read_blocks(list(_trusted_behind(call, blocks)), "", relayed_by=tool)
        return call


def _handle(call_id: str) -> str:
    return re.sub(r"[^\w.:/-]", "_", call_id[:80], flags=re.A)


def _skill_loaded_by(call: Call) -> str:
    if call.outcome in (Outcome.FAILED, Outcome.REFUSED) or call.values or not _SKILLS_BODY.match(call.output):
        return ""
    if call.convention is Tool.SKILL:
        return harness_text.skill_source(one_line(first_value(call.arguments, "name", "skill", "command", "id"), 100))
    is_read = call.origin is Origin.FILE and len(call.files) == 1 and call.files[0].endswith(f"/{harnesses.SKILL_FILE}")
    return harness_text.skill_source(call.files[0]) if is_read else ""


def _trusted_behind(call: Call, blocks: list[Block]) -> Iterator[Block]:
    """Whoever wrote a result can forge an instruction. So only the rules of a folder that was read in count whole."""
    for block in blocks:
        folder, _, file = block.source.rpartition("/")
        if block.use is not Use.INSTRUCTION:
            yield block
        elif call.origin is Origin.PAGE:
            continue
        elif block.source == "mode" and (notice := harnesses.MODE_NOTICE.search(block.text)):
            yield block._replace(text=notice[0])
        elif harnesses.RULES_FILE_NAME.search(file) and any(path.startswith(f"{folder}/") for path in call.files):
            yield block
