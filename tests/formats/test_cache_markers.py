import copy

import pytest

from dreamd_server.formats.cache_markers import Marker, markers, with_marker, without_markers

SHORT = Marker("cache_control", {"type": "ephemeral"})
LONG = Marker("cache_control", {"type": "ephemeral", "ttl": "1h"})
BREAKPOINT = Marker("prompt_cache_breakpoint", {"mode": "explicit"})


def text(words, marker=None, type="text"):
    return {"type": type, "text": words} | dict([marker] if marker else [])


def test_markers_are_listed_in_the_order_of_their_prefixes_and_removed_from_a_copy():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [text("x", LONG)]}
    message = {"role": "user", "content": [result | dict([SHORT]), text("y")]} | dict([BREAKPOINT])
    before = copy.deepcopy(message)
    assert markers(message) == [LONG, SHORT, BREAKPOINT]
    assert without_markers(message) == {"role": "user", "content": [result | {"content": [text("x")]}, text("y")]}
    assert message == before


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": dict([SHORT])}]},
        {"type": "function_call_output", "call_id": "a", "output": {"type": "config"} | dict([SHORT])},
        {"role": "user", "content": [{"type": "json", "json": {"content": [dict([SHORT])]}}]},
        {"role": "user", "content": "cache_control"},
    ],
)
def test_a_key_of_that_name_in_the_users_data_is_no_marker(message):
    assert markers(message) == []
    assert without_markers(message) is message


def test_a_null_marker_does_not_count_but_is_removed():
    message = {"role": "user", "content": [text("x") | {"cache_control": None}]}
    assert markers(message) == []
    assert without_markers(message) == {"role": "user", "content": [text("x")]}


def test_a_marker_goes_on_the_last_block_that_can_take_one():
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    message = {"role": "assistant", "content": [text("a"), text("b"), text(" "), thinking]}
    assert with_marker(message, SHORT)["content"] == [text("a"), text("b", SHORT), text(" "), thinking]
    only_thinking = {"role": "assistant", "content": [thinking]}
    assert with_marker(only_thinking, SHORT) is only_thinking


def test_a_string_becomes_a_text_part_of_its_format():
    assert with_marker({"role": "user", "content": "a"}, SHORT)["content"] == [text("a", SHORT)]
    output = with_marker({"type": "function_call_output", "call_id": "c", "output": "a"}, BREAKPOINT, "input_text")
    assert output["output"] == [text("a", BREAKPOINT, "input_text")]
    assert markers(output) == [BREAKPOINT]
    reply = {"role": "assistant", "content": "a"}
    assert with_marker(reply, BREAKPOINT, "input_text") is reply
