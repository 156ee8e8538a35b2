"""Redacts something at the end of each random session of the model-based test, which has every provider's shapes."""

import json
import random
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace

from dreamd_server.formats.redacting import Text
from dreamd_server.sessions import forking
from dreamd_server.sessions.redacting.finding import Target
from dreamd_server.sessions.redacting.service import redact
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store.sqlite.database import open_in_memory
from dreamd_server.transfer.importing import import_session
from tests.core.rig import MARK, sessions_on
from tests.model import machine, promises, stories
from tests.sessions.branching import Branching


def redact_something(run, chance, seen):
    log, sessions = run.conversation.log, run.rig.sessions
    if not (marked := [(sequence, said) for sequence, said in enumerate(log, 1) if MARK.search(said.json)]):
        return
    sequence, said = chance.choice(marked)
    mark = chance.choice(MARK.findall(said.json))
    stored = {line.get("json", "") for line in map(json.loads, run.stored.exported())}
    is_whole = sum(mark in text for text in stored) == 1 and chance.random() < 0.5
    assert redact(sessions, run.id, Target(sequences=[sequence]) if is_whole else Target(Text(mark))).messages
    seen["whole" if is_whole else "text"] += 1

    def check():
        if context := run._context():
            assert mark not in str(promises.texts(context))
            assert promises.texts(context) == promises.texts(run._context(sessions_on(run.rig.database)))
            promises.check_request(run.conversation, context, run.policy["max_context_tokens"])
        assert mark not in str(run.stored.exported())

    check()
    run.rig.summarizer.failure, run.rig.now = None, run.rig.now + 10**6
    run.rig.settle()
    check()
    check_sizes_against_an_import(run)
    forking.fork(sessions, run.id, f"{run.id} fork", None)
    sessions.delete(f"{run.id} fork")
    if run.is_synced:
        messages, keys = [Posted(said.json) for said in log], [said.key for said in log]
        assert sessions.write(Write(session_id=run.id, messages=messages, keys=keys)).matched == len(log)
        assert mark not in str(run.stored.exported())
        seen["synced"] += 1


def check_sizes_against_an_import(run):
    """An import counts everything anew."""

    def sizes(session):
        entries = [(e.facts, replace(e.place, history_tokens=0)) for e in session.rig.log(run.id)]
        return entries, [each.segment for each in session.rig.checkpoints(run.id) if not each.is_scrap]

    with closing(open_in_memory(256)) as database:
        moved = Branching(database, id=run.id)
        import_session(moved.rig.sessions, iter(run.stored.exported()), dry_run=False)
        assert sizes(moved) == sizes(run.stored), json.dumps(run.stored.log())[:2_000]


@pytest.mark.parametrize("story", [None, *stories.ALL])
def test_a_redaction_leaves_a_sound_session_without_the_text(monkeypatch, story):
    chance, seen, teardown = random.Random(story), Counter(), machine.Machine.teardown

    def redact_and_end(run):
        if hasattr(run, "conversation"):
            redact_something(run, chance, seen)
        teardown(run)

    monkeypatch.setattr(machine.Machine, "teardown", redact_and_end)
    machine.run(lambda: open_in_memory(256), 2 if story else 12, False, False, story and stories.ALL[story])
    assert seen if story else seen.keys() == {"whole", "text", "synced"}
