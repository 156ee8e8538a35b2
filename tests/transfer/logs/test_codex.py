import pytest
import zstandard

from tests.transfer.logs.writers import CodexLog, read, requests, stories, write


@pytest.fixture
def log():
    return CodexLog()


@pytest.fixture
def recorded(tmp_path):
    return lambda log: read(write(tmp_path / "rollout.jsonl", log.rows))[0]


def used(recording):
    return [call.usage and call.usage.input_tokens for _, call in recording.calls()]


def test_each_reply_gets_its_usage_once(log, recorded):
    log.say("user", "hi")
    log.line("event_msg", type="token_count", info=None)
    log.call("a")
    log.call("b")
    log.count(100, cached=60)
    log.result("a", "A")
    log.result("b", "B")
    log.rows.append(log.rows[-3])
    log.say("assistant", "done")
    log.count(200)
    assert requests(recorded(log)) == [["hi"], ["hi", "a()", "b()", "=A", "=B"]]
    assert used(recorded(log)) == [100, 200]
    _, call = next(recorded(log).calls())
    assert (call.model, call.usage.cache_read_tokens) == ("gpt-5", 60)


def test_usage_that_is_both_recorded_and_announced_counts_once(log, recorded):
    log.say("user", "hi")
    for tokens in (100, 200):
        log.call("a")
        log.line("token_usage_record", usage={"input_tokens": tokens, "output_tokens": 5})
        log.result("a", "A")
        log.count(tokens)
    assert used(recorded(log)) == [100, 200]


def test_usage_may_come_ahead_of_its_reply(log, recorded):
    log.say("user", "hi")
    for tokens in (100, 200):
        log.count(tokens)
        log.line("response_item", type="reasoning", summary=[])
        log.call("a")
        log.result("a", "A")
    assert used(recorded(log)) == [100, 200]


def test_interrupted_reply_has_no_usage(log, recorded):
    log.say("user", "hi")
    log.say("assistant", "he")
    log.line("event_msg", type="turn_aborted")
    log.task("again", "hello", 300)
    assert used(recorded(log)) == [None, 300]


def test_compaction_replaces_the_request_and_loses_nothing(log, recorded):
    log.task("hi", "hello")
    kept = log.rows[2]["payload"]
    log.line("compacted", message="", replacement_history=[kept, {"role": "user", "content": "summary"}])
    log.task("next", "new")
    assert requests(recorded(log))[-1] == ["hi", "summary", "next"]
    assert stories(recorded(log)) == [["hi", "hello", "summary", "next", "new"]]


def test_rollback_leaves_a_branch(log, recorded):
    log.task("hi", "hello")
    log.task("wrong", "W")
    log.say("user", "<environment_context>x</environment_context>")
    log.line("event_msg", type="thread_rolled_back", num_turns=1)
    log.task("right", "R")
    assert requests(recorded(log))[-1] == ["hi", "hello", "right"]
    assert stories(recorded(log))[1][:2] == ["wrong", "W"]


def test_history_that_a_sub_agent_inherits_holds_no_calls(recorded):
    log = CodexLog("x2", parent_thread_id="x1", subagent_history_start_ordinal=5)
    log.line("session_meta", id="x1")
    log.say("user", "hi")
    log.say("assistant", "hello")
    log.task("look", "seen")
    assert (recorded(log).id, recorded(log).part_of) == ("x2", "x1")
    assert requests(recorded(log)) == [["hi", "hello", "look"]]


def test_what_is_never_sent_is_left_out(log, recorded):
    log.line("response_item", type="ghost_snapshot")
    log.line("response_item", role="user", content="hi", internal_chat_message_metadata_passthrough={})
    assert [said.message for said in recorded(log).said] == [{"role": "user", "content": "hi"}]


def test_earliest_logs_are_bare_items(log, recorded):
    log.task("hi", "hello")
    items = [row["payload"] for row in log.rows if row["type"] == "response_item"]
    log.rows = [{"id": "x0", "timestamp": "", "instructions": None}, {"record_type": "state"}, *items]
    assert (recorded(log).id, requests(recorded(log))) == ("x0", [["hi"]])


def test_compressed_log_is_read(log, tmp_path):
    log.task("hi", "hello")
    (tmp_path / "a.jsonl.zst").write_bytes(zstandard.compress(write(tmp_path / "a", log.rows).read_bytes()))
    assert stories(*read(tmp_path)) == [["hi", "hello"]]
