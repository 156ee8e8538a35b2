"""The eight promises of docs/promises.md, through real gRPC. tests/model checks them all on generated sessions."""

import json

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user
from tests.model_server import NOTES, failure, notes
from tests.sidecar import eventually

SYSTEM = system("You are the keeper of the lighthouse log.")
OLD, LAST = task("tides", 12_000), task("lamps", 3_000)


def names(sidecar, session_id):
    return [checkpoint.name for checkpoint in sidecar.checkpoints(session_id)]


def test_1_an_acknowledged_append_is_kept_once_in_order_byte_for_byte(start_sidecar):
    sidecar = start_sidecar()
    odd = (
        '{ "content" : "\\u00e9 é \\ud83d \\u0000",\n"role":"user", "n": 1.10, "big": 123456789012345678901234567890 }'
    )
    sent = [odd, *map(json.dumps, [answer("Noted."), *OLD, *LAST])]
    sidecar.append("s", sent, request_id="first")
    sidecar.settle("s")
    sidecar.restart()
    sidecar.append("s", sent, request_id="first")

    assert names(sidecar, "s") == ["session.compression.1"]
    assert [(message.sequence, message.json) for message in sidecar.history("s")] == list(enumerate(sent, 1))


def test_1_what_a_rewind_takes_off_the_log_outlasts_a_restart(start_sidecar):
    sidecar = start_sidecar()
    sidecar.append("s", LAST)
    sidecar.call("RewindSession", "s", last_sequence=1)
    sidecar.append("s", [answer("No.")])
    sidecar.restart()

    assert [json.loads(message.json) for message in sidecar.call("ListMessages", "s", branch=1).messages] == LAST


def test_2_nothing_waits_for_a_summariser(start_sidecar, model):
    sidecar = start_sidecar(**model.environment)
    model.hold()
    sidecar.append("s", [user("Sweep everything.")], policy={"window_tokens": 2_000})
    for number in range(5):
        sidecar.append("s", tool_round(1_100, f"room {number}"))
    model.wait_for_requests(2)

    usage = sidecar.append("s", tool_round(10)).usage
    assert usage.context_tokens == usage.history_tokens == sidecar.context("s").usage.context_tokens
    assert sidecar.call("SearchHistory", "s", query="sweep").hits
    assert names(sidecar, "s")[:2] == ["session.compression.1.pending", "session.compression.2.pending"]


def test_3_the_context_is_valid_and_fits_at_every_turn(sidecar, session_id):
    sidecar.append(
        session_id, [SYSTEM, user("Go."), calls("a", "b"), result("b")], policy={"max_context_tokens": 3_000}
    )
    for step in ([user("Skip a.")], *(tool_round(size) for size in (900, 9_000, 20, 2_500, 900, 900, 900))):
        context = sidecar.append(session_id, step, return_context=True).context
        messages = [json.loads(message.json) for message in context.messages]
        asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert sorted(asked) == sorted(message["tool_call_id"] for message in messages if message["role"] == "tool")
        assert 0 < sum(message.tokens for message in context.messages) == context.usage.context_tokens <= 3_000


def test_4_the_last_task_and_the_running_one_are_whole(sidecar, session_id):
    running = task("fog", 5_000)[:-1]
    sidecar.append(session_id, [SYSTEM, *OLD, *LAST])
    sidecar.settle(session_id)
    sidecar.append(session_id, running)

    pinned, memory, *rest = sidecar.prompt(session_id)
    assert (pinned, memory["role"], rest) == (SYSTEM, "user", [*LAST, *running])
    assert "Please check tides." in memory["content"] == sidecar.session(session_id).memory


def test_5_pins_are_never_summarised(start_sidecar, model):
    sidecar = start_sidecar(**model.environment)
    plan = user("The plan: polish the brass.")
    sidecar.append("s", [SYSTEM, *OLD[:3], pb.Message(json=json.dumps(plan), pin="plan"), *OLD[3:], *LAST])
    sidecar.settle("s")

    assert sidecar.prompt("s")[:2] == [SYSTEM, plan]
    assert NOTES in sidecar.session("s").memory
    assert not any("brass" in prompt or "lighthouse" in prompt for prompt in model.prompts)


def test_6_checkpoints_show_only_once_validated_and_in_order(start_sidecar, model):
    model.answer = lambda request: notes() if "second" in request.prompt else failure(503)
    model.hold()
    sidecar = start_sidecar(**model.environment)
    sidecar.append("s", [*task("first", 9_000), *task("second", 9_000), *task("third")])
    model.wait_for_requests(2)
    model.release()
    eventually(lambda: sidecar.session("s").last_error and sidecar.checkpoints("s")[1].summarizer)
    assert names(sidecar, "s") == ["session.compression.1.pending", "session.compression.2.pending"]
    assert not sidecar.session("s").memory

    model.answer = lambda request: notes()
    sidecar.settle("s")
    assert names(sidecar, "s") == ["session.compression.1", "session.compression.2"]
    assert sidecar.prompt("s")[1:] == task("third")


def test_6_a_stale_job_cannot_commit(start_sidecar, model):
    model.answer = lambda request: notes("They spoke of the kraken." if "kraken" in request.prompt else NOTES)
    model.hold()
    sidecar = start_sidecar(**model.environment)
    sidecar.append("s", [*task("the kraken", 9_000), *LAST])
    model.wait_for_requests(1)
    sidecar.call("DeleteSession", "s")
    sidecar.append("s", [*OLD, *LAST])
    model.release()
    sidecar.settle("s")
    eventually(lambda: 'dreamd_compaction_duration_seconds_count{outcome="stale"} 1.0' in sidecar.get("/metrics"))

    memory = sidecar.session("s").memory
    assert NOTES in memory and "kraken" not in memory


def test_7_the_context_says_what_the_budget_forced_out(start_sidecar, model):
    model.hold()
    sidecar = start_sidecar(**model.environment)
    chat = [message for number in range(20) for message in (user(f"Question {number}"), answer(bulk(300)))]
    sidecar.append("s", chat, policy={"max_context_tokens": 3_000})

    memory, first, *_ = sidecar.context("s").messages
    assert memory.kind == pb.KIND_MEMORY
    assert f"#1 to #{first.sequence - 1} are left out" in memory.json
    assert sidecar.call("SearchHistory", "s", query="Question 0").hits[0].sequence == 1


def test_8_during_a_task_the_context_only_grows(start_sidecar, model):
    model.hold()
    sidecar = start_sidecar(**model.environment)
    before = sidecar.append("s", [SYSTEM, *OLD, *LAST, user("Now the fog.")], return_context=True).context
    model.release()
    sidecar.settle("s")

    after = sidecar.append("s", tool_round(10), cursor=before.cursor, return_context=True).context
    assert (after.reused, len(after.messages), after.usage.memory_tokens) == (len(before.messages), 2, 0)
    assert sidecar.append("s", [answer("Clear.")]).usage.memory_tokens


def test_a_restart_gives_the_same_context_and_resumes_pending_work(start_sidecar, model):
    model.hold()
    sidecar = start_sidecar(**model.environment)
    before = sidecar.append("s", [SYSTEM, *OLD, *LAST], return_context=True).context
    model.wait_for_requests(1)
    sidecar.restart()
    assert sidecar.context("s") == before

    model.release()
    sidecar.settle("s")
    assert names(sidecar, "s") == ["session.compression.1.scrap", "session.compression.1"]
    compacted = sidecar.context("s")
    sidecar.restart()
    assert sidecar.context("s") == compacted != before
