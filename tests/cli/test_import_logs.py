import pytest

from tests.transfer.logs.writers import ClaudeLog, CodexLog, OpenCodeLog, PiLog, write


@pytest.fixture
def log():
    log = ClaudeLog()
    log.user("The locker is 4711.")
    log.reply("Noted.")
    log.compact("A summary.")
    return log


def texts(client, session_id):
    return [" ".join(block["text"] for block in entry.message["content"]) for entry in client.session(session_id).log()]


def test_folder_of_all_four_tools_is_imported_once(log, run, client, tmp_path):
    codex, pi, opencode = CodexLog(), PiLog(), OpenCodeLog()
    codex.task("hi", "hello")
    pi.say("user", "hi")
    opencode.message("user", "hi")
    for name, each in (("a/c.jsonl", log), ("a/b/x.jsonl", codex), ("p.jsonl", pi)):
        write(tmp_path / name, each.rows)
    opencode.store(tmp_path / "opencode.db")
    assert "Imported 4 sessions; 0 already there" in run("import", tmp_path).stdout
    assert "Imported 0 sessions; 4 already there, 0 failed" in run("import", tmp_path).stdout
    sources = {id: client.session(id).info().labels["source"] for id in ("c1", "x1", "p1", "ses_1")}
    assert sources == {"c1": "claude-code", "x1": "codex", "p1": "pi", "ses_1": "opencode"}
    assert texts(client, "c1") == ["The locker is 4711.", "Noted.", "A summary."]


def test_log_that_has_grown_is_extended(log, run, client, tmp_path):
    run("import", write(tmp_path / "c.jsonl", log.rows))
    log.user("Go on.")
    log.reply("Done.")
    path = write(tmp_path / "c.jsonl", log.rows)
    assert "1 extended" in run("import", path, "--dry-run").stdout
    assert len(texts(client, "c1")) == 3
    assert "1 extended" in run("import", path).stdout
    assert texts(client, "c1")[2:] == ["A summary. Go on.", "Done."]
    assert not client.session("c1").info().calls


def test_older_copy_of_a_log_is_already_there(log, run, client, tmp_path):
    older = write(tmp_path / "older.jsonl", log.rows)
    log.user("Go on.")
    log.reply("Done.")
    run("import", write(tmp_path / "c.jsonl", log.rows))
    run("import", older)
    assert texts(client, "c1")[-1] == "Done."


def test_session_that_went_another_way_is_not_overwritten(log, run, client, tmp_path):
    run("import", write(tmp_path / "c.jsonl", log.rows))
    client.session("c1").append({"role": "assistant", "content": [{"type": "text", "text": "Mine."}]})
    log.reply("Theirs.")
    assert "differs at message 4" in run("import", write(tmp_path / "c.jsonl", log.rows), exit_code=1).stderr
    assert texts(client, "c1")[-1] == "Mine."


def test_branch_that_was_left_is_a_session_beside_its_conversation(log, run, client, tmp_path):
    fork = log.reply("Ready.")
    log.user("Left.")
    log.user("Right.", parentUuid=fork)
    run("import", write(tmp_path / "c.jsonl", log.rows))
    assert texts(client, "c1.branch-6") == ["Left."]
    assert client.session("c1.branch-6").info().labels["part_of"] == "c1"
