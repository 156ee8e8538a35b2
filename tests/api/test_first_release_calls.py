"""The requests that the clients of 0.1.0 make, with no spec, and what those clients rely on in the answers."""

import json

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, system, task, user
from tests.sidecar import as_message, refused


def prompt_pin(text):
    return pb.Message(json=json.dumps(system(text)), pin="system")


def parsed(messages):
    return [json.loads(message.json) for message in messages]


@pytest.fixture(params=["call", "stream"])
def append(request, sidecar, session_id):
    """Go and TypeScript append by a call, and Python over a stream."""

    def append(*messages, **fields):
        sent = pb.AppendMessageRequest(
            session_id=session_id, messages=map(as_message, messages), return_context=True, **fields
        )
        if request.param == "call":
            return sidecar.stub.AppendMessage(sent)
        (answered,) = sidecar.stub.StreamAppends(iter([pb.StreamAppendsRequest(append=sent)]))
        return answered.append

    return append


@pytest.fixture
def sync(sidecar, session_id):
    def sync(messages, bodies_from=0, **fields):
        keys, bodies = [message["content"] for message in messages], map(as_message, messages[bodies_from:])
        return sidecar.call("SyncSession", session_id, keys=keys, messages=bodies, return_context=True, **fields)

    return sync


def test_first_append_sets_format_policy_labels_and_prompt(sidecar, session_id, append):
    opening = {"format": "FORMAT_ANTHROPIC", "policy": {"keep_tasks": 3}, "labels": {"user": "u7"}}
    first = append(prompt_pin("Be brief."), user("Hi."), **opening)

    assert (parsed(first.context.system), parsed(first.context.messages)) == ([system("Be brief.")], [user("Hi.")])
    assert (first.last_sequence, first.policy_differs, first.needs_spec) == (2, False, False)
    session = sidecar.session(session_id)
    assert (session.format, session.policy.keep_tasks, session.labels) == (pb.FORMAT_ANTHROPIC, 3, {"user": "u7"})


def test_prompt_that_is_pinned_at_each_opening_is_stored_only_when_it_changes(append):
    cursor = append(prompt_pin("Be brief."), user("Hi.")).context.cursor

    again = append(prompt_pin("Be brief."), answer("Hello."), cursor=cursor)
    changed = append(prompt_pin("Be thorough."))

    assert (again.last_sequence, again.context.reused, parsed(again.context.messages)) == (3, 2, [answer("Hello.")])
    assert parsed(changed.context.messages) == [system("Be thorough."), user("Hi."), answer("Hello.")]
    assert [message.sequence for message in changed.context.messages] == [4, 2, 3]


def test_other_policy_is_reported_until_update_session_applies_it(sidecar, session_id, append):
    append(user("Hi."), policy={"keep_tasks": 2}, labels={"stage": "old", "user": "u7"})

    assert append(answer("Hello."), policy={"keep_tasks": 3}).policy_differs
    assert sidecar.session(session_id).policy.keep_tasks == 2
    updated = sidecar.call("UpdateSession", session_id, policy={"keep_tasks": 3}, labels={"stage": ""}).session
    assert (updated.policy.keep_tasks, updated.labels) == (3, {"user": "u7"})
    assert not append(policy={"keep_tasks": 3}).policy_differs


def test_append_with_its_prompt_can_be_repeated_under_one_request_id(append):
    for _ in range(2):
        assert append(prompt_pin("Be brief."), user("Hi."), request_id="r1", expected_sequence=0).last_sequence == 2


def test_vanished_session_shows_by_an_empty_cursor_or_a_short_log_and_is_opened_anew(sidecar, session_id, append):
    cursor = append(prompt_pin("Be brief."), user("Hi."), answer("Hello.")).context.cursor
    sidecar.call("DeleteSession", session_id)

    assert sidecar.context(session_id, cursor=cursor).cursor == ""
    assert append(user("Again."), cursor=cursor).last_sequence == 1
    assert parsed(append(prompt_pin("Be brief.")).context.messages) == [system("Be brief."), user("Again.")]


def test_rewind_needs_no_request_id_and_the_prompt_can_be_pinned_again(sidecar, session_id, append):
    stale = append(prompt_pin("Be brief."), user("Hi.")).context.cursor
    append(answer("Hello."))
    with refused("ABORTED"):
        sidecar.call("RewindSession", session_id, last_sequence=1, cursor=stale)

    assert sidecar.call("RewindSession", session_id, last_sequence=0).last_sequence == 0

    reopened = append(prompt_pin("Be brief."), user("Again."))
    assert (reopened.last_sequence, parsed(reopened.context.messages)) == (2, [system("Be brief."), user("Again.")])


def test_sync_asks_for_bodies_reports_its_policy_and_follows_an_edit(sidecar, session_id, sync):
    messages = [system("Be brief."), user("A"), answer("B"), user("C")]
    lacking = sync(messages, bodies_from=3)
    assert (lacking.needs_messages, lacking.needs_spec, lacking.matched) == (True, False, 0)
    sync(messages, format="FORMAT_OPENAI_CHAT", policy={"keep_tasks": 2}, labels={"user": "u7"})

    edited = sync([*messages[:3], user("D")], bodies_from=3, policy={"keep_tasks": 3})

    assert (edited.matched, edited.policy_differs) == (3, True)
    assert parsed(edited.context.messages) == parsed(sidecar.history(session_id)) == [*messages[:3], user("D")]
    assert [message.sequence for message in edited.context.messages] == [1, 2, 3, 4]
    assert sidecar.session(session_id).labels == {"user": "u7"}


def test_client_can_recall_by_search_and_list_and_sees_nothing_that_was_rewound(sidecar, session_id, append):
    append(user("Which?"), answer("The walrus, perhaps."))
    sidecar.call("RewindSession", session_id, last_sequence=1)
    append(answer("The walrus, surely."), *task("one", 1_000), *task("two"))
    sidecar.call("CompactSession", session_id, wait=True)
    assert sidecar.session(session_id).memory_last_sequence > 2

    (hit,) = sidecar.call("SearchHistory", session_id, query="walrus", limit=16).hits
    around = sidecar.call("ListMessages", session_id, first_sequence=1, last_sequence=3, page_size=1_000)

    assert (hit.sequence, hit.role, "surely" in hit.snippet) == (2, "assistant", True)
    assert parsed(around.messages) == [user("Which?"), answer("The walrus, surely."), user("Please check one.")]
