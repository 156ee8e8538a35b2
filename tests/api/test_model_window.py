"""Contexts stay inside the model's window, as the provider counts."""

import json
import random

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user
from tests.sidecar import refused


class Provider:
    """Counts more than dreamd does, and more for some messages than for others."""

    def __init__(self, fixed, scale):
        self.fixed, self.scale = fixed, scale

    def count(self, context):
        wobbles = (random.Random(message.json).uniform(0.9, 1.1) for message in context.messages)
        return self.fixed + round(
            sum(m.tokens * self.scale * w for m, w in zip(context.messages, wobbles, strict=True))
        )


def work(sidecar, session_id, provider, rounds, reports=True, **policy):
    """Returns what the provider counted for each context, and what dreamd expected."""
    context = sidecar.append(session_id, [user("Read everything.")], policy=policy, return_context=True).context
    sizes = []
    for number in range(rounds):
        sizes.append((counted := provider.count(context), context.usage.request_tokens))
        usage = {"reported_usage": {"input_tokens": counted}} if reports else {}
        messages = [calls("c"), result("c", f"{number}{bulk(1_000 + number % 3 * 1_000)}")]
        sidecar.append(session_id, messages, cursor=context.cursor, **usage)
        context = sidecar.context(session_id)
    return sizes


def too_long(counted, window):
    return json.dumps({"error": {"message": f"prompt is too long: {counted} tokens > {window} maximum"}})


def test_the_default_leaves_a_128k_model_room_for_tools_and_reply(sidecar, session_id):
    sizes = work(sidecar, session_id, Provider(16_000, 1), 70, reports=False)
    assert 100_000 < max(expected for _, expected in sizes) <= 112_000
    assert sidecar.session(session_id).usage.model_window_tokens == 128_000


@pytest.mark.parametrize(
    ("format", "budget", "window"), [(3, 96_000, 200_000), (1, 8_000, 128_000), (3, 400_000, 432_000)]
)
def test_the_default_window_follows_format_and_budget(sidecar, session_id, format, budget, window):
    written = sidecar.append(session_id, [user("Hi.")], format=format, policy={"max_context_tokens": budget})
    assert written.usage.model_window_tokens == window


@pytest.mark.parametrize(("fixed", "scale"), [(45_000, 1.9), (300, 1.3), (0, 0.9)])
def test_reported_usage_keeps_every_request_inside_the_window_and_uses_it(sidecar, session_id, fixed, scale):
    sizes = work(sidecar, session_id, Provider(fixed, scale), 60, model_window_tokens=100_000)
    assert 75_000 < max(counted for counted, _ in sizes) <= 84_000
    assert sum(abs(expected / counted - 1) <= 0.03 for counted, expected in sizes[5:]) >= 0.9 * 55


def test_a_small_window_gets_contexts_under_the_default_budget(sidecar, session_id):
    policy = {"model_window_tokens": 8_192}
    for number in range(30):
        written = sidecar.append(session_id, task(f"file_{number}.py", 2_000), policy=policy)
        assert not written.HasField("context_error") and written.usage.context_tokens <= 4_096
        sidecar.settle(session_id)
    context = sidecar.context(session_id)
    assert context.usage.memory_tokens and "file_29.py" in context.messages[-1].json


def test_a_whole_response_brings_its_usage_for_all_that_came_before_it(sidecar, session_id):
    context = sidecar.append(session_id, [system("Be brief.")], return_context=True).context
    response = {"choices": [{"message": answer("Yes.")}], "usage": {"prompt_tokens": 9_000}}
    messages = [user(bulk(5_000)), pb.Message(json=json.dumps(response), is_response=True)]
    assert 9_000 < sidecar.append(session_id, messages, cursor=context.cursor).usage.request_tokens < 9_020


def test_a_sync_takes_the_usage_of_its_new_response_only(sidecar, session_id):
    def response(tokens):
        return pb.Message(
            json=json.dumps({"choices": [{"message": answer("Yes.")}], "usage": {"prompt_tokens": tokens}}),
            is_response=True,
        )

    bodies = [pb.Message(json=json.dumps(user("Well?"))), response(30_000)] * 2
    sidecar.call("SyncSession", session_id, keys=list("abc"), messages=bodies[:3])
    synced = sidecar.call("SyncSession", session_id, keys=list("abcd"), messages=[*bodies[:3], response(2_000)])
    assert 2_000 < synced.usage.request_tokens < 2_020


@pytest.mark.parametrize("reported", [5, 900_000_000])
def test_no_report_however_wrong_leaves_a_session_without_a_context(sidecar, session_id, reported):
    sidecar.append(session_id, task("a", 5_000))
    written = sidecar.append(session_id, [user("Next.")], reported_usage={"input_tokens": reported})
    assert not written.HasField("context_error") and written.usage.request_tokens > 5_000


def test_unreadable_usage_is_refused_by_name(sidecar, session_id):
    for usage in ({"json": "[1"}, {"input_tokens": -1}):
        with refused("INVALID_ARGUMENT", "reported_usage"):
            sidecar.append(session_id, [user("Hi.")], reported_usage=usage)


def test_one_refusal_teaches_the_window_for_good(start_sidecar):
    sidecar, provider = start_sidecar(), Provider(3_000, 1.5)
    sidecar.append("s", [user("Read everything."), *tool_round(2_000) * 30])
    context = sidecar.context("s")
    error = too_long(provider.count(context), 64_000)
    answers = [sidecar.call("GetContext", "s", cursor=context.cursor, provider_error=error) for _ in range(2)]
    assert answers[0].was_too_long and answers[0].context.cursor == answers[1].context.cursor

    sidecar.restart()
    assert sidecar.context("s").cursor == answers[0].context.cursor
    assert max(counted for counted, _ in work(sidecar, "s", provider, 30)) <= 48_000
    sidecar.call("UpdateSession", "s", policy={"model_window_tokens": 500_000})
    assert sidecar.session("s").usage.model_window_tokens == 500_000


@pytest.mark.parametrize("error", ["Your input exceeds the context window of this model.", "413"])
def test_a_refusal_without_figures_gives_a_clearly_shorter_context_each_time(sidecar, session_id, error):
    sidecar.append(session_id, [user("Read everything."), *tool_round(2_000) * 30])
    for _ in range(3):
        before = sidecar.context(session_id)
        after = sidecar.call("GetContext", session_id, cursor=before.cursor, provider_error=error).context
        assert before.usage.context_tokens * 0.3 < after.usage.context_tokens <= before.usage.context_tokens * 0.75


def test_another_error_changes_nothing(sidecar, session_id):
    sidecar.append(session_id, task("a", 9_000))
    before = sidecar.context(session_id)
    after = sidecar.call("GetContext", session_id, provider_error='{"error": {"message": "Unknown model."}}')
    assert not after.was_too_long and after.context.cursor == before.cursor


def test_a_refusal_that_no_context_could_meet_is_reported_and_not_learnt(sidecar, session_id):
    sidecar.append(session_id, [system(bulk(9_000)), user("Hi.")])
    with refused("FAILED_PRECONDITION", "model_window_tokens leaves room for"):
        sidecar.call("GetContext", session_id, provider_error=too_long(9_100, 8_000))
    assert sidecar.context(session_id).usage.model_window_tokens == 128_000


def test_an_export_keeps_what_was_learnt(sidecar, start_sidecar, session_id):
    work(sidecar, session_id, Provider(2_000, 1.2), 5)
    lines = [line for part in sidecar.call("ExportSession", session_id) for line in part.lines]
    other = start_sidecar()
    other.stub.ImportSession(iter([pb.ImportSessionRequest(lines=lines)]))
    assert other.session(session_id).usage == sidecar.session(session_id).usage


def test_a_refusal_that_the_messages_did_not_cause_is_not_held_against_them(sidecar, session_id):
    context = sidecar.append(session_id, task("a", 900), return_context=True).context
    for error in (too_long(131_000, 128_000), "413", "Your input exceeds the context window of this model."):
        with refused("FAILED_PRECONDITION", "look at its tools"):
            sidecar.call("GetContext", session_id, cursor=context.cursor, provider_error=error)
    assert max(counted for counted, _ in work(sidecar, session_id, Provider(0, 1), 30)) > 55_000


def test_the_same_refusal_again_without_a_cursor_changes_nothing(sidecar, session_id):
    sidecar.append(session_id, [user("Read everything."), *tool_round(2_000) * 40])
    answers = [sidecar.call("GetContext", session_id, provider_error=too_long(90_000, 64_000)) for _ in range(3)]
    assert len({answer.context.cursor for answer in answers}) == 1


def test_what_a_refusal_taught_goes_with_its_model(sidecar, session_id):
    def report(model):
        context = sidecar.context(session_id)
        usage = {"input_tokens": context.usage.context_tokens, "model": model}
        return sidecar.append(session_id, [], cursor=context.cursor, reported_usage=usage).usage.model_window_tokens

    sidecar.append(session_id, [user("Read everything."), *tool_round(2_000) * 6])
    sidecar.call("GetContext", session_id, provider_error=too_long(12_500, 8_192))
    assert [report("small"), report("small"), report("large")] == [8_192, 8_192, 128_000]


def test_a_running_total_that_is_reported_by_mistake_leaves_a_useful_context(sidecar, session_id):
    context, total = sidecar.append(session_id, [user(bulk(3_000))], return_context=True).context, 0
    for _ in range(25):
        total += context.usage.context_tokens + 500
        sidecar.append(session_id, tool_round(2_000), cursor=context.cursor, reported_usage={"input_tokens": total})
        context = sidecar.context(session_id)
        assert context.usage.context_tokens >= min(context.usage.history_tokens, 20_000)


def test_tools_that_are_added_count_from_their_second_report(sidecar, session_id):
    work(sidecar, session_id, Provider(2_000, 1), 5)
    counted, expected = work(sidecar, session_id, Provider(40_000, 1), 3)[-1]
    assert expected == pytest.approx(counted, rel=0.03)


def test_an_estimate_of_media_that_errs_high_does_not_lower_the_scale_of_text(sidecar, session_id):
    policy = {"max_context_tokens": 180_000, "model_window_tokens": 200_000}
    images = user([{"type": "image", "source": {"type": "url", "url": f"https://example.com/{n}"}} for n in range(15)])
    context = sidecar.append(session_id, [images], format=3, policy=policy, return_context=True).context
    sidecar.append(session_id, [answer("Seen.")], cursor=context.cursor, reported_usage={"input_tokens": 25_000})
    assert 25_000 < sidecar.context(session_id).usage.request_tokens < 25_100
    context = sidecar.append(session_id, [user(bulk(140_000))], return_context=True).context
    assert "".join(message.json for message in context.messages).count(" lorem") * 1.5 < 184_000


def test_a_refusal_never_gives_a_context_that_is_larger_than_the_refused_one(sidecar, session_id):
    sidecar.append(session_id, [user("Read everything."), *tool_round(500) * 10])
    small = sidecar.call("GetContext", session_id, max_tokens=900).context
    with refused("FAILED_PRECONDITION", f"only {small.usage.context_tokens} tokens"):
        sidecar.call("GetContext", session_id, cursor=small.cursor, provider_error="Input exceeds the context window.")


def test_a_refusal_for_bytes_shortens_a_context_that_has_changed_since_but_only_once(sidecar, session_id):
    before = sidecar.append(
        session_id, [user("Read everything."), *tool_round(2_000) * 30], return_context=True
    ).context
    sidecar.append(session_id, tool_round(10))
    first, again = (sidecar.call("GetContext", session_id, cursor=before.cursor, provider_error="413") for _ in "12")
    assert first.context.usage.context_tokens <= before.usage.context_tokens * 0.75
    assert again.context.cursor == first.context.cursor
