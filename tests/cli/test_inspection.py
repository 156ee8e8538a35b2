"""sessions, show, search and compact."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.client.chat import answer, task, tasks, tool_round, user

HOSTILE = "[red]x[/red] [/nothing] :smile: \x1b]0;title\x07 \x1b[2J \x9b2J \u202e"


def test_sessions_lists_sizes_and_filters_by_label(client, run, run_json):
    assert "No sessions yet" in run("sessions").stdout
    usage = client.session("first", labels={"team": "a=b"}).append(*task(1)).usage
    client.session("second").append(user("Hi"))
    assert re.search(rf"first +4 +{usage.history_tokens:,} .*team=a=b", run("sessions").stdout)
    assert [each["session_id"] for each in run_json("sessions")] == ["first", "second"]
    assert [each["session_id"] for each in run_json("sessions", "--label", "team=a=b")] == ["first"]
    assert "the first 1." in run("sessions", "--limit", 1).stdout
    assert "is not KEY=VALUE" in run("sessions", "--label", "team", exit_code=1).stderr


def test_compact_reports_what_changed_and_show_has_the_result(client, run, run_json):
    session = client.session("s", system="Be brief.")
    session.append(*tasks(3))
    outcome, info = run_json("compact", "s"), session.info()
    assert outcome["before"]["context_tokens"] > outcome["after"]["context_tokens"] == info.usage.context_tokens
    assert "Nothing to compact" in run("compact", "s").stdout

    shown = run_json("show", "s")
    assert (shown["session"]["memory"], shown["checkpoints"]) == (info.memory, outcome["checkpoints"])
    page = run("show", "s").stdout
    assert re.search(r"session\.compression\.1 +committed +1-9", page)
    assert f"pinned {info.usage.pinned_tokens}" in page and f"memory {info.usage.memory_tokens}" in page
    assert "Check report 0." in page


def test_a_narrow_terminal_cuts_no_digits_off_a_checkpoints_figures(client, run):
    session = client.session("s")
    session.append(user("Read it."), *tool_round("hay " * 2000), answer(), *tasks(1))
    (checkpoint,) = session.compact()
    page = run("show", "s", env={"COLUMNS": "50"}).stdout
    assert re.search(rf"1-4 +{checkpoint.source_tokens:,} +{checkpoint.memory_tokens:,}", page)


def test_search_says_where_each_hit_stands(client, run, run_json):
    session = client.session("s", max_context_tokens=6000, window_tokens=3000)
    session.pin("plan", "oldplan")
    session.pin("plan", "newplan")
    session.append(*tasks(2))
    session.compact()
    session.append(user("Read it all."), *tool_round("needle " + "hay " * 9000))

    def place(text):
        hit = run_json("search", "s", text)[0]
        return hit["place"], hit["checkpoint"]

    assert place("zq0x") == ("checkpoint", "session.compression.1")
    assert place("needle") == ("shortened", None)
    assert place("newplan") == ("raw", None)
    assert place("oldplan") == ("left_out", None)
    assert "covered by session.compression.1" in run("search", "s", "serial", "zq0x").stdout
    assert "only what the memory kept" in run("search", "s", "zq0x").stdout
    assert "only what the memory kept" not in run("search", "s", "newplan").stdout
    assert "No message matches" in run("search", "s", "absent").stdout


def test_search_by_label_names_sessions_and_warns_of_near_misses(client, run, run_json):
    for id, who, order in [("old-chat", "ada", 77812), ("new-chat", "ada", 55555), ("stranger", "bo", 77812)]:
        client.session(id, labels={"user": who}).append(user(f"Where is ORD-{order}?"))
    hits = run_json("search", "--label", "user=ada", "ORD-77812")
    assert [(hit["session_id"], hit["exact"]) for hit in hits] == [("old-chat", True), ("new-chat", False)]
    page = run("search", "--label", "user=ada", "ORD-77812").stdout
    assert re.search(r"(?s)old-chat · just now · #1.*do not match exactly.*new-chat", page)
    assert "Nothing matched exactly" in run("search", "new-chat", "ORD-77812").stdout
    assert len(run_json("search", "--all", "where is")) == 3
    assert "--label" in run("search", "ORD-77812", exit_code=1).stderr


def test_show_and_search_tell_of_branches(client, run, run_json):
    session = client.session("s")
    session.append(user("Go."), answer("Kraken."))
    assert "--set-aside" not in run("search", "s", "kraken").stdout
    session.rewind(1)
    assert re.search(r"branch 1 +2-2", run("show", "s").stdout)
    assert [branch["first_sequence"] for branch in run_json("show", "s")["branches"]] == [2]
    assert "No message matches.\nThe session has branches" in run("search", "s", "kraken").stdout
    assert "set aside in branch 1" in run("search", "s", "kraken", "--set-aside").stdout


@pytest.mark.parametrize("role", ["user", "merged"])
def test_show_and_search_tell_what_is_carried(client, run, run_json, role):
    session = client.session("s", memory_tokens=500, memory_role=role)
    session.append(user(f"The lease.\n\n{'hay ' * 900}needle{' hay' * 900}"), answer(), *tasks(2))
    session.compact()
    assert f"carried {session.info().usage.carried_tokens:,}" in run("show", "s").stdout
    assert run_json("search", "s", "needle")[0]["place"] == "carried"
    assert run_json("search", "s", "zq0x")[0]["place"] == "checkpoint"


def test_anthropic_system_prompt_counts_as_raw(client, run_json):
    client.session("s", format="anthropic", system="Speak Welsh.").append(user("Hi"))
    assert run_json("search", "s", "Welsh")[0]["place"] == "raw"


@pytest.mark.parametrize("command", [["sessions"], ["show", "[/b]"], ["search", "[/b]", "title"]])
def test_stored_text_stays_text(client, run, command):
    session = client.session("[/b]", labels={"k": "[red]x[/red] \u202e"})
    session.append(user(f"Always say {HOSTILE} \ud83d"), answer(), *tasks(2))
    session.compact()
    output = run(*command, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    without_own_colours = re.sub(r"\x1b\[[0-9;]*m", "", output)
    assert "[red]x[/red]" in without_own_colours
    assert not re.search("[\x1b\x07\x9b\u202e]", without_own_colours)
    assert run(*command, "--json").stdout.rstrip("\n").isprintable()


@pytest.mark.parametrize("command", [["show", "nobody"], ["search", "nobody", "x"], ["compact", "nobody"]])
def test_unknown_session_is_one_line(run, command):
    (line,) = run(*command, exit_code=1).stderr.splitlines()
    assert "nobody" in line


def test_watch_waits_for_a_session_follows_it_and_ends_cleanly(client, sidecar):
    command = [
        sys.executable,
        "-m",
        "dreamd_server.cli",
        "show",
        "s",
        "--watch",
        "--json",
        "--address",
        sidecar.address,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["session"] is None
            client.session("s").append(user("Hi"))
            assert json.loads(watcher.stdout.readline())["session"]["last_sequence"] == 1
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait() == 0
        finally:
            watcher.kill()


def test_commands_load_without_grpc_or_rich():
    imports = ", ".join(
        f"dreamd_server.cli.commands.{name}"
        for name in ("compact", "demo", "replay", "savings", "search", "sessions", "show")
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {imports}; assert not {{'grpc', 'rich'}} & set(sys.modules)"], check=True
    )
