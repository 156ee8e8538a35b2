"""Whatever a segment holds, it gives a well-formed memory, with work that grows no faster than the input."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.memory.summarizers import prompt
from tests.chat import answer, system, user
from tests.memory.history import History, memory_of, section, tool

TAGS = ["memory", "user_said", "state_now", "notes", "identifiers"]
# Scraps of what the rules look for, so that random text gets past their first test.
SCRAPS = [
    *(f"</{tag}>" for tag in [*TAGS, "carried", "system-reminder", "feedback", "read_file", "code"]),
    *("< NOTES >", "<\0memory>", "<system-reminder>\n", "<feedback>", "<read_file><path>", "</path>", "<code>"),
    *("\ud83d", "\0", "\n#1 ", "\u2028", "\n", " ", "/", "a_b/c.py", "{", "語。", "```\n", "- [x] ", "1. ", ": "),
    *("*** Update File: ", "\u00a0", "Exit code 1", "Process running with session ID 7", "The user denied", "Success"),
    *("Observation:", "Contents of /a/CLAUDE.md:\n", "password=", "git commit", "pytest", " && ", "tools.a(", "7"),
]
KEYS = [
    *("path", "command", "cmd", "url", "plan", "todos", "content", "status", "id", "subject", "question", "error"),
    *("output", "exit_code", "session_id", "old_string", "new_string", "name", "task_progress", "user_response"),
]
TOOLS = [
    *("bash", "edit", "apply_patch", "read", "fetch", "send", "exec", "skill", "Task", "TodoWrite", "TaskUpdate"),
    *("ExitPlanMode", "ask_user", "write_stdin", "think", "attempt_completion"),
]

texts = st.lists(st.sampled_from(SCRAPS) | st.text(max_size=12), max_size=8).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
words = st.sampled_from(["pending", "completed", "running", "failed", "7", "/", ""])
values = st.recursive(
    scalars | texts | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(KEYS) | texts, inner, max_size=5),
    max_leaves=10,
)
arguments = st.dictionaries(st.sampled_from(KEYS), values, max_size=4)


@st.composite
def rounds(draw):
    if speaker := draw(st.sampled_from([user, answer, system, None, None, None])):
        return [speaker(draw(texts)) | draw(st.fixed_dictionaries({}, optional={"name": texts}))]
    call, result = tool(draw(st.sampled_from(TOOLS) | texts), draw(texts | (arguments | values).map(json.dumps)))
    call["tool_calls"][0]["function"]["arguments"] = draw((arguments | values).map(json.dumps) | texts)
    return [call, result] * draw(st.sampled_from([1, 1, 1, 6])) if draw(st.integers(0, 9)) else [call]


@settings(max_examples=250)
@given(st.lists(st.lists(rounds(), min_size=1, max_size=5), min_size=1, max_size=3), st.integers(200, 1_500))
def test_any_messages_give_a_valid_memory_within_its_limit_whose_sections_cannot_be_forged(segments, limit):
    history, for_a_model = History(), History()
    for segment in segments:
        messages = [user("Go."), *(message for round in segment for message in round)]
        memory = history.compact(messages, limit)
        prompt.segment_parts(for_a_model.source(messages), 2_000, history.tokenizer)[0].text.encode()
    assert history.built.tokens == history.tokenizer.count(memory) <= limit
    assert b"\0" not in "".join([memory, history.built.notes, *history.carried()]).encode()
    found = re.findall(rf"<\s*/?\s*(?:{'|'.join(TAGS)}|carried)\s*>", "".join([memory, *history.carried()]), re.I)
    present = [tag for tag in TAGS[1:] if f"<{tag}>" in found]
    assert found == ["<memory>", *(part for tag in present for part in (f"<{tag}>", f"</{tag}>")), "</memory>"]
    spoken = {entry.sequence for entry in history.log.entries(1, history.log.last_sequence) if '"user"' in entry.json}
    for line in section(memory, "user_said").splitlines():
        assert not line.startswith("#") or int(line[1:].split()[0]) in spoken or "relayed by" in line


# Work that grew with the square of these sizes would run into the test's time limit.
@pytest.mark.parametrize(
    "unit",
    [*(scrap for scrap in SCRAPS if scrap not in ("\0", "\ud83d", "password=")), "a", "[", "|", '"', "<a>", "<date>a "],
)
def test_a_very_long_run_of_one_thing_is_handled(unit):
    text = unit * (150_000 // len(unit)) + "</date>"
    calls = [*tool("bash", text, command=text), *tool("edit", text, path="a", new=text), *tool("send", text, to=text)]
    memory = memory_of(
        [user("Start here."), user(text), system(text), *calls, answer(text), user(f"Observation:{text}")]
    )
    assert "#1 Start here." in memory


def test_a_call_with_thousands_of_paths_is_handled():
    paths = [f"/srv/{number}/{number % 7}/app.py" for number in range(20_000)]
    assert "Changed in " in memory_of([user("Go."), *tool("edit_files", "Saved.", paths=paths)])


@pytest.mark.parametrize("path", ["/", "", "\u00a0", "caf\udce9.txt", "//", "a/"])
def test_an_odd_path_is_handled(path):
    calls = [*tool("list", "a", path=path), *tool("apply_patch", "Success.", input=f"*** Update File: {path}\n")]
    assert "#1 Go." in memory_of([user("Go."), *calls])
