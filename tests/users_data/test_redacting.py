import base64
import json

import pytest

from dreamd_server.errors import InvalidInput, MovedOn, WrongState
from dreamd_server.formats import Format
from dreamd_server.formats.redacting import MARK, Text
from dreamd_server.sessions import correcting, forking
from dreamd_server.sessions.history import past
from dreamd_server.sessions.redacting.finding import Target
from dreamd_server.sessions.redacting.service import redact
from dreamd_server.sessions.requests import Posted, Spec, Write
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.store.redacting import Redacted
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, calls, result, system, user
from tests.conversations.world import Agent, World
from tests.core.rig import sessions_on
from tests.looking import context_of, look_at
from tests.sessions.branching import Branching, key, tasks

SECRET = "mark4111x"  # the scripted summariser repeats such a word in its notes
SAID, HIDDEN = user(f"My card is {SECRET}."), user(f"My card is {MARK}.")
CHAT = [*tasks(2), SAID, answer("Noted."), *tasks(3, first=2)]


def remove(session, text=SECRET, dry_run=False, **whole):
    return redact(session.rig.sessions, session.id, Target(**whole) if whole else Target(Text(text)), dry_run)


def past_contexts(session):
    def read(held):
        numbers, count = range(1, held.record.state.account.calls + 1), session.rig.sessions.tokenizer.count
        return [past.context_at(held.record, held.archive, number, count)[1] for number in numbers]

    return look_at(session.rig.sessions, session.id, read)


def all_that_is_shown(session):
    exported = [json.loads(line) for line in session.exported()]
    states = [base64.b64decode(line["committed"]["merge_state"] or "") for line in exported if "committed" in line]
    return str([session.context(), past_contexts(session), exported, states, session.found(SECRET)])


def talked(database, how="append", chat=CHAT, **options):
    session = Branching(database, **options)
    for end in range(1, len(chat) + 1):
        session.append(chat[end - 1 : end]) if how == "append" else session.sync(chat[:end], bodies=1)
        session.settled()
    return session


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


@pytest.mark.parametrize("format", list(Format))
@pytest.mark.parametrize("tasks_before", [0, 5])
def test_a_proxied_request_neither_stores_nor_forwards_it(database, format, tasks_before):
    world = World(database)
    agent = Agent(world, format).tasks(tasks_before)
    agent.task(SECRET)
    agent.tasks(4 - min(tasks_before, 4), "later")
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    assert remove(session).messages > 5
    stored = len(session.log())

    for label in ("next.py", "after a restart"):
        results = len(agent.results)
        agent.task(label, rounds=2)
        assert {each.session_id for each in agent.results[results:]} == {session.id}
        assert all(len(each.bodies) == 1 and SECRET not in each.text for each in agent.results[results:])
        world.start(database)
    assert len(session.log()) > stored and session.branches() == [] and len(world.records()) == 1
    assert SECRET not in all_that_is_shown(session)
    for handle in agent.results[-1].handles:
        assert MARK in world.recall(handle, query="check redacted")


def test_a_harness_that_changes_a_reminder_in_it_does_not_bring_it_back(database):
    world = World(database)
    agent = Agent(world, Format.ANTHROPIC)
    agent.task(SECRET)
    agent.tasks(4)
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    remove(session)
    agent.history[0]["content"] = "<system-reminder>It is late.</system-reminder>\n" + agent.history[0]["content"]
    assert agent.task("next.py").session_id == session.id
    assert len(world.records()) == 1 and SECRET not in all_that_is_shown(session)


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


def test_a_text_that_is_part_of_the_mark_is_redacted_once(database):
    session = talked(database, chat=[user("Ask ted.")])
    assert [remove(session, "ted").messages for _ in range(2)] == [1, 0]
    assert session.log() == [user(f"Ask {MARK}.")]


@pytest.fixture
def redacted_agent(database):
    world = World(database)
    agent = Agent(world, header="a")
    agent.history += [user("Hi."), answer("Hello."), SAID, answer("Noted.")]
    agent.tasks(4)
    session = Branching(database, id=agent.results[-1].session_id)
    session.rig = world
    remove(session)
    return agent


def test_another_caller_with_the_same_opening_may_say_the_same(redacted_agent):
    other = Agent(
        redacted_agent.world, header="b", history=[*redacted_agent.history[:2], user("Well."), answer("Yes?")]
    )
    other.history += [SAID, answer("Noted.")]
    other.tasks(4)
    session = Branching(other.world.database, id=other.results[-1].session_id)
    assert SAID in session.log() and session.branches() == []


def test_neither_a_refusal_nor_a_count_sends_the_original(redacted_agent):
    world = redacted_agent.world
    counted = redacted_agent.ask(user("Count."), only_counts=True)
    world.refuse = lambda body: {"error": {"message": "temperature is out of range"}}
    refused = redacted_agent.ask(user("Go on."))
    assert refused.error and SECRET not in str([counted.bodies, refused.bodies])


def test_a_sliding_window_under_the_same_header_does_not_bring_it_back(redacted_agent):
    for dropped in (2, 0):
        del redacted_agent.history[:dropped]
        assert SECRET not in redacted_agent.task(f"after {dropped}", rounds=1).text
    assert len(records := redacted_agent.world.records()) == 2
    assert all(SECRET not in str(Branching(redacted_agent.world.database, id=each.id).exported()) for each in records)


@pytest.mark.parametrize("how", ["append", "sync"])
@pytest.mark.parametrize(("said", "times"), [(user("Yes."), 1), (user("Please go on with all of that."), 2)])
def test_emptying_common_words_leaves_them_where_they_are_said_again(database, how, said, times):
    chat = [said, answer("Done.")] * times
    session = talked(database, how, chat)
    assert remove(session, sequences=[1]).messages == 1
    session.append([said]) if how == "append" else session.sync([*chat, said], bodies=1)
    assert session.log() == [user(MARK), *chat[1:], said] and session.branches() == []


def test_emptying_a_message_empties_its_copy_further_along_another_branch(database):
    session = talked(database, "sync")
    session.sync([user("First."), answer("Yes?"), *CHAT])
    assert remove(session, sequences=[7]).messages == 2
    assert SECRET not in all_that_is_shown(session)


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
