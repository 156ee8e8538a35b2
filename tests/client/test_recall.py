from types import MappingProxyType

import pytest

import dreamd
from tests.client.chat import user


def test_definition_needs_no_sidecar_and_is_the_callers_to_edit():
    dreamd.recall_tool()["function"].clear()
    assert dreamd.recall_tool()["function"]["name"] == dreamd.recall_tool("anthropic")["name"] == "recall"
    with pytest.raises(dreamd.InvalidInput, match="format is 'claude'"):
        dreamd.recall_tool("claude")


def test_arguments_are_a_mapping_or_json_text_and_bad_ones_get_help(client):
    session = client.session("s")
    session.append(user("Hi"))
    for arguments in ({"sequence": 1}, MappingProxyType({"sequence": 1}), '{"sequence": 1}'):
        assert session.recall(arguments) == "#1\nrole: user\nHi"
    for arguments in ("{", "\ud83d", None, [], {"sequence": float("nan")}, {"sequence": b"1"}):
        assert 'Call recall with {"query"' in session.recall(arguments), arguments
