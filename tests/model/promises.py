"""The promises about a context, checked against the simple model."""

import json
import re

from msgspec.structs import replace

from tests.core.rig import MARK, bodies
from tests.model import oracle

_LEFT_OUT = re.compile(r"Messages #(\d+) to #(\d+) are left out")


def texts(context):
    return [message.json for message in (*context.system, *context.messages)]


def as_read(texts):
    return [*map(oracle.unmarked, texts)]


def memory_of(context):
    found = re.findall(r"<memory>.*?</memory>", "\n".join(texts(context)))
    assert len(found) <= 1, "there is more than one memory"
    return "".join(found)


def check_log(conversation, entries):
    stored = [(entry.sequence, entry.json) for entry in entries]
    assert stored == list(enumerate((said.json for said in conversation.log), 1)), "promise 1: the log differs"


def check_request(conversation, context, budget):
    size = sum(map(oracle.tokens, texts(context)))
    assert size <= context.usage.context_tokens <= budget, "promise 3: the context is over its budget or its count"
    if conversation.is_models_turn:
        request = bodies((*context.system, *context.messages))
        objection = oracle.objection(conversation.speaker.format.name, request[len(context.system) :])
        objection = objection or oracle.marker_objection(request)
        assert not objection, f"promise 3: {objection}"


def check_thinking(conversation, context, generated_from):
    """Returns how many thoughts are left out."""
    request, stale = as_read(texts(context)), 0
    for position, message in enumerate(context.messages, len(context.system)):
        if message.sequence and (said := conversation.log[message.sequence - 1]).thought:
            is_valid = not said.is_bound or request[:position] == as_read(generated_from[said.thought])
            assert is_valid or said.thought not in message.json, "promise 3: stale thinking"
            assert said.thought in message.json or not is_valid, "promise 4: valid thinking is left out"
            stale += not is_valid
    return stale


def check_whole(conversation, context, first_sequence):
    outside_memory = "\n".join(texts(context)).replace(memory_of(context), "")
    served = {message.sequence: message for message in context.messages}
    for sequence, said in shown_now(conversation):
        if sequence >= first_sequence and not said.pin:
            assert all(mark in outside_memory for mark in said.marks), f"promise 4: message {sequence} is missing"
            words = served[sequence].json.count("lorem") if sequence in served else outside_memory.count("lorem")
            assert words >= said.json.count("lorem"), f"promise 4: message {sequence} is shortened"


def check_pins(conversation, context, sources):
    pinned = {mark for said in conversation.log if said.pin for mark in said.marks}
    summarised = "".join(entry.readable for source in sources for entry in (*source.entries, *source.lead_in))
    assert not pinned.intersection(MARK.findall(summarised + memory_of(context))), "promise 5: a pin was summarised"
    if not (conversation.end.waiting or conversation.end.search):
        request = "\n".join(texts(context))
        for said in conversation.pins.values():
            is_whole = request.count(said.text) == 1 and all(image in request for image in said.images)
            assert is_whole, f"promise 5: pin {said.pin} is not there once"
    replaced = pinned.difference(*(said.marks for said in conversation.pins.values()))
    assert not replaced.intersection(MARK.findall("".join(texts(context)))), "a replaced pin is still there"


def check_checkpoints(conversation, checkpoints, sources):
    """Returns the last message that a committed checkpoint covers."""
    cut = covered = 0
    for checkpoint in checkpoints:
        assert "compaction failed" not in checkpoint.error, checkpoint.error
        if checkpoint.is_scrap:
            continue
        first, last = checkpoint.segment.first_sequence, checkpoint.segment.last_sequence
        assert first == cut + 1 <= last < len(conversation.log), "promise 7: segments are not contiguous"
        assert not conversation.log[last].answers, "promise 3: a cut parts a result from its call"
        cut = last
        if checkpoint.committed_at:
            assert first == covered + 1, "promise 6: checkpoints were committed out of order"
            covered, due = last, [said.json for said in conversation.log[first - 1 : last] if not said.pin]
            read = [[entry.readable for entry in each.entries] for each in sources if each.first_sequence == first]
            assert _less_images(due) in map(_less_images, read), "promise 7: other messages were summarised"
            jobs = [said.json for said in conversation.log[:first] if "job_" in said.json]  # it says how they ended
            known = set(MARK.findall("".join(due + jobs)))
            assert set(MARK.findall(checkpoint.notes)) <= known, "promise 6: stale notes"
    return covered


def _less_images(texts):
    """Compaction reads none."""
    return [oracle.without_images(text) if "image" in text else text for text in texts]


def check_reach(conversation, context, remembered_through):
    memory, request = memory_of(context), "\n".join(texts(context))
    covered = "".join(said.json for said in conversation.log[:remembered_through])
    assert set(MARK.findall(memory)) <= set(MARK.findall(covered)), "promise 6: the memory holds what it does not cover"
    assert memory or not remembered_through, "promise 7: the memory is missing"
    first, last = map(int, gap.groups()) if (gap := _LEFT_OUT.search(memory)) else (0, 0)
    for sequence, said in shown_now(conversation):
        if sequence > remembered_through and not said.pin and not first <= sequence <= last:
            is_there = all(mark in request for mark in said.marks) or f"in message #{sequence}." in request
            assert is_there, f"promise 7: nothing tells of message {sequence}"


def check_carried(conversation, context, budget, remembered_through):
    request = "\n".join(texts(context))
    found = re.findall(r"<carried>.*?</carried>", request)
    assert len(found) == bool(context.usage.carried_tokens), "there is not one carried message, or it is not counted"
    assert context.usage.carried_tokens <= min(budget // 4, context.usage.pinned_tokens), "too much is carried"
    covered = "".join(said.json for said in conversation.log[:remembered_through] if not said.pin)
    assert set(MARK.findall("".join(found))) <= set(MARK.findall(covered)), "promise 6: it carries what is not covered"


def check_tool_loads(loads, context, budget):
    room = budget // 4
    for said in reversed(loads):
        room -= 2 * said.most_tokens
        assert room < 0 or said.json in texts(context), f"the round that loaded {said.loads} is gone"


def check_pointers(conversation, context):
    """A result that points at an earlier output comes with it, or after it, or else says where it is."""
    for position, message in enumerate(context.messages):
        if message.sequence and (mark := conversation.log[message.sequence - 1].points_at):
            sequence, original = next((n, said) for n, said in enumerate(conversation.log, 1) if mark in said.marks)
            results = [each.json for each in context.messages[: position + 1] if each.kind.name != "CARRIED"]
            is_whole = any(mark in text and text.count("lorem") >= original.json.count("lorem") for text in results)
            assert is_whole or f"in message #{sequence}." in message.json, "a result points at nothing"


def check_pastes(conversation, context):
    """A user's message is whole, or says where it is. Returns how many are clipped."""
    asks = [(m, conversation.log[m.sequence - 1]) for m in context.messages if m.sequence]
    clipped = [m for m, said in asks if said.kind == "user" and m.json.count("lorem") < said.json.count("lorem")]
    for message in clipped:
        assert f"in message #{message.sequence}." in message.json, "promise 7: a paste is clipped without a word"
    return len(clipped)


def check_growth(before, after, may_move_markers):
    earlier, later = texts(before), texts(after)
    if may_move_markers:
        earlier, later = as_read(earlier), as_read(later)
    assert later[: len(earlier)] == earlier, "promise 8: the context changed during a task"


def spliced(known, difference):
    return replace(difference, messages=[*(known.messages[: difference.reused] if known else ()), *difference.messages])


def check_difference(known, difference, whole):
    rebuilt = spliced(known, difference).messages
    is_same = (difference.system, as_sent(rebuilt)) == (whole.system, as_sent(whole.messages))
    assert is_same, "the difference gives another context"
    for message in rebuilt:
        json.loads(message.json)


def as_sent(messages):
    return [(message.json, message.sequence, message.tokens, message.kind) for message in messages]


def shown_now(conversation):
    """The messages that a context can show now. Reasoning needs its reply, and asides wait for open calls."""
    log = conversation.log
    is_waiting = conversation.end.waiting or conversation.end.search
    for sequence, said in enumerate(log, 1):
        if said.kind == "reasoning":
            following = next((s for s in log[sequence:] if s.kind not in ("reasoning", "pin", "state")), None)
            if not (following and following.is_from_model) or following.is_approval:
                continue
        if not (said.late and is_waiting):
            yield sequence, said
