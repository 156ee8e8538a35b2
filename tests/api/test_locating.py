"""What the model could see of a message, and the other reads that explain a session."""

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, bulk, system, task, tool_round, user
from tests.sidecar import as_message, refused


def places(sidecar, session_id, *sequences, call=0, branch=0):
    names = [{"sequence": sequence, "branch": branch} for sequence in sequences]
    found = sidecar.call("LocateMessages", session_id, messages=names, call=call).locations
    return [(pb.Place.Name(each.place).removeprefix("PLACE_").lower(), each.checkpoint) for each in found]


def pin(name, text):
    message = as_message(user(text))
    message.pin = name
    return message


def hand_out(sidecar, session_id, messages, **fields):
    sidecar.append(session_id, messages, return_context=True, **fields)
    sidecar.settle(session_id)


def compact(sidecar, session_id):
    sidecar.call("CompactSession", session_id, wait=True)


@pytest.mark.parametrize("role", [pb.MEMORY_ROLE_USER, pb.MEMORY_ROLE_MERGED])
def test_a_message_has_its_place_at_each_call(sidecar, session_id, role):
    policy = {"max_context_tokens": 8_000, "memory_tokens": 500, "memory_role": role}
    hand_out(sidecar, session_id, [system("Be brief."), pin("plan", "Old."), *task("a"), *task("b")], policy=policy)
    compact(sidecar, session_id)
    sidecar.append(session_id, [pin("plan", "New."), user(f"The lease.\n\n{bulk(900)}"), answer(""), *task("c")])
    assert places(sidecar, session_id, 9) == [("dropped", 0)]
    sidecar.append(session_id, task("d"))
    compact(sidecar, session_id)
    hand_out(sidecar, session_id, [user("Read it."), *tool_round(9_000)])

    assert places(sidecar, session_id, 2, 3, 7, call=1) == [("verbatim", 0), ("verbatim", 0), ("not_yet_said", 0)]
    for call in (0, 2):
        assert places(sidecar, session_id, 1, 2, 4, 5, 7, 8, 14, 16, call=call) == [
            ("verbatim", 0),
            ("replaced_pin", 0),
            ("memory", 1),
            ("memory", 2),
            ("verbatim", 0),
            ("carried", 2),
            ("verbatim", 0),
            ("shortened", 0),
        ]


def test_what_the_budget_leaves_out_ahead_of_its_checkpoint_is_left_out(sidecar, session_id):
    chat = [message for number in range(12) for message in (user(f"{number} {bulk(300)}"), answer(bulk(300)))]
    hand_out(sidecar, session_id, chat, policy={"max_context_tokens": 4_000})
    assert places(sidecar, session_id, 2, 24, call=1) == [("left_out", 0), ("verbatim", 0)]


def test_the_same_number_on_another_branch_is_another_message(sidecar, session_id):
    hand_out(sidecar, session_id, [user("Go."), answer("Left."), user("On.")])
    sidecar.call("RewindSession", session_id, last_sequence=1)
    hand_out(sidecar, session_id, [answer("Right."), user("Stop."), answer("Stopped.")])
    seen, unseen = ("verbatim", 0), ("other_branch", 0)
    assert places(sidecar, session_id, 1, 2, 4, call=1) == [seen, unseen, unseen]
    assert places(sidecar, session_id, 1, 2, call=1, branch=1) == [seen, seen]
    assert places(sidecar, session_id, 1, 2, call=2, branch=1) == [seen, unseen]
    sidecar.call("RewindSession", session_id, last_sequence=1)
    assert places(sidecar, session_id, 3, branch=1) == [unseen]
    with refused("NOT_FOUND", "no message 2"):
        places(sidecar, session_id, 2)
    with refused("NOT_FOUND", "no call 3"):
        places(sidecar, session_id, 1, call=3)


def test_each_checkpoint_keeps_its_own_memory_also_on_a_branch(sidecar, session_id):
    sidecar.append(session_id, task("apples"))
    with refused("NOT_FOUND", "no committed checkpoint"):
        sidecar.call("GetCheckpoint", session_id)
    for label in ("pears", "plums"):
        sidecar.append(session_id, task(label))
        compact(sidecar, session_id)
    first, newest = (sidecar.call("GetCheckpoint", session_id, number=number) for number in (1, 0))
    assert "apples" in first.memory and "pears" not in first.memory and first.last_number == 2
    assert newest.memory == sidecar.session(session_id).memory and newest.checkpoint.last_sequence == 4
    sidecar.call("RewindSession", session_id, last_sequence=1)
    assert sidecar.call("GetCheckpoint", session_id, branch=1) == newest
    with refused("NOT_FOUND", "no committed checkpoint 2"):
        sidecar.call("GetCheckpoint", session_id, number=2)


def test_a_thinned_chart_keeps_every_peak_adoption_and_break(sidecar, session_id):
    for number in range(5):
        for message in task(number, 2_000):
            hand_out(sidecar, session_id, [message], policy={"dream_tokens": 0})
    calls = sidecar._all("ListCalls", "calls", session_id)
    spans = sidecar.call("ChartCalls", session_id, spans=4).spans
    assert [(span.first_number, span.last_number) for span in spans] == [(1, 8), (9, 16), (17, 24), (25, 30)]
    for span in spans:
        own = calls[span.first_number - 1 : span.last_number]
        assert span.peak == max(own, key=lambda call: call.context_tokens)
        assert span.least_context_tokens == min(call.context_tokens for call in own)
        assert span.breaks_by_dreamd == sum(call.cache_break == pb.CACHE_BREAK_DREAMD for call in own)
    assert sum(span.adoptions for span in spans) == len({call.checkpoint for call in calls}) - 1 > 1
    (last,) = sidecar.call("ChartCalls", session_id, first_number=30, last_number=99).spans
    assert last.peak == calls[-1] and last.adoptions == (calls[-1].checkpoint > calls[-2].checkpoint)
    assert not sidecar.call("ChartCalls", session_id, first_number=31).spans


def test_sessions_page_by_their_last_change(sidecar, session_id):
    labels = {"test": session_id}
    for name in "bacdb":
        sidecar.append(session_id + name, [user("Hello.")], labels=labels)
    first = sidecar.call("ListSessions", labels=labels, newest_first=True, page_size=3)
    rest = sidecar.call("ListSessions", labels=labels, newest_first=True, page_token=first.next_page_token)
    assert [session.session_id[-1] for session in (*first.sessions, *rest.sessions)] == list("bdca")
    assert not rest.next_page_token
    with refused("INVALID_ARGUMENT", "page_token"):
        sidecar.call("ListSessions", newest_first=True, page_token="b")
