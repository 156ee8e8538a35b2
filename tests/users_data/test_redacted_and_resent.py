"""A caller that still has the redacted text sends it again, in a sync, a pin or a prompt."""

import json

import pytest

from dreamd_server.formats.redacting import MARK
from dreamd_server.sessions import forking
from dreamd_server.sessions.requests import Posted, Spec, Write
from dreamd_server.store.redacting import Redacted
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, system, user
from tests.core.rig import sessions_on
from tests.sessions.branching import Branching, tasks
from tests.users_data.rig import CHAT, HIDDEN, SAID, SECRET, all_that_is_shown, remove, talked


def test_a_sync_goes_on_without_storing_it_again(database):
    session = talked(database, "sync")
    remove(session)
    session.rig.start(database)
    assert session.sync([*CHAT, user("More.")], bodies=1).matched == len(CHAT)
    assert session.sync([*CHAT, user("More."), answer("Yes.")]).matched == len(CHAT) + 1
    assert session.branches() == [] and SECRET not in all_that_is_shown(session)


def test_a_long_list_is_not_looked_up_again_at_each_sync_until_the_next_redaction(database, monkeypatch):
    session, chat = Branching(database), [*CHAT, *tasks(150, first=5)]
    session.sync(chat)
    remove(session)
    session.sync(chat, bodies=1)
    looked_up, key_for = [], Redacted.key_for
    monkeypatch.setattr(Redacted, "key_for", lambda self, key: looked_up.append(key) or key_for(self, key))
    assert session.sync([*chat, user("More.")], bodies=1).matched == len(chat)
    assert 0 < len(looked_up) < len(chat) / 2

    marked = [message | {"cache_control": {"type": "ephemeral"}} if message is SAID else message for message in chat]
    session.sync(marked)  # its new key leads to the redacted message from now on
    assert session.sync(marked, bodies=1).matched == len(chat)
    remove(session, "Noted")
    assert session.sync(chat, bodies=1).matched == len(chat)
    assert HIDDEN in session.log() and answer(f"{MARK}.") in session.log()


@pytest.mark.parametrize(
    "resent",
    [[user("An edit."), *CHAT[1:]], CHAT[2:], [*CHAT[:4], SAID | {"cache_control": {"type": "ephemeral"}}, *CHAT[5:]]],
    ids=["behind an edit", "in a sliding window", "with a cache marker"],
)
def test_a_sync_cannot_bring_it_back_in_another_place_or_form(database, resent):
    session = talked(database, "sync")
    remove(session)
    session.sync(resent)
    assert len(session.log()) == len(resent) and HIDDEN in session.log()
    assert session.sync([*resent, user("More.")], bodies=1).matched == len(resent)
    session.settled()
    assert SECRET not in all_that_is_shown(session)


def test_a_sync_still_finds_each_branch_and_each_version_of_the_prompt(database):
    session = Branching(database)
    prompts = [system(f"Version {number} for {SECRET}.") for number in range(2)]
    lists = [[prompts[0], *CHAT], [prompts[1], *CHAT], [prompts[1], *CHAT[:6], user("Aside."), answer("Ok.")]]
    for messages in lists:
        session.sync(messages)
    remove(session)
    stored = session.stored_messages()
    for messages in lists:
        assert session.sync(messages, bodies=0).matched == len(messages)
        assert session.log()[0] == system(messages[0]["content"].replace(SECRET, MARK))
    assert session.stored_messages() == stored and SECRET not in all_that_is_shown(session)


def test_an_edit_of_the_redacted_message_is_stored(database):
    session = talked(database, "sync")
    remove(session, sequences=[5])
    session.sync([*CHAT[:4], user("Use PayPal instead.")])
    assert session.log()[-1] == user("Use PayPal instead.")


def test_a_sync_cannot_bring_it_back_after_an_export_and_an_import(database, open_store):
    session = talked(database, "sync")
    remove(session)
    moved = Branching(open_store("memory"))
    import_session(moved.rig.sessions, iter(session.exported()), dry_run=False)
    assert moved.sync([*CHAT, user("More.")], bodies=1).needs_messages
    assert moved.sync([*CHAT, user("More.")], bodies=len(CHAT) - 3).matched == len(CHAT)
    assert moved.branches() == [] and SECRET not in all_that_is_shown(moved)


def test_a_fork_knows_what_was_redacted(database):
    session = talked(database, "sync")
    remove(session)
    for last_sequence in (None, 2):
        forking.fork(session.rig.sessions, "s", fork_id := f"fork at {last_sequence}", last_sequence)
        fork = Branching(database, id=fork_id)
        fork.sync(CHAT)
        fork.settled()
        assert len(fork.log()) == len(CHAT) and SECRET not in all_that_is_shown(fork)


def test_a_repeated_pin_or_prompt_does_not_bring_it_back_but_a_new_message_may_say_it(database):
    session = Branching(database)
    pin, spec = Posted(json.dumps(SAID), "profile"), Spec(prompt=json.dumps(system(f"Serve {SECRET}.")))
    for _ in range(2):
        session.rig.sessions.write(Write(session_id="s", messages=[pin], spec=spec))
        assert len(session.log()) == 2
        remove(session)
    assert SECRET not in all_that_is_shown(session)
    session.append([SAID])
    assert session.log()[-1] == SAID


def test_a_retried_append_is_still_a_repeat(database):
    session = Branching(database)
    session.append([SAID], request_id="r")
    remove(session)
    session.append([SAID], request_id="r")
    assert session.log() == [HIDDEN]


def pin(session, name, text):
    session.rig.sessions.write(Write(session_id=session.id, messages=[Posted(json.dumps(user(text)), name)]))


def test_a_repeated_pin_gets_its_own_redacted_text(database):
    session = talked(database, chat=[user("Hi.")])
    for verdict in ("denied", "approved"):
        session.rewind(1)
        pin(session, "case", f"Refund {verdict} for {SECRET}.")
    remove(session)
    remove(session, "Refund")
    forking.fork(session.rig.sessions, "s", "fork", 1)
    for each, name in ((session, "case"), (session, "copy"), (Branching(database, id="fork"), "case")):
        pin(each, name, f"Refund approved for {SECRET}.")
        assert each.log()[-1] == user(f"{MARK} approved for {MARK}.")


def test_a_prompt_and_a_branch_stay_redacted_after_an_import(database, open_store):
    spec, moved = Spec(prompt=json.dumps(system(f"Serve {SECRET} well."))), open_store("memory")
    appended, synced = Branching(database, id="appended"), talked(database, "sync")
    appended.append([user("Hi.")], spec=spec)
    synced.sync([*CHAT[:2], user("Aside.")])
    for session in (appended, synced):
        remove(session)
        import_session(sessions_on(moved), iter(session.exported()), dry_run=False)
    appended, synced = Branching(moved, id="appended"), Branching(moved)
    appended.append([answer("Hello.")], spec=spec)
    assert synced.sync(CHAT).matched == len(CHAT)
    assert len(appended.log()) == 3 and SECRET not in all_that_is_shown(appended) + all_that_is_shown(synced)


@pytest.mark.parametrize("asked", [SAID, user("What is my card?")])
def test_the_reply_that_a_sync_has_yet_to_bring_is_redacted_even_after_a_side_request(database, asked):
    session, chat = Branching(database), [*tasks(1), asked]
    session.sync(chat)
    remove(session)
    session.sync([*tasks(1), user("Aside.")])
    for more in ([user("Thanks.")], [user("Thanks."), answer("Bye.")]):
        session.sync([*chat, answer(f"It is {SECRET}."), *more])
        assert session.log()[3] == answer(f"It is {MARK}.")
    assert len(session.branches()) == 1 and SECRET not in all_that_is_shown(session)


@pytest.mark.parametrize("how", ["append", "sync"])
@pytest.mark.parametrize(("said", "times"), [(user("Yes."), 1), (user("Please go on with all of that."), 2)])
def test_emptying_common_words_leaves_them_where_they_are_said_again(database, how, said, times):
    chat = [said, answer("Done.")] * times
    session = talked(database, how, chat)
    assert remove(session, sequences=[1]).messages == 1
    session.append([said]) if how == "append" else session.sync([*chat, said], bodies=1)
    assert session.log() == [user(MARK), *chat[1:], said] and session.branches() == []


def test_a_message_that_was_said_twice_stays_redacted_after_an_import(database, open_store):
    chat = [SAID, answer("Again?"), SAID]
    session, moved = talked(database, "sync", chat), Branching(open_store("memory"))
    remove(session)
    import_session(moved.rig.sessions, iter(session.exported()), dry_run=False)
    assert moved.sync(chat).matched == 3 and SECRET not in all_that_is_shown(moved)


def test_a_fork_redacts_the_reply_that_its_source_was_waiting_for(database):
    session = talked(database, "sync", [SAID])
    remove(session)
    forking.fork(session.rig.sessions, "s", "fork", None)
    session.id = "fork"
    session.sync([SAID, answer(f"It is {SECRET}.")])
    assert session.log() == [HIDDEN, answer(f"It is {MARK}.")]
