import json
import os
import stat

import pytest
from click.testing import CliRunner

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.cli import main
from tests.chat import answer, calls, result, system, task, user
from tests.model_server import completion, notes
from tests.sidecar import eventually


def run(sidecar, *arguments):
    return CliRunner().invoke(main, [*map(str, arguments), "--address", sidecar.address])


def everything(sidecar, session_id):
    hits = sidecar.call("SearchHistory", session_id, query="tides").hits
    context = sidecar.context(session_id)
    return (
        sidecar.session(session_id),
        sidecar.history(session_id),
        sidecar.checkpoints(session_id),
        context.messages,
        hits,
    )


def ids(sidecar, **fields):
    return [session.session_id for session in sidecar.call("ListSessions", **fields).sessions]


@pytest.fixture
def exported(sidecar, session_id, tmp_path):
    """An export of two sessions, which the sidecar then no longer has."""
    for name in "ab":
        sidecar.append(session_id + name, [*task("tides", 9_000), *task("lamps")], labels={"run": session_id})
        sidecar.settle(session_id + name)
    file = tmp_path / "export.jsonl"
    assert "Exported 2 sessions" in run(sidecar, "export", "--label", f"run={session_id}", "-o", file).output
    assert "Erased 2 sessions" in run(sidecar, "delete", "--label", f"run={session_id}").output
    return file


def test_an_export_restores_everything_and_compaction_goes_on_from_there(start_sidecar, model, tmp_path):
    replies = iter([completion("No envelope."), notes()])
    model.answer = lambda request: next(replies)
    source, target = start_sidecar(**model.environment), start_sidecar()
    plan = pb.Message(json='{ "role":"user",\n"content":"Plan \\ud83d" }', pin="plan")
    source.append("s", [system("Be brief."), user("Run it."), answer("ls")], task_state="TASK_STATE_RUNNING")
    source.append("s", [user("a.txt"), plan, calls("x"), *task("tides", 9_000), result("x"), *task("lamps")])
    source.call("UpdateSession", "s", policy={"memory_tokens": 900}, labels={"who": "é"})
    source.settle("s")
    source.append("typed", [pb.Message(role="user", content="Tides?")])
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": "High."}]
    source.append("claude", [user("Tides?"), answer(thought), user("When?")], format="FORMAT_ANTHROPIC")
    file = tmp_path / "all.jsonl"

    assert run(source, "export", "-o", file).exit_code == run(target, "import", file).exit_code == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert [checkpoint.state for checkpoint in target.checkpoints("s")] == [pb.STATE_SCRAP, pb.STATE_COMMITTED]
    for session_id in ("s", "typed", "claude"):
        assert everything(target, session_id) == everything(source, session_id)
    assert run(target, "export").stdout == file.read_text()

    target.append("s", [*task("fog", 9_000), *task("bells")])
    target.settle("s")
    assert all(word in target.session("s").memory for word in ("tides", "fog"))


def test_pending_checkpoints_are_finished_where_they_are_imported(start_sidecar, model, sidecar, session_id, tmp_path):
    model.hold()
    source = start_sidecar(**model.environment)
    source.append(session_id, [*task("tides", 9_000), *task("lamps")])
    run(source, "export", "-o", tmp_path / "s.jsonl")
    run(sidecar, "import", tmp_path / "s.jsonl")
    eventually(lambda: "tides" in sidecar.session(session_id).memory)


def test_a_dry_run_keeps_nothing_and_a_second_import_changes_nothing(sidecar, session_id, exported):
    assert "Would import 2 sessions" in run(sidecar, "import", "--dry-run", exported).output
    assert ids(sidecar, labels={"run": session_id}) == []
    run(sidecar, "import", exported)
    sidecar.append(session_id + "a", [user("Since then.")])

    assert "Imported 0 sessions; 2 already there, 0 failed" in run(sidecar, "import", exported).output
    assert sidecar.prompt(session_id + "a")[-1] == user("Since then.")


def test_an_import_never_overwrites_other_messages(sidecar, session_id, exported):
    sidecar.append(session_id + "a", [user("Mine.")])
    outcome = run(sidecar, "import", exported)
    assert (outcome.exit_code, "differs at message 1" in outcome.output) == (1, True)
    assert sidecar.prompt(session_id + "a") == [user("Mine.")]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: lines[:5], "incomplete: it stops after 4 messages"),
        (lambda lines: [*lines[:3], *lines[4:]], "message 3 is missing"),
        (lambda lines: [*lines[:3], lines[3][:30], *lines[4:]], "line 4 is not a line of an export"),
        (lambda lines: [lines[0].replace('"version":2', '"version":9'), *lines[1:]], "upgrade dreamd"),
        (lambda lines: [line.replace('"last_sequence":20', '"last_sequence":2') for line in lines], "checkpoint 1"),
    ],
)
def test_a_damaged_session_is_named_and_left_out_and_the_next_one_arrives(sidecar, session_id, exported, damage, cause):
    lines = exported.read_text().splitlines()
    exported.write_text("\n".join([*damage(lines[: len(lines) // 2]), *lines[len(lines) // 2 :]]))
    outcome = run(sidecar, "import", exported)
    assert (outcome.exit_code, "export.jsonl, from line 1" in outcome.output, cause in outcome.output) == (
        1,
        True,
        True,
    )
    assert ids(sidecar, labels={"run": session_id}) == [session_id + "b"]


def test_an_export_saved_on_windows_imports_the_same(sidecar, exported):
    clean = exported.read_text()
    exported.write_bytes(("\ufeff\r\n" + clean.replace("\n", "\r\n\r\n")).encode())
    assert "Imported 2 sessions" in run(sidecar, "import", exported).output
    first = json.loads(clean.splitlines()[0])["session_id"]
    assert clean.startswith(run(sidecar, "export", first).stdout)


def test_transcripts_are_compacted_and_bad_files_do_not_stop_the_rest(sidecar, session_id, tmp_path):
    messages = [message for number in range(400) for message in task(f"buoy {number}", 30)]
    files = {"broken.json": "[{", "orphan.json": json.dumps([result("x")]), f"{session_id}.json": json.dumps(messages)}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    outcome = run(sidecar, "import", tmp_path / "absent.json", *(tmp_path / name for name in files))

    assert "Imported 1 session; 0 already there, 3 failed" in outcome.output
    assert all(name in outcome.output for name in ("absent.json", "broken.json", "orphan.json"))
    assert [json.loads(message.json) for message in sidecar.history(session_id)] == messages
    eventually(lambda: sidecar.session(session_id).memory)


def test_live_sessions_are_compacted_ahead_of_an_imports_backlog(start_sidecar, model, tmp_path):
    model.hold()
    sidecar = start_sidecar(**model.environment, workers=1)
    for name in "abc":
        (tmp_path / name).write_text(json.dumps([*task("the archive", 9_000), *task("lamps")]))
    run(sidecar, "import", *(tmp_path / name for name in "abc"))
    model.wait_for_requests(1)
    sidecar.append("live", [*task("the present", 9_000), *task("lamps")])
    model.release()
    model.wait_for_requests(4)
    assert ["the present" in prompt for prompt in model.prompts] == [False, True, False, False]


def test_a_failed_export_leaves_no_file_and_none_is_overwritten(sidecar, tmp_path):
    assert "no session" in run(sidecar, "export", "nobody", "-o", tmp_path / "out").output
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "out").write_text("precious")
    assert "already exists" in run(sidecar, "export", "-o", tmp_path / "out").output
    assert (tmp_path / "out").read_text() == "precious"


def test_delete_needs_a_choice_and_names_what_is_missing(sidecar, session_id):
    sidecar.append(session_id, [user("Hello.")])
    assert run(sidecar, "delete").exit_code == 1
    assert run(sidecar, "delete", "--dry-run", session_id).stdout == f"{session_id}\n"
    outcome = run(sidecar, "delete", session_id, "nobody")
    assert (outcome.exit_code, "'nobody'" in outcome.output, "Erased 1 session." in outcome.output) == (1, True, True)


def test_a_backup_of_a_live_store_can_be_served(start_sidecar, tmp_path):
    live = start_sidecar()
    live.append("s", [*task("tides", 9_000), *task("lamps")])
    live.settle("s")
    then, copy = everything(live, "s"), tmp_path / "copy.db"
    assert CliRunner().invoke(main, ["backup", str(copy), "--store", str(live.folder / "dreamd.db")]).exit_code == 0
    live.append("s", [user("Later.")])

    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert everything(start_sidecar(store=copy), "s") == then


@pytest.mark.parametrize(("store", "cause"), [("absent.db", "no store at"), ("postgresql://u:pw@db/x", "pg_dump")])
def test_only_a_sqlite_store_can_be_backed_up(tmp_path, store, cause):
    outcome = CliRunner().invoke(main, ["backup", str(tmp_path / "copy.db"), "--store", store])
    assert (outcome.exit_code, cause in outcome.output, list(tmp_path.iterdir())) == (1, True, [])


def test_a_pipe_is_refused_by_name(sidecar, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "is a pipe" in run(sidecar, "import", tmp_path / "pipe").output
