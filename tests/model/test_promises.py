import pytest

from dreamd_server.core import learning, pointers, view
from dreamd_server.core.layout import markers, media, serving, tool_loads
from dreamd_server.core.layout.message_list import MessageList
from dreamd_server.core.log import Log
from dreamd_server.formats import cache_markers
from dreamd_server.sessions.history import past
from dreamd_server.store.sqlite import database as sqlite
from dreamd_server.store.tree import Tree
from tests.model import machine, promises, stories

EVENTS = {
    *("memory", "shortened", "filler", "are left out", "Clipped", "late_tool_result"),
    *("The earlier result", "tool load kept", "clipped paste"),
    *("scripted", "builtin", "scrap", "change during a draft", "growth checked", "wholeness checked"),
    *("return", "repeated append", "found set aside", "call set aside"),
}
STORY_EVENTS = {
    "markers": {"marker moved", "marker shortened"},
    "many images": {"image gave way to count", "a third gave way", "images kept past the count"},
    "large images": {"image gave way to bytes"},
    "window": {"bounded by the window", "refusal"},
    "jobs": {"result of a running call stands", "result of a running call quoted"},
    "state in OPENAI_RESPONSES": {"state in place", "state leads", "filler: settings change"},
    "state in ANTHROPIC": {"state in place", "state leads", "system messages in a row"},
    "tabs": {"browser_state", "filler: toolset_name"},
    "summaries": {"summary in place", "summary first"},
    "pin and summary": {"summary first"},
    "approvals": {"approval stands", "approval gone", "item_reference"},
    "tools": {"tool load kept", "The earlier result"},
    "syncs": {"changed prompt", "trim", "return with more"},
    "gateway": {"blank reply", "stale thinking"},
}


def leaving_one_message_less(tree, standing, at, leave=Tree.leave):
    standing.log.last_sequence -= standing.log.last_sequence > 1
    leave(tree, standing, at)


def unchanged(first, *_):
    return first


def in_memory(examples, **options):
    return machine.run(lambda: sqlite.open_in_memory(256), examples, survives_closing=False, **options)


def test_promises_hold_in_the_memory_store():
    assert EVENTS - set(+in_memory(examples=45)) == set()  # so that it cannot pass by doing nothing


@pytest.mark.parametrize("name", stories.ALL)
def test_promises_hold_during_and_after_a_story(name):
    (events,) = (events for start, events in STORY_EVENTS.items() if name.startswith(start))
    assert events - set(+in_memory(examples=3, story=stories.ALL[name])) == set()


def test_promises_hold_in_sqlite(tmp_path):
    assert machine.run(lambda: sqlite.open_file(tmp_path / "dreamd.db"), examples=8)["memory"]


BUGS = {  # what is replaced and by what; the story that brings it out, if one is needed; and the objection
    "abandoned calls get no filler": (serving, "fillers", lambda *_: [], "tabs in ANTHROPIC", "promise 3"),
    "the last finished task is not kept": (
        *(Log, "kept_start", lambda log, keep_tasks: log.end.task or 1),
        *("gateway in OPENAI_CHAT", "promise 4"),
    ),
    "nothing says what is left out": (view.View, "left_out", range(0), "window in OPENAI_CHAT", "promise 7"),
    "no original is found": (pointers, "originals", lambda *_: {}, "tools in ANTHROPIC", "points at nothing"),
    "tool loads are not kept": (tool_loads, "MOST_ROUNDS", 0, "tools in OPENAI_RESPONSES", "the round that loaded"),
    "a branch loses its last message": (Tree, "leave", leaving_one_message_less, None, "what was set aside is lost"),
    "a marker too many stays": (markers, "MOST", 5, "markers in ANTHROPIC", "5 cache markers"),
    "lifetimes stay out of order": (cache_markers, "in_accepted_order", list, "markers in OPENAI_CHAT", "outlives"),
    "images are not counted": (media, "within_limits", unchanged, "many images in OPENAI_CHAT", "too many images"),
    "bytes are not counted": (media, "within_limits", unchanged, "large images in OPENAI_RESPONSES", "too many bytes"),
    "images give way one by one": (media, "_most_of", unchanged, "many images in ANTHROPIC", "so few images"),
    "usage teaches nothing": (learning, "from_usage", unchanged, "window in OPENAI_CHAT", "passes the model's window"),
    "a refusal teaches nothing": (
        *(learning, "from_refusal", unchanged),
        *("window in ANTHROPIC", "no shorter context|passes the model's window"),
    ),
    "state is lost with its place": (Log, "states_before", lambda *_: [], "state in ANTHROPIC", "other settings"),
    "a summary stands behind the memory": (
        MessageList,
        "add_first",
        MessageList.add,
        "summaries in ANTHROPIC",
        "summary",
    ),
    "an approval outlasts its request": (
        *(view.View, "has_round", lambda *_: True),
        *("approvals in OPENAI_RESPONSES", "lacks its request"),
    ),
    "a past call forgets its view": (past, "matched", lambda *_: view.View(), "gateway in OPENAI_CHAT", "otherwise"),
}


@pytest.mark.parametrize(("owner", "name", "bug", "story", "objection"), BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, bug, story, objection):
    monkeypatch.setattr(owner, name, bug)
    monkeypatch.setattr(promises, "check_growth", lambda *_: None)  # or it may see the bug before the named check
    with pytest.raises(AssertionError, match=objection):
        in_memory(examples=200, shrinks=False, story=story and stories.ALL[story])
