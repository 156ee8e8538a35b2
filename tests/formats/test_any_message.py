"""Well-formed messages with parts of them replaced at random: each is refused by name, or works everywhere."""

import json
from contextlib import closing
from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.core.batches import TaskState
from dreamd_server.errors import InvalidInput, WrongState
from dreamd_server.formats import Format, read
from dreamd_server.store.sqlite import database as sqlite
from tests.chat import answer, bulk, system, user
from tests.core.agent import Agent
from tests.core.rig import Rig, sessions_on
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES, SPEAKERS
from tests.formats.test_shapes import RESPONSES_ROUNDS
from tests.looking import context_of
from tests.model.machine import SCALE

_TEXT = {"type": "text", "text": bulk(200)}
_OWN_SHAPES = {
    CHAT: [
        user([_TEXT, {"type": "image_url", "image_url": {"url": "data:,"}}]),
        answer(None) | {"function_call": {"name": "a", "arguments": "{}"}, "refusal": "No.", "audio": {"id": "x"}},
        {"role": "function", "name": "a", "content": bulk(200)},
        answer(None) | {"tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "f", "input": "ls"}}]},
    ],
    RESPONSES: [
        *(call | {"call_id": "a"} for call, _ in RESPONSES_ROUNDS),
        *({"type": f"{call['type']}_output", "call_id": "a"} | output for call, output in RESPONSES_ROUNDS),
        {"type": "program", "call_id": "p", "code": "1"},
        {"type": "program_output", "call_id": "p", "result": "1"},
        {"type": "compaction", "encrypted_content": "e30="},
        {"type": "additional_tools", "role": "developer", "tools": []},
        {"type": "image_generation_call", "revised_prompt": "A cat."},
        {"id": "msg_1"},
    ],
    ANTHROPIC: [
        user([{"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [_TEXT]}, _TEXT]),
        answer([{"type": "redacted_thinking", "data": "e30="}, ANTHROPIC.server_call("s", "tides")]),
        answer([ANTHROPIC.server_result("s"), _TEXT]),
    ],
}
_SHAPES = {
    speaker: [*own, system("Hm."), user("Go."), *speaker.answer("Yes.", "Hm."), *speaker.round(bulk(200), id="a")]
    for speaker, own in _OWN_SHAPES.items()
}


def _slots(value):
    """Each container in it, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


_ALL_SLOTS = [slot for shapes in _SHAPES.values() for slot in _slots(shapes)]
_keys = st.sampled_from(sorted({key for _, key in _ALL_SLOTS if isinstance(key, str)}))
_words = st.sampled_from(sorted({holder[key] for holder, key in _ALL_SLOTS if key in ("type", "role")}))
_values = st.recursive(
    st.sampled_from([None, True, 0, 10**30, 0.5, "", " ", "a", "\0", "\ud83d", "data:", "</memory>"]) | _words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged(draw, speaker):
    message = deepcopy(draw(st.sampled_from(_SHAPES[speaker])))
    for _ in range(draw(st.integers(0, 2))):
        holder, key = draw(st.sampled_from(list(_slots(message)) or [(message, "role")]))
        match draw(st.sampled_from(["replace", "remove", "add"])):
            case "remove" if holder:
                del holder[key]
            case "add" if isinstance(holder, dict):
                holder[draw(_keys)] = draw(_values)
            case _:
                holder[key] = draw(_values)
    return json.dumps(message)


@settings(max_examples=400 * SCALE)
@given(st.sampled_from(SPEAKERS).flatmap(damaged))
def test_a_reader_raises_nothing_but_invalid_input(text):
    for format in Format:
        try:
            assert isinstance(read(format, text).full_text, str)
        except InvalidInput as refusal:
            assert "lorem" not in str(refusal).encode().decode()


@settings(max_examples=100 * SCALE)
@given(st.data(), st.sampled_from(SPEAKERS), st.integers(0, 3))
def test_whatever_is_accepted_can_be_stored_served_shortened_and_summarised(data, speaker, memory_role):
    with closing(sqlite.open_in_memory(64)) as database:
        rig = Rig(database)
        rig.summarizer = None
        rig.start(database)
        agent, accepted = Agent(rig, "s", speaker, {"memory_role": memory_role, "window_tokens": 100}), []

        def append(messages, **fields):
            agent.append(messages, **fields)
            accepted.extend(m if isinstance(m, str) else json.dumps(m) for m in messages)

        append([])
        for number, text in enumerate(data.draw(st.lists(damaged(speaker), min_size=2, max_size=6))):
            before, pin = data.draw(st.sampled_from(["", "call", "abandon", "reply", "pin"])), ""
            if before in ("call", "abandon"):
                append(speaker.calls("a") + speaker.user("Stop.") * (before == "abandon"))
            elif before == "reply":
                append(speaker.answer("$ ls"), task_state=TaskState.RUNNING)
            elif before == "pin":
                pin = f"pin {number}"
            _refused_only_for_its_own_fault(lambda: append([text], pin=pin), speaker, text)  # noqa: B023
            _serve_in_all_sizes(agent)
        append(speaker.answer("Done.") + speaker.task("a") + speaker.task("b"))
        agent.compact()

        assert [entry.json for entry in rig.log("s")] == accepted
        assert [c.error for c in rig.checkpoints("s") if c.error or not c.committed_at] == []
        assert context_of(sessions_on(database), "s") == agent.context()
        _serve_in_all_sizes(agent)


def _refused_only_for_its_own_fault(append, speaker, text):
    try:
        read(speaker.format, text)
    except InvalidInput:
        return
    try:
        append()
    except InvalidInput as refusal:
        assert any(cause in str(refusal) for cause in ("no such call", "cannot be pinned", "call id"))


def _serve_in_all_sizes(agent):
    for max_tokens in (0, 400, 200):
        try:
            context = agent.context(max_tokens=max_tokens)
        except WrongState:
            continue
        assert all(isinstance(json.loads(message.json.encode()), dict) for message in context.messages)
