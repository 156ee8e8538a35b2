"""Past contexts, and what each model call was billed for."""

import json
import time

import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.savings import Price, Totals
from tests.chat import answer, bulk, system, task, tool_round, user
from tests.sidecar import refused

RELATIVE = {"*": Price(1e6, 0, 0.1e6, 1.25e6)}


def imported(source, target, session_id):
    lines = [line for part in source.call("ExportSession", session_id) for line in part.lines]
    target.stub.ImportSession(iter([pb.ImportSessionRequest(lines=lines)]))
    return target


def play(sidecar, session_id, messages, **fields):
    """Appends each in turn, and returns the contexts."""
    contexts = []
    for message in messages:
        contexts.append(sidecar.append(session_id, [message], return_context=True, **fields).context)
        sidecar.settle(session_id)
    return contexts


def calls_of(sidecar, session_id):
    return sidecar._all("ListCalls", "calls", session_id)


def totals(sidecar, session_id, prices=RELATIVE):
    summed = Totals()
    for savings in sidecar.call("ListSavings", session_id).sessions[0].savings:
        summed.add(savings, prices)
    return summed


def converse(sidecar, session_id, turns, usage_of, **fields):
    """Each turn is a question and an answer, whose usage is reported."""
    for question in turns:
        context = sidecar.append(session_id, [user(question)], return_context=True, **fields).context
        usage = usage_of(sidecar.context(session_id).usage.context_tokens)
        sidecar.append(session_id, [answer("Yes.")], cursor=context.cursor, reported_usage=usage)
        sidecar.settle(session_id)


@pytest.mark.parametrize("is_imported", [False, True])
def test_every_past_context_is_built_again_after_checkpoints_rewinds_and_a_restart(start_sidecar, is_imported):
    sidecar, policy = start_sidecar(), {"max_context_tokens": 12_000, "dream_tokens": 2_000}
    served = play(sidecar, "s", [system("Be brief."), *task("a", 5_000), *task("b", 14_000)], policy=policy)
    sidecar.call("RewindSession", "s", last_sequence=9)
    served += play(sidecar, "s", [user("Instead."), *tool_round(13_000), answer("Done."), *task("c", 4_000)])
    sidecar.call("UpdateSession", "s", policy={"memory_role": 3, "max_context_tokens": 9_000})
    served += play(sidecar, "s", [*task("d", 3_000)], spec={"system": "Be thorough."})
    sidecar.restart()

    listed = calls_of(sidecar, "s")
    sidecar = imported(sidecar, start_sidecar(), "s") if is_imported else sidecar
    assert [call.number for call in listed] == list(range(1, len(served) + 1))
    assert {message.kind for context in served for message in context.messages} >= {pb.KIND_MEMORY, pb.KIND_SHORTENED}
    for call, context in zip(listed, served, strict=True):
        past = sidecar.call("GetCall", "s", number=call.number)
        assert past.is_exact and past.context.messages == context.messages and past.call == call
        assert (call.context_tokens, call.last_sequence) == (context.usage.context_tokens, context.last_sequence)
    assert {call.branch for call in listed[:9]} == {0} and listed[10].branch and not listed[-1].branch
    for number in (0, len(served) + 1):
        with refused("NOT_FOUND", "has no call"):
            sidecar.call("GetCall", "s", number=number)


def test_a_synced_sessions_past_call_has_the_system_prompt_that_it_had(sidecar, start_sidecar, session_id):
    def sync(prompt):
        messages = [pb.Message(json=json.dumps(message)) for message in (system(prompt), user("Hi."))]
        sidecar.call("SyncSession", session_id, keys=[prompt, "hi"], messages=messages, return_context=True)

    for prompt in ("One.", "Two.", "Two."):
        sync(prompt)
    for each in (sidecar, imported(sidecar, start_sidecar(), session_id)):
        contexts = [each.call("GetCall", session_id, number=call.number).context for call in calls_of(each, session_id)]
        assert [json.loads(context.messages[0].json)["content"] for context in contexts] == ["One.", "Two."]


def test_reads_repeats_and_writes_without_a_context_are_no_calls(sidecar, session_id):
    for _ in range(2):
        sidecar.append(session_id, [user("Hi.")], request_id="once", return_context=True)
    sidecar.append(session_id, [answer("Hello.")])
    sidecar.context(session_id)
    sidecar.context(session_id, spec={"labels": {"a": "b"}})
    assert sidecar.session(session_id).calls == 1


def test_messages_and_calls_have_times(sidecar, session_id):
    before = time.time()
    play(sidecar, session_id, [user("Hi.")])
    times = [sidecar.history(session_id)[0].create_time, calls_of(sidecar, session_id)[0].create_time]
    assert all(before <= moment.ToMicroseconds() / 1e6 + 1e-6 <= time.time() + 1e-6 for moment in times)


def test_only_a_call_that_the_model_answered_is_billed(sidecar, session_id):
    play(sidecar, session_id, [user("One."), user("Two."), *tool_round(10), answer("Done."), user("Three.")])
    assert [call.HasField("bill") for call in calls_of(sidecar, session_id)] == [False, True, False, True, False, False]


def test_a_clock_in_the_system_prompt_saves_nothing_and_is_the_callers_break(sidecar, session_id):
    for minute in range(6):
        spec = {"system": f"It is 10:0{minute}.{bulk(2_000)}"}
        play(sidecar, session_id, [user("Well?"), answer("Yes.")], spec=spec)
    summed = totals(sidecar, session_id)
    assert (summed.calls, summed.saved_tokens, summed.saved_cost) == (6, 0, 0)
    assert summed.breaks == {"dreamd": 0, "caller": 5, "time": 0}


def test_the_fixed_part_and_the_cache_are_in_both_sides(sidecar, session_id):
    sent = []

    def usage_of(tokens):
        total = 30_000 + tokens * 3 // 2
        read = 0 if not sent else sent[-1] if total > sent[-1] + 5_000 else 30_000
        sent.append(total)
        return {
            "input_tokens": total,
            "cache_read_tokens": read,
            "cache_write_tokens": total - read,
            "output_tokens": 7,
        }

    converse(sidecar, session_id, [bulk(900)] * 2 + [bulk(4_000)] * 12, usage_of, policy={"model_window_tokens": 10**6})
    summed, last = totals(sidecar, session_id), calls_of(sidecar, session_id)[-1]
    assert (summed.measured_calls, summed.sent.input_tokens, summed.output_tokens) == (14, sum(sent), 98)
    assert last.bill.baseline.total == pytest.approx(30_000 + last.history_tokens * 1.5, rel=0.02)
    assert last.bill.baseline.cache_write == pytest.approx(6_000, rel=0.2) and summed.breaks["dreamd"]


def test_a_compaction_that_is_never_repaid_shows_as_a_loss(sidecar, session_id):
    play(sidecar, session_id, [user("A."), answer(bulk(9_000)), user("B."), answer(bulk(15_000))], format=3)
    play(sidecar, session_id, [user("C."), answer("Bye.")])
    summed = totals(sidecar, session_id)
    assert summed.saved_tokens > 0 > summed.saved_cost and summed.breaks["dreamd"] == 1 and not summed.measured_calls


@pytest.mark.parametrize("caches", [True, False])
def test_a_compaction_that_reads_nothing_from_the_cache_is_dreamds_break_if_there_is_a_cache(
    sidecar, session_id, caches
):
    def usage_of(tokens):
        return {"input_tokens": tokens, "cache_write_tokens": tokens * caches}

    sidecar.append(session_id, [user("A."), answer(bulk(9_000)), user("B."), answer(bulk(15_000))], task_state=1)
    converse(sidecar, session_id, ["C.", "D."], usage_of)
    call = calls_of(sidecar, session_id)[-1]
    assert call.memory_tokens and call.cache_break == (pb.CACHE_BREAK_DREAMD if caches else pb.CACHE_BREAK_UNSPECIFIED)
    assert call.bill.baseline.cache_read == pytest.approx(24_000 * caches, rel=0.02)


def test_the_baseline_is_never_more_than_the_window_holds(sidecar, session_id):
    sidecar.append(session_id, [message for number in range(30) for message in task(str(number), 10_000)])
    sidecar.settle(session_id)
    play(sidecar, session_id, [user("More."), answer("Yes.")])
    call = calls_of(sidecar, session_id)[0]
    assert call.history_tokens > 300_000 and call.bill.baseline.total == 112_000


def test_usage_that_comes_after_the_reply_still_finds_its_call(sidecar, session_id):
    converse(sidecar, session_id, ["First."], lambda _: {"input_tokens": 500})
    (asked, _) = play(sidecar, session_id, [user("Second."), answer("Yes.")])
    sidecar.append(session_id, [user("Third.")], cursor=asked.cursor, reported_usage={"input_tokens": 777})
    assert [call.bill.sent.total for call in calls_of(sidecar, session_id)] == [500, 777, 0]


@pytest.mark.parametrize(
    ("model", "cost"), [("claude-opus-4-5", 0.5 + 0.025), ("anthropic/claude-opus-4-5", 0.525), ("m", None)]
)
def test_a_model_is_priced_from_the_table_or_not_at_all(sidecar, session_id, model, cost):
    converse(sidecar, session_id, ["Hi."], lambda _: {"input_tokens": 100_000, "output_tokens": 1_000, "model": model})
    summed = totals(sidecar, session_id, prices={})
    assert (summed.sent.cost, summed.saved_cost) == (pytest.approx(cost or 0), cost and 0)


def test_savings_are_listed_by_label_and_from_a_day(sidecar, session_id):
    play(sidecar, session_id, [user("Hi."), answer("Yes.")], labels={"team": session_id})
    for start, days in ((0, 1), (int(time.time()) + 86_400, 0)):
        (found,) = sidecar.call("ListSavings", labels={"team": session_id}, start_time={"seconds": start}).sessions
        assert (found.session_id, len(found.savings)) == (session_id, days)


def billed(sidecar, session_id):
    return [call.bill.sent.total for call in calls_of(sidecar, session_id) if call.HasField("bill")]


def test_a_sync_that_is_sent_again_is_billed_once(sidecar, session_id):
    bodies = [pb.Message(json=json.dumps(message)) for message in (user("One."), answer("Yes."), user("Two."))]
    sidecar.call("SyncSession", session_id, keys=["a"], messages=bodies[:1], return_context=True)
    for _ in range(3):
        usage = {"input_tokens": 700}
        sidecar.call(
            "SyncSession", session_id, keys=list("abc"), messages=bodies, return_context=True, reported_usage=usage
        )
    assert billed(sidecar, session_id) == [700] and sidecar.session(session_id).calls == 2


def test_a_reply_that_is_appended_item_by_item_is_billed_once(sidecar, session_id):
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    play(
        sidecar,
        session_id,
        [user("Go."), {"type": "reasoning", "id": "r", "summary": []}, answer("Reading."), call],
        format=2,
    )
    assert len(billed(sidecar, session_id)) == 1


@pytest.mark.parametrize("change", ["RewindSession", "CompactSession"])
def test_a_context_from_a_read_is_the_call_that_its_reply_bills(sidecar, session_id, change):
    play(sidecar, session_id, [*task("a", 3_000), *task("b"), user("Next.")])
    sidecar.call(change, session_id, **({"last_sequence": 1} if change == "RewindSession" else {"wait": True}))
    before, context = billed(sidecar, session_id), sidecar.context(session_id)
    sidecar.append(session_id, [answer("Yes.")], cursor=context.cursor, reported_usage={"input_tokens": 5_555})
    past = sidecar.call("GetCall", session_id, number=sidecar.session(session_id).calls)
    assert billed(sidecar, session_id) == [*before, 5_555] and past.context.messages == context.messages


def test_an_estimate_of_media_that_errs_high_is_not_taken_for_a_saving(sidecar, session_id):
    images = [{"type": "image_url", "image_url": {"url": f"https://example.com/{n}"}} for n in range(5)]
    for _ in range(8):
        context = sidecar.append(session_id, [user(images)], return_context=True).context
        texts = [message for message in sidecar.context(session_id).messages if "image_url" not in message.json]
        shown = sum(message.json.count('"url"') for message in sidecar.context(session_id).messages)
        usage = {"input_tokens": 100 + 85 * shown + sum(message.tokens for message in texts)}
        sidecar.append(session_id, [answer("Seen.")], cursor=context.cursor, reported_usage=usage)
        sidecar.settle(session_id)
    assert calls_of(sidecar, session_id)[-1].bill.baseline.total < 3 * 85 * 40
