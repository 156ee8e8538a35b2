"""What a redaction removes, and what it leaves."""

import json

import pytest

from dreamd_server.errors import InvalidInput, MovedOn, WrongState
from dreamd_server.formats.redacting import MARK
from dreamd_server.sessions import correcting
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.transfer.exporting import export
from tests.chat import answer, calls, result, system, user
from tests.core.rig import sessions_on
from tests.looking import context_of
from tests.sessions.branching import Branching, key, tasks
from tests.users_data.rig import CHAT, HIDDEN, SAID, SECRET, all_that_is_shown, remove, talked


@pytest.mark.parametrize("how", ["append", "sync"])
@pytest.mark.parametrize("target", [{}, {"sequences": [5]}])
def test_redacted_text_is_gone_at_once_and_the_memory_is_then_built_again(database, how, target):
    session = talked(database, how)
    assert SECRET in str(session.context())
    assert remove(session, **target).messages == 1
    assert SECRET not in all_that_is_shown(session)
    assert all(words in str(session.context()) for words in ("mark1x", "summarised again"))

    context = str(session.settled())
    assert all(f"mark{number}x" in context for number in range(5)) and "summarised again" not in context
    assert SECRET not in all_that_is_shown(session)
    assert session.log() == [(user(MARK) if target else HIDDEN) if message == SAID else message for message in CHAT]


def test_only_the_notes_of_a_model_that_read_it_are_dropped(database):
    session = talked(database, chat=[*tasks(1), SAID, answer("Noted."), *tasks(3, first=1)])
    remove(session)
    session.settled()
    assert [c.summarizer for c in session.rig.checkpoints("s")] == ["scripted", "builtin", "scripted", "scripted"]

    remove(session, "I checked mark1x")  # the last round of a segment leads into the next
    session.settled()
    assert [c.summarizer for c in session.rig.checkpoints("s")] == ["scripted", "builtin", "builtin", "builtin"]


def test_a_dry_run_counts_and_changes_nothing(database):
    session = talked(database)
    before = session.exported()
    assert remove(session, dry_run=True) == (1, 1)
    assert session.exported() == before


def test_a_draft_in_flight_cannot_bring_it_back(database):
    session = Branching(database)
    session.append([SAID, answer("Noted."), *tasks(1)])
    session.rig.summarizer.meanwhile = lambda: remove(session)
    session.settled()
    assert session.drafts == 2
    assert SECRET not in all_that_is_shown(session) and MARK in str(session.context())


def test_redacted_text_is_gone_from_every_branch_and_a_branch_is_built_again_when_the_log_returns(database):
    session = talked(database)
    session.rewind(4)
    session.append([user(f"Another {SECRET}."), answer("Fine."), *tasks(2, first=7)])
    session.settled()
    assert remove(session).messages == 2
    assert SECRET not in all_that_is_shown(session)
    session.rewind(branch=1)
    assert "mark3x" in str(session.settled()) and SECRET not in all_that_is_shown(session)


def test_a_text_on_a_side_branch_leaves_the_logs_memories_alone(database):
    session = talked(database)
    session.rewind(4)
    session.append(tasks(3, first=7))
    before = session.settled()
    remove(session, sequences=[5], branch=1)
    assert session.context() == before and session.log(branch=1)[4] == user(MARK)


def test_sizes_are_those_of_a_session_that_never_had_it(database):
    long = "4111 " * 300
    chat = [system(f"Be kind to {long}"), user(long), calls("c"), result("c", f"{long}!"), answer("Ok."), *tasks(3)]
    session = talked(database, chat=chat)
    remove(session, long)
    twin = talked(database, id="twin", chat=session.log())

    def sizes(of):
        entries = [(entry.facts, entry.place) for entry in of.rig.log(of.id)]
        return entries, [checkpoint.segment for checkpoint in of.rig.checkpoints(of.id)]

    assert sizes(session) == sizes(twin)


def test_no_hash_of_it_is_exported(database):
    """Two sessions that differ only in what was redacted have no field in which a guess could be tested."""
    session = talked(database, "sync")

    def hashes():
        lines = [json.loads(line) for line in session.exported()]
        messages = [line for line in lines if line["type"] == "message"][4:]
        calls_made = [line["call"][3] for line in lines if line["type"] == "call"][4:]
        return {key(SAID) if messages[0]["key"] == key(SAID) else "", *(m["digest"] for m in messages), *calls_made}

    before = hashes() | {json.loads(session.exported()[0])["standing"]["appended_digest"]}
    remove(session)
    assert len(before) > 10
    assert [digest for digest in before if digest and digest in str(session.exported())] == []


def test_redacted_text_is_gone_from_notes_and_instructions(database):
    session = Branching(database, dream_tokens=10**6)
    session.append(tasks(3))
    session.rig.sessions.compact("s", f"Keep {SECRET}.")
    correcting.add_note(session.rig.sessions, "s", f"The card is {SECRET}.")
    session.settled()
    session.append([user("Go on.")])
    assert remove(session) == (0, 2)
    assert f"The card is {MARK}." in str(session.settled()) and SECRET not in all_that_is_shown(session)


def test_calls_and_results_stay_paired(database):
    id = f"call_{SECRET}"
    session = Branching(database)
    session.append([user("Pay."), calls(id)])
    with pytest.raises(WrongState, match="waiting for its result"):
        remove(session)
    session.append([result(id), calls("next")])
    remove(session)
    remove(session, sequences=[4])
    session.append([result("next")])
    _, call, output, *rest = map(json.loads, session.context())
    assert call["tool_calls"][0]["id"] == output["tool_call_id"] and rest == [calls("next"), result("next")]
    assert SECRET not in all_that_is_shown(session)


def test_another_server_stops_serving_it(database):
    session, other = talked(database, chat=[SAID]), sessions_on(database)
    cursor = context_of(other, "s").cursor
    remove(session)
    seen = context_of(other if database.is_shared else session.rig.sessions, "s", cursor)
    assert (seen.reused, [json.loads(served.json) for served in seen.messages]) == (0, [HIDDEN])


def test_an_export_that_a_redaction_overtakes_fails(database):
    session = talked(database)
    lines = export(database, DEFAULT_TENANT, "s")
    next(lines)
    remove(session)
    with pytest.raises(MovedOn, match="redacted during its export"):
        list(lines)


def test_a_sequence_past_the_end_redacts_nothing(database):
    session = talked(database, chat=[SAID])
    with pytest.raises(InvalidInput, match="no message 2"):
        remove(session, sequences=[1, 2])
    assert session.log() == [SAID]


def test_a_text_that_is_part_of_the_mark_is_redacted_once(database):
    session = talked(database, chat=[user("Ask ted.")])
    assert [remove(session, "ted").messages for _ in range(2)] == [1, 0]
    assert session.log() == [user(f"Ask {MARK}.")]


def test_emptying_a_message_empties_its_copy_further_along_another_branch(database):
    session = talked(database, "sync")
    session.sync([user("First."), answer("Yes?"), *CHAT])
    assert remove(session, sequences=[7]).messages == 2
    assert SECRET not in all_that_is_shown(session)
