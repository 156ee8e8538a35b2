import pytest

from dreamd_server.core import pointers, serving, tool_loads, view
from dreamd_server.core.log import Log
from dreamd_server.store.sqlite import database as sqlite
from dreamd_server.store.tree import Tree
from tests.model import machine, promises

EVENTS = {
    *("memory", "shortened", "filler", "are left out", "Clipped", "late_tool_result"),
    *("The earlier result", "tool load kept", "clipped paste"),
    *("scripted", "builtin", "scrap", "change during a draft", "growth checked", "wholeness checked"),
    *("trim", "changed prompt", "return", "return with more", "repeated append", "found set aside"),
}


def leaving_one_message_less(tree, standing, at, leave=Tree.leave):
    standing.log.last_sequence -= standing.log.last_sequence > 1
    leave(tree, standing, at)


def in_memory(examples, **options):
    return machine.run(lambda: sqlite.open_in_memory(256), examples, survives_closing=False, **options)


def test_promises_hold_in_the_memory_store():
    assert EVENTS - set(+in_memory(examples=45)) == set()  # so that it cannot pass by doing nothing


def test_promises_hold_in_sqlite(tmp_path):
    assert machine.run(lambda: sqlite.open_file(tmp_path / "dreamd.db"), examples=8)["memory"]


@pytest.mark.parametrize(
    ("owner", "name", "bug", "promise"),
    [
        (serving, "fillers", lambda calls, dialect, count: [], "promise 3"),
        (Log, "kept_start", lambda log, keep_tasks: log.end.task or 1, "promise 4"),
        (view.View, "left_out", range(0), "promise 7"),
        (pointers, "originals", lambda *_: {}, "points at nothing"),
        (tool_loads, "MOST_ROUNDS", 0, "the round that loaded"),
        (Tree, "leave", leaving_one_message_less, "promise 1: what was set aside is lost"),
    ],
    ids=[
        "abandoned calls get no filler",
        "the last finished task is not kept",
        "nothing says what is left out",
        "no original is found",
        "tool loads are not kept",
        "a branch loses its last message",
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, bug, promise):
    monkeypatch.setattr(owner, name, bug)
    monkeypatch.setattr(promises, "check_growth", lambda *_: None)  # or it may see the bug before the named check
    with pytest.raises(AssertionError, match=promise):
        in_memory(examples=200, shrinks=False)
