import pytest

from dreamd_server.formats import Format
from tests.transfer.logs.writers import PiLog, read, requests, stories, write


@pytest.fixture
def log():
    log = PiLog()
    log.say("user", "hi")
    return log


@pytest.fixture
def recorded(tmp_path):
    return lambda log: read(write(tmp_path / "log.jsonl", log.rows))[0]


@pytest.mark.parametrize(
    ("api", "format", "results"),
    [("anthropic-messages", Format.ANTHROPIC, ["=A =B"]), ("openai-completions", Format.OPENAI_CHAT, ["=A", "=B"])],
)
def test_messages_take_the_format_of_the_provider(log, recorded, api, format, results):
    log.api = api
    thought = {"type": "thinking", "thinking": "hm", "thinkingSignature": "s" * 40}
    log.reply(thought, *({"type": "toolCall", "id": id, "name": id, "arguments": {}} for id in "ab"))
    for id in "ab":
        log.say("toolResult", [{"type": "text", "text": id.upper()}], toolCallId=id)
    log.reply("done")
    recording = recorded(log)
    assert (recording.format, requests(recording)[1]) == (format, ["hi", "a() b()", *results])
    assert "s" * 40 in str(recording.said[1].message)
    assert [call.usage.input_tokens for _, call in recording.calls()] == [45, 45]


def test_compaction_keeps_the_entries_that_it_names(log, recorded):
    log.reply("old")
    kept = log.say("user", "recent")
    log.reply("kept")
    for summary in ("first", "second"):
        log.entry("compaction", summary=summary, firstKeptEntryId=kept)
        log.reply(f"after {summary}")
    assert requests(recorded(log))[-1] == ["<summary>\nsecond\n</summary>", "recent", "kept", "after first"]
    (story,) = stories(recorded(log))
    assert (story[:4], len(story)) == (["hi", "old", "recent", "kept"], 8)


def test_branch_keeps_the_reply_that_its_first_result_answers(log, recorded):
    fork = log.reply({"type": "toolCall", "id": "a", "name": "a", "arguments": {}})
    log.say("toolResult", "A", toolCallId="a")
    log.last = fork
    log.say("user", "no")
    assert stories(recorded(log)) == [["hi", "a()", "no"], ["a()", "=A"]]


def test_what_was_said_but_not_sent_is_in_no_request(log, recorded):
    log.reply(stop="error")
    log.reply("hel", stop="aborted")
    log.say("bashExecution", None, command="ls", output="a", excludeFromContext=True)
    log.entry("custom_message", content="hint")
    log.reply("hello")
    assert requests(recorded(log)) == [["hi"], ["hi", "hint"]]
    assert stories(recorded(log)) == [["hi", "hel", "Ran `ls`\n```\na\n```", "hint", "hello"]]
