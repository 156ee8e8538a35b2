import pytest

from tests.transfer.logs.writers import NOON, ClaudeLog, read, requests, stories, write


@pytest.fixture
def log():
    log = ClaudeLog()
    log.user("hi")
    return log


@pytest.fixture
def recorded(tmp_path):
    return lambda log: read(write(tmp_path / "log.jsonl", log.rows))[0]


def test_reply_over_several_lines_is_one_call_with_its_last_usage(log, recorded):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 7}
    log.reply("one", "m", usage=usage | {"output_tokens": 1})
    log.reply("two", "m", usage=usage | {"output_tokens": 40})
    ((_, call),) = recorded(log).calls()
    assert stories(recorded(log)) == [["hi", "one two"]]
    assert (call.usage.input_tokens, call.usage.cache_read_tokens, call.usage.output_tokens) == (100, 90, 40)
    assert (call.model, call.at, call.usage.is_long_lived) == ("claude-sonnet-4-5", NOON + 1, True)


def test_results_of_parallel_calls_join_although_each_hangs_from_its_own_call(log, recorded):
    first, second = log.call("a", "m"), log.call("b", "m")
    log.result("b", "B", parentUuid=second)
    log.user("skill", isMeta=True)
    log.result("a", "A", parentUuid=first)
    log.reply("done")
    assert stories(recorded(log)) == [["hi", "a() b()", "=B =A skill", "done"]]


def test_reply_goes_on_after_its_first_result(log, recorded):
    log.call("a", "m")
    log.result("a", "A")
    log.call("b", "m")
    log.result("b", "B")
    log.reply("done")
    assert requests(recorded(log)) == [["hi"], ["hi", "a() b()", "=A =B"]]


def test_only_what_the_model_got_is_a_message(log, recorded):
    log.rows.insert(0, {"type": "file-history-snapshot", "isSnapshotUpdate": False})
    log.line("attachment", attachment={"type": "date"}, rendered=[{"content": "today"}])
    log.line("attachment", attachment={"type": "command_permissions"})
    log.line("attachment", attachment={"type": "queued_command", "prompt": "also this"})
    log.line("progress", data={"message": {"role": "user", "content": "no"}})
    log.rows.append({"type": "api-request-blob", "message": {"role": "user", "content": "no"}})
    log.reply("API Error: 529", model="<synthetic>", isApiErrorMessage=True)
    log.reply("ok")
    log.user("bye")
    log.reply("No response requested.", model="<synthetic>")
    assert requests(recorded(log)) == [["hi today also this"]]
    assert stories(recorded(log)) == [["hi today also this", "ok", "bye", "No response requested."]]


def test_edited_prompt_is_a_branch_with_its_own_calls(log, recorded):
    fork = log.reply("hello")
    log.user("left")
    log.reply("L")
    log.user("right", parentUuid=fork)
    log.reply("R")
    assert requests(recorded(log)) == [["hi"], ["hi", "hello", "left"], ["hi", "hello", "right"]]
    assert stories(recorded(log)) == [["hi", "hello", "right", "R"], ["left", "L"]]


def test_compaction_restarts_the_request_and_loses_nothing(log, recorded):
    log.reply("old")
    head, tail = log.user("recent"), log.reply("kept")
    log.compact("summary", preservedSegment={"headUuid": head, "tailUuid": tail, "anchorUuid": "c1--5"})
    log.user("next")
    log.reply("new")
    assert requests(recorded(log))[-1] == ["summary", "recent", "kept", "next"]
    assert stories(recorded(log)) == [["hi", "old", "recent", "kept", "summary", "next", "new"]]


def test_lines_written_again_count_once(log, recorded):
    log.reply("hello")
    log.rows += log.rows
    log.user("more", sessionId="c2")
    assert (recorded(log).id, stories(recorded(log))) == ("c2", [["hi", "hello", "more"]])


def test_file_that_the_tool_named_gives_the_id(log, tmp_path):
    id = "0a1b2c3d-0000-4000-8000-00000000abcd"
    assert read(write(tmp_path / f"{id}.jsonl", log.rows))[0].id == id


def test_line_whose_parent_was_lost_follows_the_line_before(log, recorded):
    log.reply("hello", parentUuid="gone")
    assert requests(recorded(log)) == [["hi"]]


def test_side_chain_is_a_conversation_of_its_own(log, tmp_path):
    call = log.call("Task")
    log.user("look", parentUuid=None, isSidechain=True, agentId="a7")
    log.reply("seen", isSidechain=True, agentId="a7")
    log.result("Task", "seen", parentUuid=call)
    main, side = read(write(tmp_path / "log.jsonl", log.rows))
    assert (main.id, stories(main)) == ("c1", [["hi", "Task()", "=seen"]])
    assert (side.id, side.part_of, stories(side)) == ("c1.agent-a7", "c1", [["look", "seen"]])


def test_result_without_its_call_is_kept_as_text(log, recorded):
    log.result("gone", "42")
    assert stories(recorded(log)) == [["hi <tool_result>\n42\n</tool_result>"]]
