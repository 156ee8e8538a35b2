import json

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, bulk, calls, result, system, task, user
from tests.sidecar import refused

ANTHROPIC_RESULT = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "x"}]}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"role": "user", "content": ', "message 2 is not valid JSON"),
        ("[]", "message 2 is not a JSON object"),
        ({"role": "wizard", "content": "x"}, "message 2 has the unknown role 'wizard'"),
        (result("nobody"), "message 2 is a result for call 'nobody'"),
        (ANTHROPIC_RESULT, "with the format anthropic"),
        ({"type": "function_call", "call_id": "a", "name": "f"}, "with the format openai_responses"),
        (pb.Message(), "message 2 needs either"),
        (pb.Message(json="{}", role="user"), "message 2 needs either"),
        (pb.Message(json=json.dumps(calls("a")), pin="p"), "cannot be pinned"),
    ],
)
def test_a_bad_message_is_named_and_nothing_of_its_append_is_stored(sidecar, session_id, bad, cause):
    with refused("INVALID_ARGUMENT", cause):
        sidecar.append(session_id, [user("First."), bad])
    with refused("NOT_FOUND"):
        sidecar.session(session_id)

    sidecar.append(session_id, [user("Kept.")])
    with refused("INVALID_ARGUMENT", cause):
        sidecar.append(session_id, [answer("Dropped."), bad])
    assert sidecar.prompt(session_id) == [user("Kept.")]


@pytest.mark.parametrize(
    ("id", "cause"), [("", "is empty"), ("x" * 257, "limit is 256"), ("a\nb", "control character")]
)
def test_a_bad_session_id_is_refused(sidecar, id, cause):
    with refused("INVALID_ARGUMENT", cause):
        sidecar.append(id, [user("Hello.")])


def test_the_first_append_fixes_the_format(sidecar, session_id):
    sidecar.append(session_id, [system("Be brief."), user("Hello.")], format="FORMAT_ANTHROPIC")
    with refused("INVALID_ARGUMENT", "holds ANTHROPIC"):
        sidecar.append(session_id, [answer("Hi.")], format="FORMAT_OPENAI_CHAT")
    context = sidecar.append(session_id, [answer("Hi.")], return_context=True).context
    assert ([m.sequence for m in context.system], [m.sequence for m in context.messages]) == ([1], [2, 3])


def test_a_repeated_request_id_stores_nothing_and_other_messages_under_it_are_refused(sidecar, session_id):
    sidecar.append(session_id, [user("Go."), calls("a")])
    for _ in range(2):
        assert sidecar.append(session_id, [result("a")], request_id="r", expected_sequence=2).last_sequence == 3
    with refused("INVALID_ARGUMENT", "request_id"):
        sidecar.append(session_id, [result("a", "other")], request_id="r")
    assert len(sidecar.history(session_id)) == 3


@pytest.mark.parametrize("message", [user("It could be stored twice."), result("a")])
def test_a_repeat_is_known_even_if_it_comes_with_the_newest_cursor(sidecar, session_id, message):
    sidecar.append(session_id, [user("Go."), calls("a")])
    cursor = sidecar.append(session_id, [message], request_id="r", return_context=True).context.cursor
    for expected in (None, 2):
        again = sidecar.append(session_id, [message], request_id="r", cursor=cursor, expected_sequence=expected)
        assert again.last_sequence == 3
    with refused("INVALID_ARGUMENT", "request_id"):
        sidecar.append(session_id, [user("Other.")], request_id="r", cursor=cursor)
    with refused("INVALID_ARGUMENT", "nobody"):
        sidecar.append(session_id, [result("nobody")], request_id="new", cursor=cursor)
    assert len(sidecar.history(session_id)) == 3


def test_a_rewind_frees_the_request_ids_past_it(sidecar, session_id):
    sidecar.append(session_id, [user("One.")], request_id="one")
    sidecar.append(session_id, [answer("Two.")], request_id="two")
    sidecar.call("RewindSession", session_id, last_sequence=1)
    sidecar.append(session_id, [user("One.")], request_id="one")
    sidecar.append(session_id, [answer("Again.")], request_id="two")
    assert sidecar.prompt(session_id) == [user("One."), answer("Again.")]


def test_a_wrong_expected_sequence_is_aborted(sidecar, session_id):
    sidecar.append(session_id, [user("Go.")], expected_sequence=0)
    with refused("ABORTED", "ends at 1"):
        sidecar.append(session_id, [user("Go.")], expected_sequence=0)


def test_a_typed_session_answers_with_typed_messages(sidecar, session_id):
    typed = [
        pb.Message(role="user", content="What is the tide?"),
        pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="a", name="tide", arguments="{}")]),
        pb.Message(role="user", content="Never mind."),
    ]
    picture = json.dumps(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]))
    sidecar.append(session_id, typed)
    question, call, filler, _, image = sidecar.append(session_id, [picture], return_context=True).context.messages

    assert (question.content, question.json, call.tool_calls[0].name) == ("What is the tide?", "", "tide")
    assert (filler.role, filler.tool_call_id, filler.kind, filler.sequence) == ("tool", "a", pb.KIND_FILLER, 0)
    assert image.json == picture
    assert [message.role for message in sidecar.history(session_id)] == ["user", "assistant", "user", ""]


def test_a_cursor_gets_only_the_difference(sidecar, session_id):
    first = sidecar.append(session_id, [system("Be brief."), *task("tides", 9_000)], return_context=True).context
    same = sidecar.context(session_id, cursor=first.cursor)
    assert (same.reused, list(same.messages)) == (len(first.messages), [])
    assert sidecar.context(session_id, cursor="nonsense") == first

    sidecar.append(session_id, task("lamps"))
    sidecar.settle(session_id)
    compacted = sidecar.context(session_id, cursor=first.cursor)
    assert (compacted.reused, compacted.messages[0].kind) == (1, pb.KIND_MEMORY)


def test_what_cannot_fit_is_stored_and_says_where_to_rewind(sidecar, session_id):
    sidecar.append(session_id, task("tides"), policy={"max_context_tokens": 1_000})
    response = sidecar.append(session_id, [answer(bulk(2_000))], return_context=True)
    assert (response.last_sequence, response.context_error.last_sequence, response.HasField("context")) == (3, 2, False)
    with refused("FAILED_PRECONDITION", "the budget is 1000"):
        sidecar.context(session_id)

    sidecar.call("RewindSession", session_id, last_sequence=2)
    assert sidecar.prompt(session_id) == task("tides")


def test_a_one_off_budget_changes_nothing_stored(sidecar, session_id):
    whole = sidecar.append(session_id, task("tides", 5_000)[:-1], return_context=True).context
    assert sidecar.context(session_id, max_tokens=2_000).usage.context_tokens <= 2_000
    assert sidecar.context(session_id) == whole
    with refused("INVALID_ARGUMENT", "max_tokens"):
        sidecar.context(session_id, max_tokens=-5)


def test_only_update_changes_a_policy(sidecar, session_id):
    with refused("INVALID_ARGUMENT", "keep_tasks is 0"):
        sidecar.append(session_id, [], policy={"keep_tasks": 0})
    assert not sidecar.append(session_id, task("tides", 5_000), policy={"dream_tokens": 0}).policy_differs
    assert sidecar.append(session_id, [], policy={"max_context_tokens": 2_000}).policy_differs
    assert sidecar.session(session_id).usage.context_tokens > 5_000

    updated = sidecar.call("UpdateSession", session_id, policy={"max_context_tokens": 2_000}).session
    assert (updated.policy.dream_tokens, updated.policy.memory_tokens) == (0, 6_000)
    assert updated.usage.context_tokens <= 2_000


def test_an_append_that_changes_nothing_writes_nothing(sidecar, session_id):
    prompt = pb.Message(json=json.dumps(system("Be brief.")), pin="system")
    sidecar.append(session_id, [prompt, user("Go.")], labels={"a": "1"})
    before = sidecar.session(session_id)
    sidecar.append(session_id, [prompt], labels={"a": "1"}, request_id="r")
    assert sidecar.session(session_id) == before
    sidecar.append(session_id, [prompt], labels={"a": "2"})
    assert sidecar.call("ListSessions", labels={"a": "2"}).sessions[0].session_id == session_id
