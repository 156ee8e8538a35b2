import json

import pytest
from rich.console import Console

from dreamd_server.cli.replaying.figures import ModelCall, Savings
from dreamd_server.cli.views.chart import Chart
from dreamd_server.core.billing import Side
from dreamd_server.core.gauge import ASSUMED_FIXED_TOKENS
from dreamd_server.savings import Price
from tests.client.chat import answer, task, tasks, tool_round, user


@pytest.fixture
def saved(tmp_path):
    def save(messages, name="chat.jsonl"):
        (tmp_path / name).write_text("\n".join(map(json.dumps, messages)))
        return tmp_path / name

    return save


def test_bills_follow_the_stated_prices():
    first = ModelCall(1, 0, 0, 0, 0, Side(1000, 0, 1000), Side(1000, 0, 1000))
    second = ModelCall(3, 0, 0, 0, 0, Side(3000, 1000, 2000), Side(1000, 200, 800))
    found = Savings.of([first, second], {"*": Price(1000, 0, 100, 1250)})
    assert (found.tokens_saved, found.tokens_sent.ratio, found.bill.full_history, found.bill.dreamd) == (2000, 2, 4, 2)
    assert found.bill_with_caching.full_history == pytest.approx(1.25 + 0.1 + 2 * 1.25)
    assert found.bill_with_caching.dreamd == pytest.approx(1.25 + 0.2 * 0.1 + 0.8 * 1.25)


def test_chart_keeps_a_peak_that_shares_its_column_and_fits_the_terminal():
    console = Console(width=40)
    with console.capture() as capture:
        console.print(Chart([(1000, 1000 if n == 501 else 10) for n in range(1000)]))
    assert capture.get().splitlines()[0].count("█") == 1
    assert capture.get().splitlines()[12].startswith("    0 └")


def test_without_compaction_both_sides_cost_the_same(run_json, saved):
    (file,) = run_json("replay", saved(tasks(2, lines=5)))["files"]
    assert [call["last_sequence"] for call in file["calls"]] == [1, 3, 5, 7]
    assert (file["tokens_saved"], file["bill_with_caching"]["ratio"]) == (0, 1)


def test_compaction_saves_tokens_and_cools_the_cache_only_when_it_is_adopted(run, run_json, saved):
    arguments = "replay", saved(tasks(6)), "--dream-tokens", 0
    (file,) = run_json(*arguments)["files"]
    assert (file["checkpoints"], file["model_calls"]) == (5, 12)
    whole, sent = (sum(call[side] for call in file["calls"]) for side in ("history_tokens", "context_tokens"))
    assert whole > 1.5 * sent
    assert (file["tokens_saved"], file["tokens_sent"]["dreamd"]) == (whole - sent, sent + 12 * ASSUMED_FIXED_TOKENS)
    opening, following = file["calls"][-2:]
    assert opening["cached_context_tokens"] == 0
    assert following["cached_context_tokens"] == opening["context_tokens"]
    page = run(*arguments).stdout
    assert f"{file['tokens_sent']['dreamd']:,}" in page and "█" in page


def test_replay_leaves_a_running_sidecar_as_it_was(client, run_json, saved):
    client.session("chat").append(user("Mine."))
    before = list(client.sessions())
    file = saved(task(1))
    run_json("replay", file, file)
    assert list(client.sessions()) == before
    kept = [each["session_id"] for each in run_json("replay", file, file, "--keep")["files"]]
    assert [info.session_id for info in client.sessions(labels={"source": "replay"})] == sorted(kept)


def test_bad_files_are_named_with_their_lines_and_the_rest_go_on(client, run_json, saved):
    orphan = saved([user("Hi"), answer(), tool_round("out")[1]], "orphan.jsonl")
    outcome = run_json("replay", orphan, saved([user("Hi"), 7], "seven.jsonl"), saved(task(1)), "--keep", exit_code=1)
    assert [error.rpartition("/")[2].partition(":")[0] for error in outcome["errors"]] == [
        "orphan.jsonl, line 3",
        "seven.jsonl, line 2",
    ]
    assert len(outcome["files"]) == len(list(client.sessions())) == 1


def test_calls_that_fit_no_budget_are_counted_apart(run, saved):
    pin = {"role": "system", "content": "word " * 2000}
    page = run("replay", saved([pin, user("Hi."), answer()]), "--max-context-tokens", 500).stdout
    assert "No context fitted the budget at 1 model call" in page


def test_export_is_played_session_by_session_with_its_pins(client, run_json, tmp_path):
    for id in "ab":
        session = client.session(id, system="Be brief.")
        session.append(*task(1))
        session.pin("mood", "Be kind.")
        session.append(*task(2))
    lines = [line for id in "ab" for line in client.session(id).export_lines()]
    (tmp_path / "all.jsonl").write_text("\n".join(line.rstrip() for line in lines))
    files = run_json("replay", tmp_path / "all.jsonl", "--keep")["files"]
    assert [(each["conversation"], each["model_calls"], each["is_estimated"]) for each in files] == [
        ("a", 4, True),
        ("b", 4, True),
    ]
    assert [entry.pin for entry in client.session(files[0]["session_id"]).log() if entry.pin] == ["system", "mood"]
