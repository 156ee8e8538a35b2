"""What a sync or a rewind sets aside, and coming back to it."""

import json

import pytest

from dreamd_server.errors import InvalidInput, NotFound
from dreamd_server.formats import Format
from dreamd_server.store import jobs
from dreamd_server.store.records import DEFAULT_TENANT
from dreamd_server.transfer import lines
from dreamd_server.transfer.exporting import export
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, system, task, user
from tests.core.speakers import ANTHROPIC
from tests.looking import context_of
from tests.postgres.conftest import open_store, postgres  # noqa: F401
from tests.sessions.branching import Branching, tasks
from tests.store.conftest import database  # noqa: F401

MAIN = tasks(6)


@pytest.fixture
def session(database):  # noqa: F811
    return Branching(database)


@pytest.fixture
def start(open_store):  # noqa: F811
    return lambda **options: Branching(open_store("memory"), **options)


def synced_step_by_step(session, messages):
    """The settled context after each message."""
    return [session.sync(messages[:length]) and session.settled() for length in range(1, len(messages) + 1)]


def test_what_a_list_lacks_is_set_aside_and_shown_only_when_asked_for(session):
    synced_step_by_step(session, MAIN)
    trimmed = [MAIN[0], *MAIN[-3:], user("And now?")]
    assert session.sync(trimmed).set_aside == 11
    assert "mark2x" not in str(session.settled())
    assert (session.log(), session.log(1), session.branches()) == (trimmed, MAIN, [(1, 2, 12)])
    assert (session.found("mark2x", set_aside=False), session.found("mark2x")) == ([], [(1, 5), (1, 6)])
    assert session.found("mark0x") == [(0, 1), (1, 2)]
    assert session.found("ark2") == [(1, 5), (1, 6)]


def test_each_prefix_of_a_branch_gives_the_context_that_it_gave_before(session):
    contexts = synced_step_by_step(session, MAIN)
    drafts = session.drafts
    for length in (12, 7, 8, 3, 10):
        session.sync([user("Something else.")])
        assert session.sync(MAIN[:length], bodies=0).matched == length
        assert session.settled() == contexts[length - 1]
    assert (session.drafts, session.stored_messages()) == (drafts, 13)


def test_a_list_that_extends_a_branch_goes_on_in_it(session):
    synced_step_by_step(session, MAIN)
    session.sync([*MAIN[:4], user("Aside.")])
    drafts = session.drafts
    assert session.sync(MAIN + tasks(1, 6), bodies=2).set_aside == 1
    assert "mark5x" in session.settled()[0]
    assert (session.drafts, session.stored_messages(), session.branches()) == (drafts + 1, 15, [(2, 5, 5)])


def test_a_rewind_goes_back_to_a_branch_whole_or_in_part(session):
    contexts = synced_step_by_step(session, MAIN)
    session.sync([*MAIN[:3], answer("Other.")])
    other = session.settled()
    assert (session.rewind(branch=1), session.settled()) == (12, contexts[-1])
    assert (session.rewind(branch=2), session.settled()) == (4, other)
    assert (session.rewind(9, branch=1), session.settled()) == (9, contexts[8])
    assert session.branches() == [(1, 10, 12), (2, 4, 4)]
    with pytest.raises(NotFound, match="no branch 3"):
        session.rewind(branch=3)
    with pytest.raises(InvalidInput, match="branch 2 runs from 0 to 4"):
        session.rewind(5, branch=2)


@pytest.mark.parametrize("at_once", [1, 3, 12])
def test_the_same_messages_appended_after_a_rewind_are_the_same_branch(session, at_once):
    contexts = [session.append([message]) and session.settled() for message in MAIN]
    drafts = session.drafts
    for _ in range(2):
        session.rewind(0)
        session.append([user("Something else.")])
        session.rewind(0)
        for first in range(0, len(MAIN), at_once):
            session.append(MAIN[first : first + at_once])
            assert session.settled() == contexts[first + at_once - 1]
    assert (session.drafts, session.stored_messages(), session.branches()) == (drafts, 13, [(2, 1, 1)])


def test_side_branches_share_a_checkpoint_that_they_cut_alike(session):
    synced_step_by_step(session, MAIN)
    drafts = session.drafts
    for number in range(5):
        session.sync(MAIN + task(f"side {number}"))
        assert "mark5x" in session.settled()[0]
    assert session.drafts == drafts + 1


def test_a_branch_that_is_set_aside_starts_no_job_until_the_log_returns(session):
    session.sync(MAIN)
    session.sync([user("Something else.")])
    assert not session.rig.compactor.step() and not jobs.backlog(session.rig.database).pending
    session.sync(MAIN)
    assert "mark4x" in session.settled()[0]


def test_a_draft_that_ends_after_its_branch_was_left_is_kept_for_that_branch(session):
    session.sync(MAIN[:4])
    session.rig.summarizer.meanwhile = lambda: session.sync(tasks(2, 8))
    assert "mark0x" not in str(session.settled())
    session.sync(MAIN[:4])
    assert "Saw mark0x" in session.settled()[0]
    assert session.drafts == 2


def test_a_rebuild_reaches_a_branch_when_the_log_returns_to_it(session, monkeypatch):
    session.sync(MAIN)
    before = session.settled()
    session.sync(MAIN[:5] + tasks(2, 8)[1:])
    session.settled()
    built, committing = [], jobs.committing
    monkeypatch.setattr(
        jobs, "committing", lambda job, *rest: built.append(job.segment.number) or committing(job, *rest)
    )
    session.rig.sessions.rebuild("s", 3)
    session.settled()
    assert built == [2, 3]
    assert session.sync(MAIN) and session.context() == before == session.settled()
    assert built == [2, 3, 3, 4, 5]


def test_a_request_id_counts_while_its_messages_are_on_the_log(start):
    session = start()
    session.append([user("One.")], request_id="a")
    session.rewind(0)
    session.append([user("Two.")], request_id="b")
    session.rewind(branch=1)
    session.append([user("One.")], request_id="a")
    session.append([user("Three.")], request_id="b")
    assert session.log() == [user("One."), user("Three.")]


def test_a_reply_keeps_its_thinking_across_a_side_request(start):
    session, asked = start(format=Format.ANTHROPIC), ANTHROPIC.user("Tides?")
    session.sync(asked)
    session.sync(ANTHROPIC.user("Give this chat a title."))
    session.sync(asked + ANTHROPIC.answer("High.", "Hm.") + ANTHROPIC.user("When?"))
    assert "Hm." in session.context()[1]


def test_a_changed_prompt_keeps_its_place_and_every_checkpoint(session):
    prompts = [system(f"It is hour{hour}x." + " Now." * hour) for hour in range(3)]
    session.sync([prompts[0], system("Be brief."), *MAIN])
    before, drafts = session.settled(), session.drafts
    for prompt in (prompts[1], prompts[2], prompts[0], prompts[1]):
        said = [prompt, system("Be brief."), *MAIN]
        assert session.sync(said).set_aside == 0
        assert (session.log(), session.settled()) == (said, [json.dumps(prompt), *before[1:]])
    assert (session.drafts, session.stored_messages(), session.branches()) == (drafts, 16, [(2, 1, 1), (4, 1, 1)])
    assert [session.found(f"hour{hour}x") for hour in range(3)] == [[(2, 1)], [(0, 1)], [(4, 1)]]
    assert (session.found("hour0x", set_aside=False), session.log(2), session.log(4)) == ([], prompts[:1], prompts[2:])
    history = context_of(session.rig.sessions, "s").usage.history_tokens
    assert history == sum(entry.facts.tokens for entry in session.rig.log("s"))


def test_only_a_new_prompt_needs_its_body(start):
    session = start()
    session.sync([system("A."), system("B."), *MAIN])
    asked = session.sync([system("A."), system("C."), *MAIN], bodies=0)
    assert (asked.needs_messages, asked.matched) == (True, 1)
    session.sync([system("A."), system("C."), *MAIN], bodies=13)
    assert not session.sync([system("A."), system("B."), *MAIN], bodies=0).needs_messages
    assert session.log()[1] == system("B.")


def test_a_branch_keeps_the_prompt_that_it_had(start):
    session = start()
    session.sync([system("A."), *MAIN])
    session.sync([system("B."), user("Other.")])
    assert session.log(1) == [system("A."), *MAIN]
    session.rewind(branch=1)
    assert json.loads(session.context()[0]) == system("A.")
    assert (session.rewind(branch=3), session.log()) == (13, [system("B."), *MAIN])


def test_thinking_that_was_bound_to_the_old_prompt_goes(start):
    session, said = start(format=Format.ANTHROPIC), ANTHROPIC.user("Tides?")
    session.sync([system("A."), *said])
    said += ANTHROPIC.answer("High.", "Hm.") + ANTHROPIC.user("When?")
    kept = [session.sync([system(text), *said]) and "Hm." in str(session.context()) for text in ("A.", "B.")]
    assert kept == [True, False]


def test_an_export_holds_every_branch_once_and_imports_them(session, start):
    source = start()
    lists = [
        [system("A."), *MAIN],
        [system("B."), *MAIN[:5], *tasks(3, 8)[1:]],
        [system("B."), *MAIN[:5], *tasks(1, 8)[1:]],
    ]
    lists += [tasks(3, 20), [system("A."), *MAIN[:2], *tasks(3, 30)], lists[1][:-1]]
    for messages in lists:
        source.sync(messages)
        source.settled()
    exported = source.exported()
    assert sum('"type":"message"' in line for line in exported) == source.stored_messages() - 1
    import_session(session.rig.sessions, exported, dry_run=False)
    assert (session.context(), session.branches()) == (source.context(), source.branches())
    assert session.found("checked") == source.found("checked") != []
    for messages in lists:
        assert session.sync(messages, bodies=0).matched == source.sync(messages).matched
        assert (session.settled(), session.branches()) == (source.settled(), source.branches())
    assert (session.drafts, session.stored_messages()) == (0, source.stored_messages())


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        *(
            ("branch", change)
            for change in ({"parent": 9}, {"branch": 0}, {"shared_checkpoints": 9}, {"prompt": {1: 9}})
        ),
        *(("prompt", change) for change in ({"sequence": 2}, {"branch": 1}, {"json": json.dumps(user("B."))})),
    ],
    ids=str,
)
def test_an_import_refuses_a_branch_that_does_not_fit(start, kind, change):
    source, target = start(), start()
    source.sync([system("A."), *MAIN])
    source.sync([system("B."), user("Other.")])
    exported = [line | change if line["type"] == kind else line for line in map(json.loads, source.exported())]
    with pytest.raises(InvalidInput, match="branch"):
        import_session(target.rig.sessions, map(json.dumps, exported), dry_run=False)


def test_an_export_is_of_one_moment_whatever_is_set_aside_meanwhile(start):
    session = start()
    session.sync([system("A."), *MAIN])
    session.sync([system("A."), user("Other.")])
    whole, under_way = session.exported(), export(session.rig.database, DEFAULT_TENANT, "s")
    heading = next(under_way)
    session.sync([system("B."), *MAIN, user("More.")])
    assert [*map(lines.written, [heading, *under_way])] == whole


def reads_of(session, monkeypatch, action):
    """How many queries ran, and how many rows they gave."""
    counts, read_each = [], session.rig.database.read_each

    def counted(query, arguments):
        rows = read_each(query, arguments)
        counts.append(len(arguments) + len(rows))
        return rows

    with monkeypatch.context() as patch:
        patch.setattr(session.rig.database, "read_each", counted)
        action()
    return sum(counts)


def test_side_branches_add_their_own_messages_and_read_little_of_a_long_log(start, monkeypatch):
    session, main = start(dream_tokens=2_000), tasks(300, tokens=100)
    session.sync(main)
    session.settled()
    ((before,),), drafts = session.rig.database.read("store_bytes"), session.drafts

    def side_request_and_back(number):
        session.sync([*main, user(f"Aside {number}.")], bodies=1)
        session.sync([*main[:-1], answer(f"Retry {number}.")], bodies=1)
        session.sync(main, bodies=0)

    most = max(reads_of(session, monkeypatch, lambda n=number: side_request_and_back(n)) for number in range(100))
    session.settled()
    assert 0 < most < len(main) / 10
    assert (session.rig.database.read("store_bytes")[0][0] - before) / 200 < 900  # a message, a run and its calls
    assert session.drafts == drafts


def test_a_retry_reads_no_more_after_hundreds_of_them(start, monkeypatch):
    session = start()

    def retried_task(number):
        end = session.append(task(number)).last_sequence
        session.rewind(end - 1)
        session.append([answer(f"Again {number}.")])

    reads = []
    for number in range(200):
        reads.append(reads_of(session, monkeypatch, lambda n=number: retried_task(n)))
        session.rig.settle()
    assert 0 < max(reads[100:]) <= max(reads[:10])
    assert (session.drafts, len(session.branches()), len(session.log())) == (199, 200, 400)
