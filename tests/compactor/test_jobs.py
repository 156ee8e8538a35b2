"""Jobs stepped by hand. What another thread would do meanwhile, the scripted summariser does inside its draft."""

import re

import pytest
from structlog.testing import capture_logs

from dreamd_server.memory.protocol import Outage, Rejected
from dreamd_server.store import jobs
from dreamd_server.store.database import Statement
from tests.faults.rig import Rig, inline, tasks
from tests.looking import look_at

DOWN = Outage("connection", "the model is down")


class Model:
    """Each draft runs the next step of the script, if there is one: an exception to raise, or a function to call."""

    name = "scripted"

    def __init__(self, *script):
        self.script, self.drafted = list(script), []

    def draft(self, source):
        self.drafted.append(label := source.entries[0].json.split()[-1].strip('."}'))
        step = self.script.pop(0) if self.script else None
        if isinstance(step, BaseException):
            raise step
        return (step and step()) or f"Notes on {label}."

    def condense(self, notes, tokens):
        return notes[: tokens * 2]


def rig_with(*script, segments=1, **settings):
    model = Model(*script)
    rig = Rig(summarizer=model, **settings)
    rig.append("s", tasks(segments + 1))
    return rig, model


def committed(rig, session_id="s"):
    return [checkpoint for checkpoint in rig.checkpoints(session_id) if checkpoint.committed_at]


def expire_leases(rig):
    for job in rig.compactor._running.values():
        rig.database.write([Statement("renew_lease", [(*job.fence, -1)])])


def test_a_long_backlog_does_not_keep_other_sessions_waiting():
    rig, model = rig_with(segments=10)
    rig.append("late", tasks(2, "late"))

    committed_meanwhile = []

    def other_workers():
        rig.compactor.step()
        rig.compactor.step()
        committed_meanwhile.extend(committed(rig, "late"))

    model.script.append(other_workers)
    rig.compactor.step()
    assert committed_meanwhile and model.drafted == ["t0", "late0"]


def test_drafts_that_finish_out_of_order_commit_in_order_and_are_written_once():
    rig, model = rig_with(segments=3)
    meanwhile = []
    model.script.append(lambda: rig.drain() or meanwhile.extend(c.name for c in rig.checkpoints("s")))
    rig.drain()
    assert meanwhile == [f"session.compression.{number}.pending" for number in (1, 2, 3)]
    assert model.drafted == ["t0", "t1", "t2"]
    assert [checkpoint.notes for checkpoint in committed(rig)] == [f"Notes on t{number}." for number in range(3)]


def test_a_holder_whose_lease_ran_out_cannot_commit_over_its_successor():
    rig, model = rig_with()

    def stall():
        expire_leases(rig)
        rig.drain()
        return "Stale notes."

    model.script.append(stall)
    rig.drain()
    scrap, checkpoint = rig.checkpoints("s")
    assert scrap.is_scrap and "abandoned" in scrap.error
    assert (checkpoint.notes, rig.state("s").committed) == ("Notes on t0.", 1)


def test_a_lease_that_ran_out_is_not_renewed_and_commits_nothing():
    rig, model = rig_with()
    model.script.append(lambda: expire_leases(rig) or rig.compactor.renew_leases())
    rig.compactor.step()
    assert not committed(rig)
    rig.drain()
    assert committed(rig)


def test_a_lease_keeps_others_off_the_job_for_as_long_as_its_last_renewal_says():
    rig, model = rig_with()
    stolen = []

    def take_long():
        rig.compactor.lease_seconds = -1  # a renewal that reaches the store now ends the lease
        stolen.append(jobs.claim(rig.database, 600, jobs.ModelState.READY))
        rig.compactor.renew_leases()
        stolen.append(jobs.claim(rig.database, 600, jobs.ModelState.READY))

    model.script.append(take_long)
    rig.compactor.step()
    assert [bool(job) for job in stolen] == [False, True]


@pytest.mark.parametrize("undo", [lambda s: s.delete("s"), lambda s: s.rewind("s", 0)], ids=["delete", "rewind"])
def test_a_late_draft_cannot_revive_removed_text(undo):
    rig, model = rig_with()

    def replace_history():
        undo(rig.sessions)
        rig.append("s", tasks(2, "new"))

    model.script.append(replace_history)
    rig.drain()
    assert [checkpoint.notes for checkpoint in rig.checkpoints("s")] == ["Notes on new0."]


def test_an_outage_holds_all_sessions_back_and_one_job_at_a_time_probes():
    rig, model = rig_with(DOWN)
    for name in "abc":
        rig.append(name, tasks(2, name))
    rig.drain()
    assert model.drafted == ["t0"]
    assert rig.checkpoints("s")[0].error == "the model is down"

    during_probe = []
    model.script.append(lambda: during_probe.append(rig.compactor.step()))
    rig.clock.now += 2
    rig.drain()
    assert during_probe == [False]
    assert [[(c.summarizer, c.error) for c in committed(rig, name)] for name in "sabc"] == [[("scripted", "")]] * 4


def test_a_long_outage_rejects_nothing():
    rig, model = rig_with(*[Outage("server_error", "HTTP 500")] * 20)
    for _ in range(21):
        rig.drain()
        rig.pass_time()
    assert len(model.drafted) == 21
    assert [checkpoint.summarizer for checkpoint in rig.checkpoints("s")] == ["scripted"]


def test_in_an_outage_the_builtin_takes_over_only_what_the_context_leaves_out():
    model = Model(DOWN)
    rig = Rig(summarizer=model)
    rig.append("s", tasks(2), policy={"max_context_tokens": 2_000})
    rig.drain()
    assert not committed(rig)
    for number in range(60):
        rig.append("s", tasks(1, f"more{number}-"))
        rig.drain()
    assert len(model.drafted) == 1
    assert committed(rig) and rig.state("s").pending
    assert all(c.summarizer == "builtin" and "after an outage" in c.error for c in committed(rig))
    left_out = rig.state("s").view.left_out
    assert not left_out or left_out[-1] <= rig.state("s").committed_through


def test_after_three_rejected_drafts_the_builtin_writes_the_checkpoint():
    rig, model = rig_with(*[Rejected("invalid_draft", "the reply was cut off")] * 9)
    rig.drain()
    *scraps, checkpoint = rig.checkpoints("s")
    assert [scrap.error for scrap in scraps] == ["the reply was cut off"] * 3
    assert (checkpoint.summarizer, len(model.drafted)) == ("builtin", 3)
    assert "3 rejected drafts" in checkpoint.error


class Panic(BaseException):
    """What a Rust library raises."""


@pytest.mark.parametrize("kind", [KeyError, Panic])
def test_an_exception_puts_one_job_off_and_shows_none_of_its_text(kind):
    rig, _ = rig_with(kind("PRIVATE"))
    rig.append("other", tasks(2, "other"))
    rig.compactor.step()
    error = rig.checkpoints("s")[0].error
    assert kind.__name__ in error and "PRIVATE" not in error
    rig.end_delays()
    rig.drain()
    assert [checkpoint.error for checkpoint in committed(rig) + committed(rig, "other")] == ["", ""]


def test_a_draft_outlives_a_failed_merge():
    failures = [MemoryError()]

    def offload(function, *arguments):
        if failures:
            raise failures.pop()
        return inline(function, *arguments)

    rig, model = rig_with(offload=offload)
    rig.drain()
    assert not committed(rig)
    rig.end_delays()
    rig.drain()
    assert (model.drafted, [checkpoint.error for checkpoint in committed(rig)]) == (["t0"], [""])


def test_a_segment_that_always_breaks_the_model_does_not_hold_up_its_session():
    rig, model = rig_with(segments=3)

    def break_on_the_first():
        if model.drafted[-1] == "t0":
            raise Outage("server_error", "HTTP 500")

    model.script += [break_on_the_first] * 100
    for _ in range(10):
        rig.drain()
        rig.pass_time()
    assert [checkpoint.summarizer for checkpoint in committed(rig)] == ["builtin", "scripted", "scripted"]


def test_a_failing_session_delays_no_other():
    rig, model = rig_with(Outage("timeout", "too slow"))
    rig.drain()
    rig.append("other", tasks(2, "other"))
    rig.drain()
    assert (model.drafted, committed(rig), len(committed(rig, "other"))) == (["t0", "other0"], [], 1)


@pytest.mark.parametrize("sessions", [1, 2, 12])
def test_a_server_that_fails_every_call_gets_few_and_costs_no_session_its_notes(sessions):
    model = Model(*[Outage("server_error", "HTTP 503")] * 1_000)
    rig, names = Rig(summarizer=model), [f"s{number}" for number in range(sessions)]
    for name in names:
        rig.append(name, tasks(13, name))
    for _ in range(20):
        calls = len(model.drafted)
        rig.drain()
        assert 1 <= len(model.drafted) - calls <= 4
        rig.pass_time()
    model.script.clear()
    rig.drain()
    assert {(c.summarizer, c.error) for name in names for c in rig.checkpoints(name)} == {("scripted", "")}
    assert not any(rig.state(name).pending for name in names)


def test_a_left_out_segment_does_not_sit_out_its_own_delay():
    rig = Rig(summarizer=Model(Outage("server_error", "HTTP 503", retry_after_seconds=3_600)))
    rig.append("s", tasks(2), policy={"max_context_tokens": 2_000})
    rig.drain()
    assert not committed(rig)
    rig.append("s", tasks(60, "more"))
    rig.drain()
    assert committed(rig)[0].error == "the built-in summariser wrote this after an outage: HTTP 503"


def test_a_segment_whose_draft_always_raises_gets_builtin_notes():
    rig, _ = rig_with(*[KeyError()] * 9)
    for _ in range(3):
        rig.drain()
        rig.pass_time()
    assert [checkpoint.summarizer for checkpoint in committed(rig)] == ["builtin"]


class Wordy(Model):
    """Its notes soon need merging, which fails while it is throttled."""

    is_throttled = True
    merges = 0

    def draft(self, source):
        return super().draft(source) + " It was carried out, and then checked once more." * 12

    def condense(self, notes, tokens):
        self.merges += 1
        if self.is_throttled:
            raise Outage("throttled", "slow down", retry_after_seconds=30)
        return " ".join(re.findall(r"Notes on \w+\.", notes))


def throttled_while_merging(**policy):
    model = Wordy()
    rig = Rig(summarizer=model)
    for name in ("s", "other"):
        rig.append(name, tasks(8, name), policy={"memory_tokens": 500, **policy})
    rig.drain()
    return rig, model


def test_old_notes_wait_out_an_outage_and_are_then_merged():
    rig, model = throttled_while_merging()
    assert (model.merges, rig.backoff.error) == (1, "slow down")
    rig.clock.now += 100
    model.is_throttled = False
    rig.drain()
    for name in ("s", "other"):
        assert [checkpoint.error for checkpoint in committed(rig, name)] == [""] * 7
        memory = look_at(rig.sessions, name, lambda held: held.session.context.memory)
        assert all(f"Notes on {name}{number}." in memory for number in range(7))


def test_notes_that_the_model_fails_to_condense_are_logged():
    def reject(notes, tokens):
        raise Rejected("invalid_draft", "too long")

    rig, model = throttled_while_merging()
    rig.clock.now += 100
    model.condense = reject
    with capture_logs() as logged:
        rig.drain()
    assert {line["cause"] for line in logged if line["event"] == "notes cut instead of condensed"} == {"invalid_draft"}


def test_a_merge_does_not_wait_for_the_model_once_the_context_leaves_its_segment_out():
    rig, model = throttled_while_merging(max_context_tokens=2_000)
    for number in range(40):
        rig.append("s", tasks(1, f"more{number}-"))
        rig.drain()
    assert model.merges == 1
    assert len(committed(rig)) > 7


def test_a_restart_in_a_long_outage_rejects_nothing():
    rig, model = rig_with(*[Outage("server_error", "HTTP 503")] * 20)
    for _ in range(5):
        rig.drain()
        rig.pass_time()
    restarted = Rig(rig.database, model)
    restarted.drain()
    assert (len(model.drafted), [c.name for c in restarted.checkpoints("s")]) == (6, ["session.compression.1.pending"])
