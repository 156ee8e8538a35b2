"""Keys that are carried from step to step equal those of a list that is seen for the first time."""

from copy import deepcopy
from importlib.util import find_spec

import pytest

from tests.needs import require

require(find_spec("langchain"), "needs langchain")

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage  # noqa: E402

from dreamd.adapters.langchain import _keys  # noqa: E402
from dreamd.adapters.langchain._keys import Keyed  # noqa: E402


class Array:
    def __eq__(self, other):
        raise ValueError("the truth value of an array is ambiguous")

    __hash__ = None


def messages():
    calls = [{"name": "read", "args": {}, "id": "a"}]
    reply = AIMessage("", tool_calls=calls, additional_kwargs={"reasoning_content": "Hm."})
    return [HumanMessage("Read it."), reply, ToolMessage("Text.", tool_call_id="a", artifact=Array())]


EDITS = {
    "content": lambda listed: setattr(listed[0], "content", "Other."),
    "calls": lambda listed: setattr(listed[1], "tool_calls", []),
    "reasoning": lambda listed: listed[1].additional_kwargs.clear(),
    "replaced": lambda listed: listed.__setitem__(0, HumanMessage("Other.")),
    "removed": lambda listed: listed.pop(),
    "made dreamd's": lambda listed: setattr(listed[0], "id", "dreamd-memory"),
}


@pytest.mark.parametrize("added", [[], [AIMessage("Done.")]])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_same_list_changes_its_keys(edit, added):
    before = Keyed().followed_by(listed := messages())
    EDITS[edit](listed)
    keys = before.followed_by(listed + added).keys
    assert keys == Keyed().followed_by(listed + added).keys
    assert keys[:3] != before.keys


@pytest.mark.parametrize("carry", [list, deepcopy])
def test_only_new_messages_are_hashed(carry, monkeypatch):
    before, hashed = Keyed().followed_by(listed := messages()), []
    listed[2].artifact = Array()
    monkeypatch.setattr(_keys, "digest", lambda fields, text: hashed.append(text) or "new")
    after = before.followed_by(again := [*carry(listed), AIMessage("Done.")])
    assert (hashed, after.keys) == (["Done."], [*before.keys, "new"])
    assert list(map(id, after.history)) == list(map(id, again))
