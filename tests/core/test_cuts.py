"""Tasks, the two rules that cut history, and when a checkpoint is adopted."""

import pytest

from dreamd_server.core.batches import TaskState
from dreamd_server.core.layout.serving import Kind
from dreamd_server.memory.protocol import Outage
from tests.chat import answer, bulk, calls, result, system, task, tool_round, user
from tests.core.speakers import RESPONSES


def test_a_dream_waits_until_the_older_history_is_worth_it(start):
    agent = start(dream_tokens=1_000)
    agent.play(task("a", 600) + task("b", 600))
    assert agent.cuts() == []
    agent.play(task("c", 3_000))
    assert agent.cuts() == []  # less than half of the kept task
    agent.play(task("d"))
    assert agent.cuts() == [16]
    assert agent.messages()[1:] == task("d")


def test_a_window_is_cut_at_its_latest_task_start_or_else_at_its_last_whole_round(start):
    agent = start(window_tokens=1_000)
    agent.play([*task("a", 500), user("Go on."), *tool_round(600)])
    assert agent.cuts() == [4]
    agent.play(tool_round(600))
    assert agent.cuts() == [4, 7]


def test_a_task_that_a_window_cut_is_completed_by_the_next_dream(start):
    agent = start(window_tokens=1_500)
    agent.play(task("a", 2_100) + task("b"))
    assert agent.cuts()[-1] == 8
    assert agent.rig.memory_last_sequence(agent.id) == 0  # not yet worth a cold cache


@pytest.mark.parametrize("size", [2, 5, 1_000])
def test_batching_does_not_change_cuts(start, speaker, size):
    log = [m for n in range(12) for m in speaker.task(n, *[bulk(40 + 37 * n)] * (n % 4)) + speaker.system("Tick.")]
    one_by_one, batched = (start(speaker, window_tokens=700, dream_tokens=300) for _ in range(2))
    one_by_one.play(log)
    for at in range(0, len(log), size):
        batched.append(log[at : at + size])
    assert batched.cuts() == one_by_one.cuts()
    assert len(batched.cuts()) > 5


@pytest.mark.parametrize("keep_tasks", [1, 3])
def test_the_kept_tasks_stay_whole(start, keep_tasks):
    agent, tasks = start(dream_tokens=0, keep_tasks=keep_tasks), [task(n, 50) for n in range(6)]
    agent.play([message for each in tasks for message in each] + [user("Next.")])
    assert agent.request()[1:-1] == [message for each in tasks[-keep_tasks:] for message in each]


def test_a_checkpoint_that_commits_during_a_task_is_adopted_at_its_end(start, rig):
    agent = start(dream_tokens=100)
    agent.append([*task("a", 500), *task("b"), user("Next.")])
    rig.settle()
    assert not agent.memory()
    agent.append([answer("Done.")])
    assert agent.sequences() == [5, 6, 7, 8]


def test_the_context_only_grows_between_adoptions(start):
    agent, before, changes = start(dream_tokens=1_000), [], 0
    for message in (message for number in range(50) for message in task(number, 80)):
        agent.play([message])
        after = agent.context().messages
        if after[: len(before)] != before:
            changes += 1
            assert message["content"].startswith("I checked")
        before = after
    assert changes == len(agent.cuts()) == 5


def test_hundreds_of_compactions_leave_one_memory_within_its_limit(start):
    agent = start(dream_tokens=0, memory_tokens=400)
    for number in range(301):
        agent.play(task(f"mark{number}x"))
    context = agent.context()
    assert len(agent.cuts()) == 300
    assert [message.kind for message in context.messages] == [Kind.MEMORY, Kind.VERBATIM, Kind.VERBATIM]
    assert agent.memory().count("<memory>") == 1
    assert context.usage.memory_tokens <= 400


def test_an_outage_leaves_a_checkpoint_for_each_dream_not_for_each_task(start, rig):
    agent, rig.summarizer.failure = start(dream_tokens=8_000), Outage("connection", "down")
    for hundred in range(50):
        usage = agent.append([message for number in range(100) for message in task(f"{hundred}-{number}")]).usage
        rig.settle()
    assert len(agent.cuts()) == usage.history_tokens // 8_000 > 10


def test_unanswered_user_messages_are_one_task_and_both_stay(start):
    agent = start(dream_tokens=0)
    agent.play([*task("a"), *task("b"), user("Rename the table."), user("And the view.")])
    agent.compact()
    assert agent.request()[1:] == [*task("b"), user("Rename the table."), user("And the view.")]


def test_the_memory_tells_done_from_open(start, rig):
    rig.summarizer = None
    rig.start(rig.database)
    agent = start(window_tokens=400, max_context_tokens=3_000)
    agent.play([user("Rotate the keys."), answer("The keys are rotated."), user("Renew the certificate.")])
    agent.play(tool_round(300) * 10)
    memory = agent.memory()
    assert "#2 The keys are rotated." in memory
    assert "what the user asked at #3." in memory


def test_more_model_output_in_the_same_append_means_that_the_task_never_finished(start):
    agent = start(dream_tokens=0)
    agent.append([*task("a"), user("Go."), answer("Let me look."), *tool_round(5)])
    assert agent.cuts() == []


def test_commentary_finishes_no_task(start):
    agent = start(RESPONSES, dream_tokens=0)
    agent.play(
        RESPONSES.task("a") + RESPONSES.user("Go.") + [RESPONSES.answer("Looking.")[0] | {"phase": "commentary"}]
    )
    assert agent.cuts() == []
    agent.play(RESPONSES.answer("Found."))
    assert agent.cuts() == [2]


def test_a_task_marked_finished_may_end_with_a_call(start, rig):
    agent = start(dream_tokens=0)
    agent.play([*task("a"), user("Submit it."), calls("submit"), result("submit")])
    assert agent.cuts() == []
    agent.append([], task_state=TaskState.FINISHED)
    rig.settle()
    assert agent.sequences() == [3, 4, 5]


def test_after_a_reply_marked_running_a_user_message_is_tool_output(start, speaker):
    agent = start(speaker, max_context_tokens=1_500, dream_tokens=0)
    agent.append(speaker.user("Fix the build."))
    for _ in range(4):
        agent.append(speaker.answer("$ make"), task_state=TaskState.RUNNING)
        agent.append(speaker.user(bulk(500)))
    assert agent.request()[0] == speaker.user("Fix the build.")[0]
    assert agent.sequences(Kind.SHORTENED) == [3, 5]


def tool_outputs(agent):
    return [entry.sequence for entry in agent.rig.log(agent.id) if entry.facts.is_text_output]


def test_a_command_and_its_output_in_one_write_mean_what_two_writes_would(start, speaker):
    reply, said = speaker.answer("$ make", thinking="Hm."), speaker.user("Built.") + speaker.user("Thanks.")
    logs = []
    for writes in ([reply, said], [reply + said]):
        agent = start(speaker)
        for messages in (speaker.user("Fix the build."), *writes):
            agent.append(messages, task_state=TaskState.RUNNING)
        assert tool_outputs(agent) == [len(reply) + 2]
        logs.append([(entry.facts, entry.place) for entry in agent.rig.log(agent.id)])
    assert logs[0] == logs[1]


@pytest.mark.parametrize(("stored", "written"), [("", "UAU"), ("U", "AUAU"), ("U", "AAU"), ("UA", "AU"), ("U", "CU")])
def test_no_other_running_write_turns_the_users_words_into_output(start, speaker, stored, written):
    agent, turns = start(speaker), {"U": speaker.user("Hi."), "A": speaker.answer("Hello."), "C": speaker.calls("c")}
    agent.append([message for turn in stored for message in turns[turn]])
    agent.append([message for turn in written for message in turns[turn]], task_state=TaskState.RUNNING)
    assert tool_outputs(agent) == []


def test_the_opening_system_messages_stay_pinned_and_a_later_one_is_carried(start):
    opening = [system("Be brief."), {"role": "developer", "content": "Use metric units."}]
    agent = start(dream_tokens=0)
    agent.play([*opening, *task("a"), system("Rate limit reset."), *task("b")])
    assert agent.request()[:2] + agent.request()[4:] == opening + task("b")
    assert "Rate limit reset." in agent.request()[2]["content"]
