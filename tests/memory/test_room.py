import os
import re
import subprocess
import sys

import pytest
import zstandard

from dreamd_server.memory import building
from dreamd_server.memory.protocol import Rejected
from tests.chat import answer, user
from tests.memory.history import History, filler, memory_of, section, tool

TAGS = ["memory", "user_said", "notes"]


def work(number):
    names = " ".join(f"pkg{number % 7}/mod_{number}_{n}.py sym{number}Name{n}" for n in range(20))
    return [
        user(f"Please look into case {number}, where {filler(8 + number % 20)}."),
        *tool("get_case", {"case_id": f"C-{number:05}", "files": names}, number=number),
        answer(f"Case {number} is closed."),
    ]


class Scripted:
    name = "scripted"

    def __init__(self, condense):
        self.condense = condense

    def draft(self, source):
        return f"Goal: part {source.first_sequence}.\nDone: {filler(60)}"


def test_nothing_is_cut_while_there_is_room():
    findings = [f"{n}. Fault {n} is in the {filler(n + 3)}. It shows when {filler(n + 9)}." for n in range(1, 13)]
    rules = [f"Keep queue {n} under {n * 10} items." for n in range(60)]
    memory = memory_of([*(m for rule in rules for m in (user(rule), answer("Noted."))), answer("\n".join(findings))])
    assert [text for text in (*findings, *rules) if text not in memory] == []
    assert "[…]" not in memory.split("\n", 2)[2]


def test_every_cut_is_marked_with_where_to_read_on():
    history = History()
    for number in range(90):
        reply = answer(f"Crate {number} is packed. " + " ".join(f"{filler(25 + n + number)}." for n in range(6)))
        memory = history.compact([user("Next."), reply], limit=600)
    notes = section(memory, "notes").strip().split("\n")[1:]
    assert re.fullmatch(r"\[…\] \d+ more from #2 to #\d+, left out for room", notes[-1])
    assert "#180 Crate 89 is packed." in memory
    assert all(re.match(r"#\d+ ", line) and "[…]" in line for line in notes[:-1])


def test_a_short_budget_says_that_it_left_lines_out():
    history = History()
    assert "search the history" not in history.compact([m for n in range(9) for m in work(n)])
    assert "[…] More is left out for room; search the history" in history.text(200)


@pytest.mark.parametrize(
    "routine",
    [
        lambda n: (
            f"Run the checklist. It is 2031-05-{n % 28 + 1:02} {n % 24}:{n % 60:02}.",
            "Nothing needs attention.",
        ),
        lambda n: (f"Report on the fleet for period {n}.", f"All {n % 17} nodes are up, at {n % 90}% load."),
    ],
)
def test_routine_repeats_fold_into_a_count_and_leave_the_real_talk(routine):
    history = History()
    history.compact([user("Which roofer was cheapest?"), answer("Brattli Roofing was, at 4,200.")])
    for batch in range(8):
        pairs = map(routine, range(batch * 80, batch * 80 + 80))
        memory = history.compact([message for ask, reply in pairs for message in (user(ask), answer(reply))])
    assert "#2 Brattli Roofing was, at 4,200." in memory
    assert re.search(r"\[63\d like this since #3\]", section(memory, "user_said"))
    assert memory.count("\n") < 20


def test_reports_that_differ_in_their_words_do_not_push_out_the_one_real_answer():
    history = History()
    history.compact([user("Which roofer was cheapest?"), answer("Brattli Roofing was, at 4,200.")])
    for batch in range(10):
        reports = (f"The nightly backup of the {filler(batch + 1 + n)[-30:]} went well, as usual." for n in range(60))
        memory = history.compact([m for report in reports for m in (user("Report."), answer(report))], limit=1_500)
    assert "Brattli Roofing" in memory


def test_memory_and_merge_state_stay_bounded_however_long_the_session():
    history, sizes = History(), []
    for segment in range(60):
        memory = history.compact([m for n in range(5) for m in work(segment * 5 + n)])
        sizes.append(len(zstandard.compress(history.built.merge_state)))
        assert history.built.tokens <= 6_000
    assert memory.count("<memory>") == 1
    assert "Case 299 is closed." in memory
    assert sizes[-1] < min(20_000, 1.15 * sizes[30])


def test_the_smallest_memory_still_holds_the_users_words():
    assert "Reply in Dutch." in memory_of([user("Reply in Dutch."), *work(1)], limit=200)


def test_a_short_budget_drops_the_users_words_last():
    history = History()
    history.compact([user("Never touch the ledger."), *(m for n in range(30) for m in work(n))])
    assert "Never touch the ledger." in history.text(170)
    assert "<identifiers>" not in history.text(170)
    assert all(f"<{tag}>" in history.text(2_500) for tag in TAGS)


def test_a_models_oldest_notes_are_condensed_under_their_whole_range_and_not_at_every_checkpoint():
    asked = []
    history = History(Scripted(lambda notes, tokens: asked.append(notes) or "Done: the early parts."))
    for _ in range(20):
        memory = history.compact([user("Go."), answer("Gone.")], limit=800)
    assert asked[0].startswith("#1-2 Goal: part 1.\n#1-2 Done: the")
    assert re.search(r"#1-\d\d Done: the early parts.", memory)
    assert "#39-40 Goal: part 39." in memory
    assert 1 <= len(asked) <= 4


@pytest.mark.parametrize("error", [Rejected("invalid_draft", "no"), None])
def test_a_models_least_useful_lines_are_cut_if_condensing_fails_or_is_too_wordy(error):
    def condense(notes, tokens):
        if error:
            raise error
        return filler(5_000)

    history = History(Scripted(condense))
    for _ in range(20):
        memory = history.compact([user("Go."), answer("Gone.")], limit=800)
    assert f"#39-40 Goal: part 39.\n Done: {filler(60)}" in memory
    assert history.built.tokens <= 800


def test_a_plain_memory_names_its_gap_keeps_the_users_words_and_lets_later_ones_go_on():
    history = History()
    history.compact([user("Never touch the ledger."), *work(1)])
    source = history.source([user("Invoice in euros."), answer("Noted.")])
    before = history.built
    history.built = building.build_plain(before.merge_state, before.memory, source, None, history.tokenizer)
    for memory in (history.text(6_000), history.compact(work(2))):
        assert "Messages #6 to #7 could not be summarised" in memory
        assert "#1 Never touch the ledger." in memory
        assert "#6 Invoice in euros." in memory


def test_a_plain_memory_can_be_had_even_from_a_damaged_state():
    history = History()
    history.compact([user("Never touch the ledger.")])
    source = history.source([answer("Noted.")])
    damaged = history.built.merge_state[:9]
    history.built = building.build_plain(damaged, history.built.memory, source, None, history.tokenizer)
    assert "Never touch the ledger." in history.text(6_000)
    assert "Messages #2 to #2 could not be summarised" in history.text(6_000)


def test_equal_input_gives_equal_bytes_whatever_the_hash_seed():
    program = (
        "from tests.memory.test_room import History, work\n"
        "history = History()\n"
        "for n in range(8): text = history.compact(work(n) + work(n + 9), 900)\n"
        "print(ascii(text), history.built.merge_state.hex())"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1
