import sqlite3
from contextlib import closing

import pytest

from tests.transfer.logs.writers import OpenCodeLog, read, requests, stories


@pytest.fixture
def log():
    log = OpenCodeLog()
    log.message("user", "hi", {"type": "text", "text": "only shown", "ignored": True})
    return log


@pytest.fixture(params=["export", "store"])
def recorded(request, tmp_path):
    return lambda log: read(getattr(log, request.param)(tmp_path / "log"))[0]


def tool(name, **state):
    return {"type": "tool", "tool": name, "callID": name, "state": {"input": {}} | state}


def test_tool_part_is_a_call_and_its_result(log, recorded):
    log.reply(tool("a", status="completed", output="A"), tool("b", status="error", error="no"))
    log.reply(error={"name": "APIError"})
    log.reply("done")
    recording = recorded(log)
    assert requests(recording) == [["hi"], ["hi", "a() b()", "=A", "=no"]]
    assert [(call.usage.input_tokens, call.usage.output_tokens) for _, call in recording.calls()] == [(45, 3)] * 2


def test_each_step_of_one_message_is_a_call(log, recorded):
    log.reply(tool("a", status="completed", output="A"), {"type": "step-start"}, "done")
    assert requests(recorded(log)) == [["hi"], ["hi", "a()", "=A"]]


def test_compaction_puts_the_summary_ahead_of_the_tail(log, recorded):
    log.reply("old")
    tail = log.message("user", "recent")
    log.reply("kept")
    log.reply("summary", summary=True, parentID=log.message("user", {"type": "compaction", "tail_start_id": tail}))
    log.message("user", "next")
    log.reply("new")
    recording = recorded(log)
    assert [request[1:] for request in requests(recording)][2:] == [["summary", "recent", "kept", "next"]]
    assert stories(recording)[0][:4] == ["hi", "old", "recent", "kept"]


def test_reading_leaves_the_users_folder_as_it_was(log, tmp_path):
    path = log.store(tmp_path / "open code?.db")
    before = path.read_bytes()
    assert len(read(path)) == 1
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_sessions_of_a_running_opencode_are_read(log, tmp_path):
    child = OpenCodeLog("ses_2", parent=log.id)
    child.message("user", "look")
    with closing(sqlite3.connect(tmp_path / "opencode.db")) as database:
        log.insert(database)
        child.insert(database)
        assert [(each.id, each.part_of) for each in read(tmp_path)] == [("ses_1", ""), ("ses_2", "ses_1")]
