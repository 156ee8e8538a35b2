"""Memories built again from the log: on request, after an upgrade, and after an import."""

import gzip
import json
from contextlib import ExitStack, closing
from pathlib import Path

import apsw
import pytest
from msgspec import structs

from dreamd_server.core.memory_text import Line, Section
from dreamd_server.errors import InvalidInput
from dreamd_server.memory import building
from dreamd_server.search.finding import search
from dreamd_server.sessions.browsing import browse
from dreamd_server.sessions.upgrading import Upgrade
from dreamd_server.sessions.watching import _Watcher
from dreamd_server.store import jobs, records
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.sqlite.database import open_file
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session
from tests.chat import task, user
from tests.compactor.test_jobs import Model, Wordy
from tests.faults.rig import Rig, tasks
from tests.looking import context_of, look_at
from tests.postgres.conftest import open_store, postgres  # noqa: F401
from tests.store.conftest import database  # noqa: F401

FORMAT_1 = Path(__file__).parents[1] / "store_formats/1"


@pytest.fixture
def built(monkeypatch):
    """The numbers of the checkpoints that are built. Each build's memory differs from every other's."""
    numbers, build = [], building.build

    def marked(previous, source, *rest):
        numbers.append(source.number)
        outcome = build(previous, source, *rest)
        mark = Section("mark", "Mark:", (Line(f"Build {len(numbers)}.", 5, 100),))
        sections = (*outcome.memory.sections, mark)
        return structs.replace(outcome, memory=structs.replace(outcome.memory, sections=sections))

    monkeypatch.setattr(building, "build", marked)
    return numbers


def compacted(store=None, summarizer=None):
    """Session "s" has three checkpoints, of four messages each."""
    rig = Rig(store, summarizer)
    rig.append("s", tasks(4))
    rig.drain()
    return rig


def memory(rig, session_id="s"):
    return look_at(rig.sessions, session_id, lambda held: held.session.context.memory)


def listed(rig, session_id="s"):
    return [(c.name, c.created_at, c.committed_at, c.summarizer) for c in rig.checkpoints(session_id)]


def found(rig, query):
    return [
        hit.sequence for hit in browse(rig.database, DEFAULT_TENANT, "s", lambda *session: search(*session, query, 10))
    ]


def exported(rig):
    return [lines.written(line) for line in export(rig.database, DEFAULT_TENANT, "s")]


def test_the_old_memory_is_served_until_its_replacement_commits(database, built):  # noqa: F811
    rig = compacted(database)
    old, before = (
        memory(rig),
        (listed(rig), found(rig, "checking"), records.find(database, DEFAULT_TENANT, "s").updated_at),
    )
    rig.sessions.rebuild("s", rig.checkpoints("s")[1].segment.last_sequence)
    for pending in (2, 1):
        assert (rig.state("s").pending, memory(rig), memory(Rig(database))) == (pending, old, old)
        assert listed(rig) == before[0]
        rig.compactor.step()
    assert built == [1, 2, 3, 2, 3]
    assert "Build 5." in memory(rig) == memory(Rig(database))
    assert (listed(rig), found(rig, "checking"), records.find(database, DEFAULT_TENANT, "s").updated_at) == before


def test_a_rebuild_keeps_the_models_notes_and_never_calls_it():
    model = Wordy()
    model.is_throttled = False
    rig = Rig(summarizer=model)
    rig.append("s", tasks(8), policy={"memory_tokens": 500})
    rig.drain()
    notes, calls = [c.notes for c in rig.checkpoints("s")], (len(model.drafted), model.merges)
    assert model.merges
    rig.sessions.rebuild("s", 1)
    rig.drain()
    assert (rig.state("s").pending, len(model.drafted), model.merges) == (0, *calls)
    assert [c.notes for c in rig.checkpoints("s")] == notes


def test_two_pods_take_turns_at_a_rebuild(postgres, open_store, built):  # noqa: F811
    url = postgres.url(postgres.emptied_database())
    one, other = compacted(open_store(url)), Rig(open_store(url))
    assert memory(other) == memory(one)
    one.sessions.rebuild("s", 1)
    for pod in (other, one, other):
        assert pod.compactor.step()
    assert "Build 6." in memory(one) == memory(other)


def test_a_rewind_during_a_rebuild_leaves_a_session_that_goes_on(database):  # noqa: F811
    rig = compacted(database)
    rig.sessions.rebuild("s", 1)
    rig.compactor.step()
    rig.sessions.rewind("s", 12)
    rig.append("s", tasks(2, "new"))
    rig.drain()
    assert (rig.state("s").pending, rig.state("s").committed) == (0, 4)
    assert all(label in memory(rig) for label in ("t0", "t1", "t2", "new0")) and "t3" not in memory(rig)
    assert len(found(rig, "checked")) == 10


def test_a_delete_during_a_rebuild_leaves_no_job(database):  # noqa: F811
    rig = compacted(database)
    rig.sessions.rebuild("s", 1)
    rig.sessions.delete("s")
    assert not rig.compactor.step() and not jobs.backlog(database).pending


def test_a_restart_during_a_rebuild_finishes_it_and_adds_no_scrap(built):
    rig = compacted()
    before = listed(rig)
    rig.sessions.rebuild("s", 1)
    assert jobs.claim(rig.database, 600, jobs.ModelState.READY)
    rig.end_delays()
    restarted = Rig(rig.database)
    restarted.drain()
    assert "Build 6." in memory(restarted) and listed(restarted) == before


def test_a_watcher_is_not_told_of_reopened_checkpoints_as_new():
    rig = compacted()
    rig.sessions.rebuild("s", 1)
    assert not _Watcher(rig.database, DEFAULT_TENANT, "s").next_event().checkpoints


def test_an_export_taken_during_a_rebuild_is_finished_where_it_is_imported(database, built):  # noqa: F811
    source, target = compacted(summarizer=Model()), Rig(database)
    source.sessions.rebuild("s", 1)
    source.compactor.step()
    import_session(target.sessions, exported(source), dry_run=False)
    assert (target.state("s").pending, memory(target), exported(target)) == (2, memory(source), exported(source))
    target.drain()
    assert built == [1, 2, 3, 1, 2, 3]
    assert "Build 6." in memory(target) and "Notes on t2." in memory(target)
    assert listed(target) == listed(source)


def test_an_import_refuses_a_memory_that_carries_what_is_not_there():
    *start, last, end = map(json.loads, exported(compacted()))
    last["committed"]["memory"][1] = [[1, "rules", True, 10, 0, 9]]
    with pytest.raises(InvalidInput, match="checkpoint 3 carries"):
        import_session(Rig().sessions, map(json.dumps, [*start, last, end]), dry_run=False)


def format_1_export(session_id):
    texts = gzip.decompress((FORMAT_1 / "export.jsonl.gz").read_bytes()).decode().split("\n")
    start = next(number for number, text in enumerate(texts) if f'"session_id":"{session_id}"' in text)
    return texts[start : next(n for n in range(start, len(texts)) if texts[n].startswith('{"type":"end"')) + 1]


def is_current(rig, session_id="chat"):
    return look_at(rig.sessions, session_id, lambda held: building.is_current(held.archive.merge_state(1)))


def test_an_export_of_format_1_is_rebuilt(database):  # noqa: F811
    rig = Rig(database)
    import_session(rig.sessions, format_1_export("chat"), dry_run=False)
    assert (rig.state("chat").pending, is_current(rig)) == (1, False)
    rig.drain()
    assert is_current(rig) and "as the stand-in model tell" in memory(rig, "chat")


@pytest.fixture
def upgraded(tmp_path):
    """Opens a copy of the store of schema 1, after running a script on it."""

    def start(script="", summarizer=None):
        path = tmp_path / "old.db"
        path.write_bytes(gzip.decompress((FORMAT_1 / "store.db.gz").read_bytes()))
        with closing(apsw.Connection(str(path))) as connection:
            connection.execute(script)
        return Rig(held.enter_context(closing(open_file(path))), summarizer)

    with ExitStack() as held:
        yield start


def copies_of_chat(count):
    """They are named copy-1 and so on. The session "chat" has the key 1."""
    script = ""
    for table in ("sessions", "messages", "checkpoints", "memories"):
        key, name = ("key", ", id = 'copy-{0}'") if table == "sessions" else ("session_key", "")
        copying = (
            f"CREATE TEMP TABLE copy AS SELECT * FROM dreamd_{table} WHERE {key} = 1;"
            f"UPDATE copy SET {key} = 100 + {{0}}{name};"
            f"INSERT INTO dreamd_{table} SELECT * FROM copy; DROP TABLE copy;"
        )
        script += "".join(copying.format(number) for number in range(1, count + 1))
    return script


def test_an_upgrade_rebuilds_an_idle_session_once_and_keeps_its_times(upgraded):
    rig = upgraded()
    before = listed(rig, "chat"), records.find(rig.database, DEFAULT_TENANT, "chat").updated_at
    Upgrade(rig.sessions).step()
    rig.drain()
    assert is_current(rig) and "as the stand-in model tell" in memory(rig, "chat")
    assert (listed(rig, "chat"), records.find(rig.database, DEFAULT_TENANT, "chat").updated_at) == before
    Upgrade(Rig(rig.database).sessions).step()
    assert not rig.compactor.step()


def test_an_upgrade_takes_a_few_sessions_at_a_time_and_those_in_use_first(upgraded):
    rig = upgraded(copies_of_chat(20))
    rig.drain()
    upgrade = Upgrade(rig.sessions)
    upgrade.step()
    upgrade.step()
    assert jobs.backlog(rig.database).pending == 8

    context_of(rig.sessions, "copy-19")
    rig.append("copy-20", [user("Go on.")])
    upgrade.step()
    rig.append("new", tasks(2))
    for _ in range(3):
        rig.compactor.step()
    assert is_current(rig, "copy-19") and is_current(rig, "copy-20") and rig.state("new").committed

    for _ in range(2):
        rig.drain()
        upgrade.step()
    rig.drain()
    assert all(is_current(rig, f"copy-{number}") for number in range(1, 21))


def test_a_branch_that_is_set_aside_before_the_upgrade_is_rebuilt_on_return(upgraded):
    rig = upgraded()
    log = rig.history("chat")
    rig.sessions.rewind("chat", 1)
    rig.append("chat", [user("Go on.")])
    restarted = Rig(rig.database)
    context_of(restarted.sessions, "chat")
    Upgrade(restarted.sessions).step()
    restarted.sessions.rewind("chat", 0, branch=1)
    assert "as the stand-in model tell" in memory(restarted, "chat") and not is_current(restarted)
    restarted.drain()
    assert is_current(restarted) and restarted.history("chat") == log


def test_a_damaged_session_does_not_hold_up_the_upgrade(upgraded):
    rig = upgraded(copies_of_chat(1) + "UPDATE dreamd_sessions SET state = x'00' WHERE key = 1")
    Upgrade(rig.sessions).step()
    rig.drain()
    assert is_current(rig, "copy-1")


def test_a_job_that_meets_an_outdated_memory_rebuilds_its_session_and_drafts_once(upgraded):
    rig = upgraded("UPDATE dreamd_sessions SET cuts = 0 WHERE committed = 0", model := Model())
    rig.append("chat", [*task("gulls", 9_000), *task("nets")])
    rig.drain()
    assert (is_current(rig), rig.state("chat").pending, len(model.drafted)) == (True, 0, 1)
    assert not records.outdated(rig.database, 0, 9)


@pytest.mark.parametrize(("summarizer", "is_kept"), [("builtin", False), ("stand-in", True)])
def test_of_old_notes_and_drafts_only_a_models_are_kept(upgraded, summarizer, is_kept):
    rig = upgraded(f"UPDATE dreamd_checkpoints SET summarizer = '{summarizer}', notes = CAST('Old words.' AS BLOB)")
    Upgrade(rig.sessions).step()
    rig.drain()
    for session_id in ("chat", "pending"):
        assert ("Old words." in memory(rig, session_id)) == is_kept
        assert rig.checkpoints(session_id)[-1].summarizer == summarizer


@pytest.mark.parametrize(
    "change",
    [lambda sessions: sessions.rewind("s", 15), lambda sessions: sessions.update("s", {"keep_tasks": 2}, {})],
    ids=["rewind", "policy"],
)
def test_a_view_that_is_made_afresh_during_a_rebuild_still_has_a_memory(change):
    rig = compacted()
    rig.sessions.rebuild("s", 1)
    change(rig.sessions)
    assert "t0" in memory(rig)
