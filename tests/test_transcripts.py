import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server import transcripts
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, Role

CHAT = [{"role": "user", "content": "Grüß dich,\u2028 [friend]: {}"}, {"role": "assistant", "content": "Hello"}]
LINES = "\n".join(json.dumps(message, ensure_ascii=False) for message in CHAT)
TOOL_USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "ls", "input": {}}]}


def parse(text):
    return transcripts.parse(text if isinstance(text, bytes) else text.encode(), "chat.json")


@pytest.mark.parametrize("layout", [LINES, json.dumps(CHAT, indent=2), json.dumps({"model": "m", "messages": CHAT})])
@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda t: "\ufeff" + t,
        lambda t: t.replace("\n", "\r\n"),
        lambda t: "\n" + t.replace("\n", "\n \n") + "\n\n",
    ],
)
def test_every_layout_gives_the_same_messages_however_it_was_saved(layout, saved):
    transcript = parse(saved(layout))
    assert [each.message for each in transcript.messages] == CHAT
    assert [each.role for each in transcript.messages] == [Role.USER, Role.ASSISTANT]


@pytest.mark.parametrize(
    ("message", "format"),
    [
        (CHAT[1], Format.OPENAI_CHAT),
        (TOOL_USE, Format.ANTHROPIC),
        ({"type": "function_call", "call_id": "a", "name": "ls", "arguments": "{}"}, Format.OPENAI_RESPONSES),
    ],
)
def test_format_is_told_from_the_messages(message, format):
    assert parse(json.dumps([CHAT[0], message])).format is format


@pytest.mark.parametrize("system", ["Be brief.", [{"type": "text", "text": "Be brief."}]])
def test_top_level_system_comes_first_and_means_anthropic(system):
    transcript = parse(json.dumps({"messages": CHAT, "system": system}))
    assert transcript.format is Format.ANTHROPIC
    assert [each.message for each in transcript.messages] == [{"role": "system", "content": system}, *CHAT]


def test_each_message_knows_its_line():
    assert [each.line for each in parse(json.dumps({"id": 1, "messages": CHAT}, indent=1)).messages] == [4, 8]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "line 1: holds no messages"),
        ('{"messages": []}', "line 1: holds no messages"),
        ('{\n"messages": 3}', "line 2: `messages` is not a list"),
        (LINES + '\n\n{"role": "user", "content": "cut of', "line 4: is not valid JSON"),
        (LINES + '\n{"role": "robot", "content": ""}', "line 3: message 3 has the unknown role 'robot'"),
        ('[\n{"role": "user", "content": "a"},\n7]', "line 3: message 2 is not a JSON object"),
        ('{"role": "user", "content": "a", "n": NaN}', "line 1: message 1 is not valid JSON"),
        (json.dumps(TOOL_USE) + '\n{"role": "tool"}', "line 2: message 2 has the OPENAI_CHAT format's role `tool`"),
        (2 * (json.dumps({"messages": CHAT}) + "\n"), "line 2: more follows the end of the conversation"),
        (LINES.encode() + b"\n\xff", "line 3: is not UTF-8"),
        (LINES.encode("utf-16"), "line 1: is not UTF-8"),
        ('[{"a": 1},\n]', "line 2: is not valid JSON at column 1: remove the comma before `]`"),
        ("```json\n[]\n```", "line 1: is not valid JSON at column 1: remove the comment or Markdown"),
        ('[{"a": 1}', "line 1: is not valid JSON at column 10: the file ends too soon"),
        ("[" * 100_000, "line 1: is nested too deep"),
        ("[" + "9" * 5000 + "]", "line 1: holds a number with too many digits"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_error_names_the_file_the_line_and_the_cause(text, error):
    with pytest.raises(InvalidInput, match=re.escape(f"chat.json, {error}")):
        parse(text)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"gone\.json: cannot be read: No such file"):
        transcripts.load(tmp_path / "gone.json")


KEYS = st.sampled_from(["role", "content", "type", "messages", "system", "tool_calls", "id", "call_id", "text", "name"])
WORDS = st.sampled_from(["user", "assistant", "tool", "text", "tool_use", "tool_result", "function_call", "thinking"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
MESSAGES = st.lists(st.fixed_dictionaries({}, optional={"role": WORDS, "type": WORDS, "content": VALUES}), max_size=3)
FILES = st.one_of(
    st.binary(max_size=40),
    (VALUES | MESSAGES).map(lambda value: json.dumps(value, indent=1).encode()),
    st.builds(lambda system, messages: json.dumps({"system": system, "messages": messages}).encode(), VALUES, MESSAGES),
    st.lists(VALUES, max_size=3).map(lambda values: "\n".join(map(json.dumps, values)).encode()),
)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(FILES, st.integers(0, 200), st.integers(0, 2), st.binary(max_size=1))
def test_any_file_gives_messages_or_an_error_with_a_line_that_exists(data, at, dropped, inserted):
    for file in (data, data[:at] + inserted + data[at + dropped :]):
        try:
            lines = [each.line for each in parse(file).messages]
        except InvalidInput as error:
            lines = [int(re.match(r"chat\.json, line (\d+): \S", str(error))[1])]
        assert lines
        assert all(1 <= line <= file.count(b"\n") + 1 for line in lines)
