"""Which replies become notes, and in what form."""

import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import REGISTRY

from dreamd_server.memory.protocol import Rejected
from dreamd_server.memory.summarizers.labels import LABELS, labelled
from tests.memory.history import History
from tests.memory.summarizer.drafting import SECRET, TASK, draft, summarizer
from tests.model_server import Reply, completion, failure, notes


def test_reported_tokens_are_counted(server):
    def counted():
        return REGISTRY.get_sample_value("dreamd_summarizer_tokens_total", {"direction": "input"})

    server.answer = lambda request: notes(prompt_tokens=1_500)
    model = summarizer()
    before = counted()
    model.draft(History().source(TASK))
    assert counted() - before == 1_500


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (notes(SECRET, finish_reason="length"), "cut off"),
        (completion(None), "no text"),
        (notes(" "), "empty"),
        (completion(None, refusal=SECRET), "refused"),
        (notes(SECRET, finish_reason="content_filter"), "refused"),
        (notes(SECRET, finish_reason="SAFETY"), "refused"),
        (Reply({"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}), "refused"),
        (notes("Goal:\nOpen: none"), "empty"),
        (notes(SECRET, tool_calls=[{"id": "a"}]), "tool call"),
        (completion("", reasoning_content=f"<notes>{SECRET}</notes>"), "no text"),
        (completion(f"<think>I could say <notes>{SECRET}</notes>"), "envelope"),
        (completion(f"Sure, {SECRET}! What shall I audit next?"), "envelope"),
        (completion(f"<notes>{SECRET} and"), "envelope"),
        (notes(f'<entry number="#5" from="user">{SECRET}</entry>'), "continue"),
        (notes(f"Done: {SECRET}.\n" * 9), "repeat"),
        (notes(f"{SECRET} again and " * 90), "repeat"),
        (notes(" ".join(str(n * 7919 % 1000) for n in range(900))), "no shorter"),
        (notes("\n".join(f"Done: {SECRET}_{n}.py" for n in range(3)) + "\nGoal: audit."), "identifiers"),
        (notes(SECRET, prompt_tokens=90), "read only 90"),
        (failure(400, SECRET, "content_filter"), "content filter"),
        (failure(400, SECRET), "refused this segment"),
    ],
)
def test_a_bad_reply_is_rejected_with_its_reason_and_without_its_text(server, reply, why):
    server.answer = lambda request: reply
    with pytest.raises(Rejected, match=why) as caught:
        draft()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        completion("<think>Say <notes>no</notes>?</think>Here you are:\n<notes>Done: audit.</notes> Bye."),
        completion([{"type": "text", "text": "<notes>Done: audit.</notes>"}]),
        Reply(notes("Done: audit.").body | {"error": None}),
        notes("Done: audit.\0", finish_reason=None),
        notes("Done: audit.\nFound: a bug in src/ghost.py."),
    ],
)
def test_good_notes_are_taken_from_an_untidy_reply(server, reply):
    server.answer = lambda request: reply
    assert draft() == "Done: audit."


def test_ordinary_words_and_joined_paths_are_not_taken_for_inventions(server):
    text = "Done: read/write audit of src/tax_rates.py (#2), e.g. for JavaScript and UTF-8 on macOS."
    server.answer = lambda request: notes(text)
    assert draft() == text


def test_condensed_notes_are_validated_like_a_draft(server):
    server.answer = lambda request: notes("Done: fixed src/ghost.py.")
    assert summarizer().condense("#1-9 Done: fixed src/ghost.py at last.", 100) == "Done: fixed src/ghost.py."
    with pytest.raises(Rejected, match="identifiers"):
        summarizer().condense("#1-9 Done: fixed src/app.py.", 100)


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("- **dead ends:** polling.\n2. FOUND : a leak.", "Dead end: polling.\nFound: a leak."),
        ("## Done\n- the audit.\nthe fix.\n**Open**:\n* a test.", "Done: the audit.\nDone: the fix.\nOpen: a test."),
        ("Found: two bugs.\n- a leak.", "Found: two bugs.\nFound: a leak."),
        ("Done: the audit.\nFailed: the fix.", "Done: the audit.\nUnverified: Failed: the fix."),
        ("Done:\n- the audit.\nFailed:\n- the fix.", "Done: the audit.\nUnverified: Failed: the fix."),
        ("Done:\n- the audit.\nFailed: the fix.", "Done: the audit.\nUnverified: Failed: the fix."),
        ("Open files were closed.", "Unverified: Open files were closed."),
        ("#1-4:\n#1-4 Done: the audit.\nFound (#3): a leak.", "Done: the audit. (#1-4)\nFound: a leak. (#3)"),
        ("Refused: none.\n---\nPreference：日本語で。", "Preference: 日本語で。"),
        ("Found: [secret masked, not the value: see #2]", "Found: [secret masked, not the value: see #2]"),
    ],
)
def test_every_line_gets_one_of_the_labels_and_none_that_claims_more_than_the_model_did(server, written, kept):
    server.answer = lambda request: notes(written)
    assert draft() == kept


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([*LABELS, *"-*#:() ", "#1-2"]) | st.text(max_size=3)).map("".join)))
def test_any_lines_come_out_labelled(lines):
    for line in labelled(lines):
        label, _, text = line.partition(": ")
        assert label in LABELS
        assert text.strip()
