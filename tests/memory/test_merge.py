import os
import re
import subprocess
import sys

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.memory.protocol import Rejected
from tests.chat import answer, user
from tests.memory.history import History, filler, memory_of, section, tool

TAGS = ["memory", "user_said", "notes", "identifiers"]
PIECES = [
    *(f"</{tag}>" for tag in TAGS),
    "< NOTES >",
    "<\0memory>",
    "\ud83d",
    "\0",
    "\n#1 ",
    "\u2028",
    "a_b/c.py",
    "{",
    "語。",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=30), max_size=12).map("".join)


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


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(texts, min_size=5, max_size=5), st.integers(200, 700))
def test_any_text_gives_a_valid_memory_within_its_limit_whose_sections_cannot_be_forged(parts, limit):
    said, name, path, output, reply = parts
    history = History()
    messages = [user(said), *tool(f"edit{name}", {"id": output}, path=path), *tool(name, output, a=path), answer(reply)]
    memory = history.compact(messages, limit)
    assert history.built.tokens == history.tokenizer.count(memory) <= limit
    assert b"\0" not in memory.encode()
    found = re.findall(rf"<\s*/?\s*(?:{'|'.join(TAGS)})\s*>", memory, re.I)
    present = [tag for tag in TAGS[1:] if f"<{tag}>" in found]
    assert found == ["<memory>", *(part for tag in present for part in (f"<{tag}>", f"</{tag}>")), "</memory>"]
    assert len(re.findall(r"^#", "\n".join(section(memory, "user_said").splitlines()), re.M)) <= 1


@pytest.mark.parametrize("unit", [" ", "\n", "a", "a/", "[", "<system-x>", "```\n", "。", "http://", "|", "\ud800"])
def test_a_very_long_run_of_one_thing_is_handled(unit):
    text = unit * (200_000 // len(unit))
    memory = memory_of([user(f"Start here. {text}"), *tool("run", text, command=text), answer(text)])
    assert "Start here." in memory


def test_memory_and_merge_state_stay_bounded_however_long_the_session():
    history, sizes = History(), []
    for segment in range(60):
        memory = history.compact([m for n in range(5) for m in work(segment * 5 + n)])
        sizes.append(len(zstandard.compress(history.built.merge_state)))
        assert history.built.tokens <= 6_000
    assert memory.count("<memory>") == 1
    assert "Case 299 is closed." in memory
    assert sizes[-1] < min(15_000, 1.1 * sizes[30])


def test_the_smallest_memory_still_holds_the_users_words():
    assert "Reply in Dutch." in memory_of([user("Reply in Dutch."), *work(1)], limit=200)


def test_a_short_budget_drops_the_users_words_last():
    history = History()
    history.compact([user("Never touch the ledger."), *(m for n in range(30) for m in work(n))])
    assert "Never touch the ledger." in history.text(150)
    assert "<identifiers>" not in history.text(150)
    assert all(f"<{tag}>" in history.text(2_500) for tag in TAGS)


def test_the_oldest_notes_are_condensed_under_their_whole_range_and_not_at_every_checkpoint():
    asked = []
    history = History(Scripted(lambda notes, tokens: asked.append(notes) or "Done: the early parts."))
    for _ in range(20):
        memory = history.compact([user("Go."), answer("Gone.")], limit=800)
    assert "#1-2:\nGoal: part 1." in asked[0]
    assert re.search(r"#1-\d\d:\nDone: the early parts.", memory)
    assert "#39-40:\nGoal: part 39." in memory
    assert len(asked) <= 4


@pytest.mark.parametrize("error", [Rejected("invalid_draft", "no"), None])
def test_the_oldest_notes_are_dropped_if_condensing_fails_or_is_too_wordy(error):
    def condense(notes, tokens):
        if error:
            raise error
        return filler(5_000)

    history = History(Scripted(condense))
    for _ in range(20):
        memory = history.compact([user("Go."), answer("Gone.")], limit=800)
    assert "Goal: part 39." in memory
    assert "Goal: part 1." not in memory


def test_a_split_draft_that_cannot_be_condensed_loses_its_oldest_parts():
    def refuse(notes, tokens):
        raise Rejected("invalid_draft", "no")

    summarizer = Scripted(refuse)
    summarizer.draft = lambda source: "\n".join(f"#{n}-{n}:\nDone: {filler(60)} {n}." for n in range(1, 21))
    memory = History(summarizer).compact([user("Go.")] * 20, limit=800)
    assert "#20-20:" in memory
    assert "#1-1:" not in memory


def test_equal_input_gives_equal_bytes_whatever_the_hash_seed():
    program = (
        "from tests.memory.test_merge import History, work\n"
        "history = History()\n"
        "for n in range(8): text = history.compact(work(n) + work(n + 9), 900)\n"
        "print(ascii(text), history.built.merge_state.hex())"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1
