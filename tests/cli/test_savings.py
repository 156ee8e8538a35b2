"""savings, and the calls in show."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from dreamd_server.cli import summing
from tests.cli.test_inspection import HOSTILE
from tests.client.chat import answer, task, tasks, user

LISTED = "claude-sonnet-4-5"
TOOL_TOKENS = 5_000


def usage(model, read=0, written=0, uncached=0):
    cached = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"model": model, "input_tokens": uncached, "output_tokens": 100, **cached}


def one_call(client, name, reported, **labels):
    session = client.session(name, labels=labels)
    session.append(user("Hi"))
    session.append(answer(), reported_usage=reported)


@pytest.fixture
def losing(client):
    """Its second call is smaller for a compaction, but writes to the cache what it could have read."""
    session = client.session("losing", system="Be brief.", dream_tokens=30_000)
    first = session.append(*task(0, 200), *task(1, 1_500), user("Go on."))
    session.append(
        answer(), reported_usage=usage(LISTED, TOOL_TOKENS, first.usage.context_tokens), task_state="running"
    )
    session.compact()
    second = session.append(user("More."))
    assert second.usage.context_tokens < first.usage.context_tokens
    session.append(answer(), reported_usage=usage(LISTED, TOOL_TOKENS, second.usage.context_tokens))
    return session


def test_sums_by_session_label_and_day_agree_across_pages(client, run_json, monkeypatch):
    monkeypatch.setattr(summing, "_PAGE_SIZE", 2)
    one_call(client, "a", usage("m", read=4_000, uncached=1_000), team="x", tier="1")
    one_call(client, "b", usage("m", written=2_000), team="x")
    one_call(client, "c", usage("m", uncached=1_000), team="y")
    found = run_json("savings", "--price", "10,100,1,20")
    assert {each["session_id"]: each["sent"]["cost"] for each in found["sessions"]} == {
        "a": 0.024,
        "b": 0.05,
        "c": 0.02,
    }
    labels = {(each["key"], each["value"]): each["sent"]["input_tokens"] for each in found["labels"]}
    assert labels == {("team", "x"): 7_000, ("team", "y"): 1_000, ("tier", "1"): 5_000}
    total = found["total"]
    assert sum(day["calls"] for day in found["days"]) == total["calls"] == total["measured_calls"] == 3
    assert (total["sent"]["cost"], total["sent"]["cache_hit_rate"], total["saved_cost"]) == (0.094, 0.5, 0)


def test_filters_choose_the_calls(client, run, run_json):
    assert "No model calls yet" in run("savings").stdout
    for name, team in ("ax", "bx", "cy"):
        one_call(client, name, usage("m", uncached=1_000), team=team)

    def chosen(*filters):
        return "".join(each["session_id"] for each in run_json("savings", *filters)["sessions"])

    later = (datetime.now(UTC) + timedelta(days=2)).date()
    assert (chosen("a", "c", "a"), chosen("--label", "team=x"), chosen("a", "c", "--label", "team=y")) == (
        "ac",
        "ab",
        "c",
    )
    assert (chosen("--since", "2d"), chosen("--since", "1960-01-01"), chosen("--since", later)) == ("abc", "abc", "")
    page = run("savings", "--by", "session", "--limit", 1).stdout
    assert "and 2 more" in page and "team=x" not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["savings", "nobody"], "nobody"),
        (["savings", ""], "empty"),
        (["savings", "--since", "soon"], "neither a date"),
        (["show", "a", "--call", 3], "has no call 3; it has had 2"),
        (["show", "a", "--call", 1, "--watch"], "cannot go with"),
    ],
)
def test_bad_input_is_one_line_with_its_cause(client, run, arguments, cause):
    one_call(client, "a", None)
    (line,) = run(*arguments, exit_code=1).stderr.splitlines()
    assert cause in line


def test_estimates_and_missing_prices_are_marked(client, run, run_json):
    one_call(client, "listed", usage(LISTED, uncached=100_000))
    one_call(client, "local", usage("our-own", uncached=1_000))
    one_call(client, "silent", None)
    measured, unpriced, mixed = (run("savings", *names).stdout for names in (["listed"], ["local"], []))
    assert "$0.30" in measured and not {"~", "*"} & set(measured)
    assert "$" not in unpriced and "no price for this call (our-own)" in unpriced
    assert re.search(r"silent +1 +~", mixed) and re.search(r"local +1 +1,000 +0% +no price", mixed)
    assert "no usage was reported for 1 of 3" in mixed and "* Costs leave out 2 of 3" in mixed
    assert run_json("savings", "local")["total"]["saved_cost"] is None
    assert run_json("savings", "--price", "our-own=1")["unpriced_models"] == [""]


def test_fewer_tokens_at_a_higher_cost_show_as_a_loss(losing, run, run_json):
    total = run_json("savings")["total"]
    assert total["saved_tokens"] > 0 > total["saved_cost"]
    assert total["cache_breaks"] == {"dreamd": 1, "caller": 0, "time": 0}
    page = run("savings").stdout
    assert re.search(r"Cost .* lost \$", page) and re.search(r"losing .* lost \$", page) and "1 by dreamd" in page
    assert run_json("show", "losing")["savings"] == total
    assert re.search(r"4 calls, 2 answered · saved [\d,]+ tokens .* lost \$", run("show", "losing").stdout)


def test_the_bills_of_single_calls_add_up_to_the_sessions(losing, run, run_json):
    bills = [run_json("show", "losing", "--call", call.number)["savings"] for call in losing.calls()]
    total = run_json("savings")["total"]
    assert sum(bill["saved_cost"] or 0 for bill in bills) == pytest.approx(total["saved_cost"], abs=1e-5)
    assert "cache was broken by dreamd" in run("show", "losing", "--call", 3).stdout
    assert "No bill" in run("show", "losing", "--call", 4).stdout


def test_a_call_shows_its_context_by_part_after_a_rewind(client, run, run_json):
    session = client.session("s", system="Be brief.")
    session.pin("plan", user("Count."))
    session.append(*tasks(3))
    session.compact()
    served = session.append(user("And now?"))
    session.rewind(2)
    shown = run_json("show", "s", "--call", 3)
    assert shown["is_exact"] and [each["message"] for each in shown["messages"]] == served.messages
    assert [each["part"] for each in shown["messages"]] == ["pinned"] * 2 + ["memory"] + ["raw"] * 5
    page = run("show", "s", "--call", 3).stdout
    assert f"pinned · {served.usage.pinned_tokens} tokens" in page and "in branch 1" in page
    assert re.search(rf"#15 user · {served.tokens[-1]} tokens\n  And now\?", page)


def test_stored_text_cannot_act_on_the_terminal_or_pass_for_a_heading(client, run):
    session = client.session("[red]s\u202e", labels={"[b]k": "[/b]\u202e"})
    session.append(user(f"{HOSTILE}\n#9 assistant"))
    session.append(answer(), reported_usage=usage("[/m]", uncached=10))
    call, sums = run("show", session.id, "--call", 1).stdout, run("savings").stdout
    assert not set("\x1b\x07\x9b\u202e") & set(call + sums)
    assert "[red]x[/red]" in call and "\n  #9 assistant" in call and "[b]k=[/b]" in sums and "[/m]" in sums
