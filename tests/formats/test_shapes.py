"""Each provider's shapes, as they are read and as they are served."""

import json

import pytest

from dreamd_server.core.incoming import incoming
from dreamd_server.core.layout.serving import Kind
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Format, detect, read
from dreamd_server.tokens import EXACT, by_name
from tests.chat import answer, bulk, calls, result, system, user
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES, SPEAKERS
from tests.formats import sdk_types

LONG = bulk(3_000)
SCREEN = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}
TOOL = {"type": "function", "name": "lookup", "description": LONG, "parameters": {}, "strict": False}
RESPONSES_ROUNDS = [
    ({"type": "function_call", "name": "f", "arguments": "{"}, {"output": [{"type": "input_text", "text": LONG}]}),
    ({"type": "custom_tool_call", "name": "f", "input": "ls"}, {"output": LONG}),
    ({"type": "computer_call", "id": "i", "pending_safety_checks": [], "status": "completed"}, {"output": SCREEN}),
    (
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"output": [{"stdout": LONG, "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]},
    ),
    (
        {"type": "apply_patch_call", "status": "completed", "operation": {"type": "delete_file", "path": "a"}},
        {"status": "completed", "output": LONG},
    ),
    (
        {"type": "tool_search_call", "arguments": {}, "execution": "client"},
        {"type": "tool_search_output", "execution": "client", "tools": [TOOL]},
    ),
    ({"type": "video_metadata_call", "id": "i", "execution": "client"}, {"output": LONG}),
]


def tokens(message, format=Format.OPENAI_CHAT):
    return incoming(format, json.dumps(message), by_name(EXACT).count).facts.tokens


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (Format.OPENAI_CHAT, {"role": "tool", "content": "no id"}),
        (Format.OPENAI_RESPONSES, {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": ""}]}),
        (Format.ANTHROPIC, user([{"type": "tool_result", "content": "no id"}])),
        (Format.ANTHROPIC, user("Hello.") | {"name": "not in the type"}),
    ],
)
def test_the_check_against_the_sdks_can_fail(format, message):
    with pytest.raises((ValueError, AssertionError)):
        sdk_types.check(format, message)


@pytest.mark.parametrize(("call", "output"), RESPONSES_ROUNDS, ids=[call["type"] for call, _ in RESPONSES_ROUNDS])
def test_each_kind_of_responses_call_gets_fillers_and_shortenings_of_its_own_type(start, call, output):
    agent, call = start(RESPONSES, max_context_tokens=1_000), call | {"call_id": "a"}
    output = {"type": f"{call['type']}_output", "call_id": "a"} | output
    agent.append([user("Go."), call, user("Again."), call, output, call, output])
    served = zip(agent.context().messages, agent.messages(), strict=True)
    made = [(message.kind, item) for message, item in served if message.kind is not Kind.VERBATIM]

    assert [kind for kind, _ in made] == [Kind.FILLER, Kind.SHORTENED, Kind.SHORTENED]
    for _, item in made:
        sdk_types.check(Format.OPENAI_RESPONSES, item)
        assert (item["type"], item["call_id"]) == (output["type"], "a")


def test_a_local_shell_output_names_its_call_by_id(start):
    agent, action = start(RESPONSES), {"type": "exec", "command": ["ls"], "env": {}}
    call = {"type": "local_shell_call", "id": "i", "call_id": "a", "status": "completed", "action": action}
    agent.append([user("Go."), call, {"type": "local_shell_call_output", "id": "a", "output": "ok"}, user("Thanks.")])
    assert agent.sequences() == [1, 2, 3, 4]
    assert agent.sequences(Kind.FILLER) == []


def test_custom_calls_invalid_arguments_and_refusals_pass_through_chat(start):
    custom = {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
    }
    refusal = {"role": "assistant", "content": None, "refusal": "I cannot."}
    log = [user("Go."), custom, result("a"), calls("b", arguments='{"cut'), result("b"), refusal]
    agent = start(dream_tokens=0)
    agent.play(log)
    assert agent.messages() == log
    agent.play(CHAT.task("next"))
    assert agent.cuts() == [6]  # the refusal finished its task


def test_the_old_function_call_is_answered_by_name(start):
    call = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}}
    agent = start(max_context_tokens=1_000)
    agent.append([user("Go."), call, user("Again."), call, {"role": "function", "name": "f", "content": LONG}])
    for made in (agent.messages()[2], agent.messages()[5]):
        sdk_types.check(Format.OPENAI_CHAT, made)
        assert (made["role"], made["name"]) == ("function", "f")


@pytest.mark.parametrize(
    ("speaker", "text"),
    [
        (CHAT, '{ "role":"assistant", "content":"\\u0041", "reasoning_content":"Hm.", "x":[1.10, 1e2]}'),
        (CHAT, json.dumps(answer("A.") | {"extra_content": {"google": {"thought_signature": "c2ln"}}}, indent=2)),
        (CHAT, json.dumps(answer("Half a pair \ud83d and \0."))),
        (RESPONSES, '{"type": "item_of_the_future", "payload": {"n": 123456789012345678901234567890}}'),
        (ANTHROPIC, json.dumps(answer([{"type": "block_of_the_future", "cache_control": {"type": "ephemeral"}}]))),
    ],
)
def test_what_dreamd_does_not_know_comes_back_byte_for_byte(start, speaker, text):
    agent = start(speaker)
    agent.append([user("Go."), text, user("Go on.")])
    assert agent.context().messages[1].json == text


def test_a_shortened_message_keeps_its_other_keys(start):
    agent = start(ANTHROPIC, max_context_tokens=1_000)
    block = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "cache_control": {"type": "ephemeral"}}
    agent.append([user("Go."), *ANTHROPIC.calls("a"), user([block | {"content": LONG}])])
    assert agent.request()[-1]["content"][0].items() > block.items()


def test_chat_messages_that_openai_would_refuse_are_mended(start):
    agent = start()
    blank = {"role": "assistant", "content": None}
    agent.append([user("A."), answer("B.") | {"tool_calls": []}, user("C."), blank, calls("a"), result("a", None)])
    assert agent.request() == [user("A."), answer("B."), user("C."), calls("a"), result("a", "")]


def test_anthropic_gets_results_first_and_no_blank_text(start):
    agent, blank, text = start(ANTHROPIC), {"type": "text", "text": " "}, {"type": "text", "text": "Also this."}
    ok, failed = ({"type": "tool_result", "tool_use_id": id} for id in "ab")
    agent.append([user("Go."), answer([blank]), *ANTHROPIC.calls("a", "b")])
    agent.append([user([text, blank, ok | {"content": [blank, text]}, failed | {"is_error": True, "content": ""}])])
    mended = [ok | {"content": [text]}, failed | {"is_error": True, "content": "Error"}, text]
    assert agent.request() == [user("Go."), *ANTHROPIC.calls("a", "b"), user(mended)]


def test_anthropic_gets_a_first_and_a_last_word_from_the_user(start):
    agent = start(ANTHROPIC)
    agent.append([system(""), answer("Welcome."), user("")])
    assert [message["role"] for message in agent.request()] == ["user", "assistant", "user"]
    assert agent.sequences(Kind.FILLER) == [0, 0]


def test_anthropic_gets_a_system_message_only_between_the_user_and_the_model(start):
    agent = start(ANTHROPIC)
    agent.play([user("A."), system("Kept."), answer("B."), system("Early."), user("C."), system("Cut in."), user("D.")])
    assert [message for message in agent.request() if message["role"] == "system"] == [system("Kept.")]
    assert agent.sequences() == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(("own", "other"), [(a, b) for a in SPEAKERS for b in SPEAKERS if a is not b])
def test_a_message_of_another_format_is_refused_by_that_formats_name(start, own, other):
    for message in other.round("ok"):
        assert detect([user("Hello."), message]) is other.format
        with pytest.raises(InvalidInput, match=f"message 1 has the {other.format.name} format"):
            start(own).append([message])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not a JSON object"),
        ('{"role": "user", "content": "a", "n": NaN}', "not valid JSON"),
        ('{"role": "user", "content": "a", "n": 1e999}', "out of range"),
        ('{"role": "user", "content": "\ud83d"}', "not valid Unicode"),
        ('{"role": "wizard", "content": "a"}', "unknown role"),
        ('{"role": "user"}', "`content`"),
        ('{"a":' * 300 + "1" + "}" * 300, "nested deeper"),
        ("[" * 100_000, "nested deeper"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_malformed_message_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        incoming(Format.OPENAI_CHAT, text, len)


@pytest.mark.parametrize(
    ("message", "least", "most"),
    [
        (calls("a", arguments=json.dumps({"text": bulk(7_000)})), 7_000, 7_020),
        (user("東京の天気を教えてください。" * 100), 500, 1_400),
        (user("<|endoftext|>"), 6, 15),
        (user(" " * 1_000_000), 1_000, 20_000),
    ],
    ids=["arguments", "japanese", "special token", "spaces"],
)
def test_unusual_text_has_a_sensible_count(message, least, most):
    assert least <= tokens(message) <= most


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_text", "text": 'data: {"event": "tick"}\n\n' * 1_000},
        {"type": "wrapped", "block": {"type": "json", "json": [{"id": n, "status": True} for n in range(1_000)]}},
        {"type": "table", "rows": [{"price": n * 1.5, "quantity": n} for n in range(1_000)]},
    ],
    ids=["server-sent events", "a JSON block", "keys and numbers"],
)
def test_an_output_that_is_not_media_is_counted_in_full(part):
    output = {"type": "function_call_output", "call_id": "a", "output": [part]}
    assert tokens(output, Format.OPENAI_RESPONSES) > 6_000


def test_a_key_is_counted_once_for_its_whole_list():
    assert tokens(user([{"type": "table", "long " * 500: [0] * 500}])) < 2_000


def test_encrypted_search_results_count_by_their_length():
    found = [{"type": "web_search_result", "url": "https://example.com", "encrypted_content": "QUJD" * 2_000}] * 10
    block = {"type": "web_search_tool_result", "tool_use_id": "s", "content": found}
    assert 16_000 < tokens(answer([block]), Format.ANTHROPIC) < 16_200


def test_fillers_and_stubs_keep_a_toolsets_name_and_a_tab_result_stays_whole(start):
    def call(id, name):
        return answer([{"type": "tool_use", "id": id, "name": name, "toolset_name": "browser", "input": {}}])

    def results(id, content):
        return user([{"type": "tool_result", "tool_use_id": id, "toolset_name": "browser", "content": content}])

    state = {"type": "browser_state", "tabs": [{"tab_id": "1", "title": bulk(60), "url": "u", "active": True}]}
    agent = start(ANTHROPIC, max_context_tokens=1_000)
    agent.play([user("Go."), call("a", "list_tabs"), results("a", [state]), call("b", "new_tab"), user("Stop.")])
    page = results("c", [{"type": "text", "text": LONG}, state])
    agent.append([call("c", "get_page_text"), page, call("d", "wait"), results("d", "ok")])
    blocks = [block for message in agent.request() for block in message["content"] if "tool_use_id" in block]
    assert [block["toolset_name"] for block in blocks] == ["browser"] * 4
    assert blocks[0]["content"] == [state] and blocks[1]["is_error"] and "left out" in blocks[2]["content"]


@pytest.mark.parametrize("content", ["", " \n", [{"type": "text", "text": ""}]])
def test_a_chat_reply_of_no_text_is_left_out_unless_it_makes_a_call(start, content):
    agent, call = start(), calls("a") | {"content": content}
    agent.append([user("A."), answer(content) | {"reasoning_content": "Hm."}, user("B."), call, result("a")])
    assert agent.messages() == [user("A."), user("B."), call, result("a")]


def test_mistrals_signed_thinking_is_chat_and_is_thinking():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "c2ln"}
    message = answer([thought, {"type": "text", "text": "Yes."}])
    reading = read(detect([message]), json.dumps(message))
    assert detect([message]) is Format.OPENAI_CHAT
    assert (reading.text, reading.attached, reading.thinking) == ("Yes.", "", "Hm.")
