import json
import os
from contextlib import closing

import pytest
from click.testing import CliRunner

from dreamd_server.cli import main
from dreamd_server.cli.replaying import logs, run
from dreamd_server.settings import Settings
from dreamd_server.store import calls, records
from dreamd_server.store.opening import open_database
from tests.model_server import ModelServer
from tests.transfer.logs.writers import ClaudeLog, write

FIXED = 20_000
OUTPUT = "\n".join(f"crate {number} left the dock" for number in range(1_500))  # about 11,000 tokens


def working(tasks, session="c1", model="claude-sonnet-4-5", pause=1, most=10**6):
    """Each task reads a long file, and the provider caches each request."""
    log, cached, size = ClaudeLog(session), 0, FIXED
    for task in range(tasks):
        log.second += pause
        log.user(f"Read log {task}.")
        for is_answer in (False, True):
            read = cached if is_answer or pause < 300 else 0
            usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": size - read, "output_tokens": 10}
            if is_answer:
                log.reply("It is read.", usage=usage, model=model)
            else:
                log.call(f"read_{task}", usage=usage, model=model)
                log.result(f"read_{task}", OUTPUT)
            cached, size = size, size + (20 if is_answer else 14_000)
            if size > most:  # the agent blanks its oldest output
                cached, size = FIXED, size - 14_000
    return log


def really_used(log):
    usages = [row["message"]["usage"] for row in log.rows if row["type"] == "assistant"]
    return sum(usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"] for usage in usages)


def about(figures):
    """A memory holds a random handle, whose tokens vary."""
    return pytest.approx(figures, rel=0.002)


def replay(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["replay", *map(str, arguments)], env={"COLUMNS": "120"}, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def test_saving_is_against_the_real_usage_of_every_call(tmp_path):
    log = working(10)
    (file,) = replay(write(tmp_path / "a/b.jsonl", log.rows).parent, "--json")["files"]
    assert (file["model_calls"], file["tokens_sent"]["full_history"]) == (20, really_used(log))
    assert file["checkpoints"] and file["tokens_saved"] > 0 and not file["is_estimated"]
    assert file["calls"][0]["sent"] == file["calls"][0]["baseline"]
    assert min(call["sent"]["input_tokens"] for call in file["calls"]) > 0.99 * FIXED


def test_outputs_that_the_agent_blanked_itself_are_no_saving(tmp_path):
    whole, blanked = (write(tmp_path / f"{most}.jsonl", working(12, most=most).rows) for most in (10**6, 100_000))
    usual, last = (replay(path, "--json")["files"][0]["calls"][-1] for path in (whole, blanked))
    per_token = [(call["sent"]["input_tokens"] - FIXED) / call["context_tokens"] for call in (usual, last)]
    assert last["sent"]["input_tokens"] < last["baseline"]["input_tokens"]
    assert per_token[1] == pytest.approx(per_token[0], rel=0.05)


def test_short_conversation_costs_what_it_did(tmp_path):
    path = write(tmp_path / "a.jsonl", working(1).rows)
    bill = replay(path, "--json", "--price", "10,100,1,20")["total"]["bill_with_caching"]
    assert bill["full_history"] == bill["dreamd"] == pytest.approx((34_000 * 20 + 20_000 + 20 * 100) / 1e6)
    assert "would have changed nothing" in replay(path)


def test_rewrite_that_is_never_repaid_shows_as_a_loss(tmp_path):
    path = write(tmp_path / "a.jsonl", working(10).rows)
    assert "and cost $" in replay(path, "--price", "1,0,0,1000")


def test_calls_are_played_at_their_recorded_times(tmp_path):
    brisk, slow = (write(tmp_path / f"{pause}.jsonl", working(6, pause=pause).rows) for pause in (1, 3_000))
    breaks = [replay(path, "--json")["total"]["cache_breaks"] for path in (brisk, slow)]
    assert breaks[0]["time"] == 0 == breaks[1]["dreamd"] < breaks[1]["time"]


def test_model_without_a_price_gives_tokens_alone(tmp_path):
    page = replay(write(tmp_path / "a.jsonl", working(10, model="home-made").rows))
    assert "fewer tokens" in page and "20 model calls with no known price" in page and "$" not in page


def test_calls_that_a_resumed_log_repeats_count_once(tmp_path):
    log = working(6)
    write(tmp_path / "first.jsonl", log.rows[:16])
    write(tmp_path / "a-resumed.jsonl", [row | {"sessionId": "c2"} for row in log.rows])
    found = replay(tmp_path, "--json")
    assert [(each["conversation"], each["model_calls"]) for each in found["files"]] == [("c1", 8), ("c2", 4)]
    assert (found["total"]["tokens_sent"]["full_history"], found["repeated_calls"]) == (really_used(log), 8)


def test_bad_log_is_named_and_the_rest_go_on(tmp_path):
    write(tmp_path / "good.jsonl", working(1).rows)
    write(tmp_path / "bad.jsonl", [{"type": "user", "sessionId": "s", "uuid": "a"}])
    found = replay(tmp_path, "--json", exit_code=1)
    assert len(found["files"]) == 1 and "bad.jsonl, line 1" in found["errors"][0]


def test_log_without_a_model_call_is_an_error(tmp_path):
    assert "a.jsonl: holds no model call" in replay(write(tmp_path / "a.jsonl", working(1).rows[:1]), exit_code=1)


def test_log_without_usage_is_estimated(tmp_path):
    log = ClaudeLog()
    log.user("hi")
    log.reply("hello", usage={})
    assert "Estimated" in replay(write(tmp_path / "a.jsonl", log.rows))


def test_names_from_a_log_cannot_act_on_the_terminal(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}\x1b[2J.jsonl", working(1, session=f"{name}\x1b]0;x\x07").rows)
    page = replay(tmp_path)
    assert r"a\x1b]0;x\x07" in page and "\x1b" not in page


def test_store_that_is_kept_holds_the_same_bills(tmp_path):
    path, store = write(tmp_path / "a.jsonl", working(10).rows), tmp_path / "kept.db"
    (playback,) = run.fill_store([path], store).playbacks
    with closing(open_database(Settings(store=str(store)))) as database:
        record = records.find(database, records.DEFAULT_TENANT, playback.session_id)
        saved = sum(each.baseline.input_tokens - each.sent.input_tokens for each in calls.sums(database, [record.key]))
    assert record.labels == {"source": "claude-code", "conversation": "c1"}
    assert saved == playback.savings.tokens_saved == about(replay(path, "--json")["total"]["tokens_saved"])
    assert saved > 0
    assert "exists" in replay(path, "--store", store, exit_code=1)


def test_several_processes_find_what_one_does(tmp_path, monkeypatch):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", working(6, session=name).rows)
    alone = replay(tmp_path, "--json")["total"]["tokens_sent"]
    monkeypatch.setattr(logs, "_BYTES_A_WORKER", 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    assert replay(tmp_path, "--json")["total"]["tokens_sent"] == about(alone)


def test_model_writes_the_notes_when_one_is_named(tmp_path, monkeypatch):
    with ModelServer() as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        (file,) = replay(write(tmp_path / "a.jsonl", working(6).rows), "--model", "stand-in", "--json")["files"]
    assert "Read log 0." in model.prompts[0]
    assert file["checkpoints"] and file["summarized_tokens"] and not file["summarizer_error"]


def test_policy_applies_to_logs(tmp_path):
    path = write(tmp_path / "a.jsonl", working(6).rows)
    saved = [replay(path, "--json", *more)["total"]["tokens_saved"] for more in ((), ("--dream-tokens", 10**6))]
    assert saved[0] > saved[1]


def test_one_store_keeps_logs_and_transcripts(tmp_path):
    write(tmp_path / "in/a.jsonl", working(4).rows)
    write(tmp_path / "in/b.jsonl", [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}])
    files = replay(tmp_path / "in", "--store", tmp_path / "kept.db", "--json")["files"]
    with closing(open_database(Settings(store=str(tmp_path / "kept.db")))) as database:
        kept = [bool(records.find(database, records.DEFAULT_TENANT, file["session_id"])) for file in files]
    assert kept == [True, True]
