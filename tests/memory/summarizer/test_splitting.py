"""A segment that does not fit one call."""

import re

import pytest

from dreamd_server.memory.protocol import Outage, Rejected
from tests.chat import user
from tests.memory.history import History, filler, tool
from tests.memory.summarizer.drafting import draft, marked, summarizer, tokens, transcripts
from tests.model_server import NOTES, Reply, failure, notes


def test_a_long_segment_is_split_and_the_notes_on_its_parts_are_joined(server):
    text = draft(marked(30), model_input_tokens=2_500)
    assert max(map(tokens, server.prompts)) <= 2_500
    assert re.findall(r"ask(\d+);", "".join(transcripts(server))) == [str(n) for n in range(30)]
    assert text.splitlines() == [NOTES] * len(server.requests)


def test_one_long_message_is_split_not_cut_short(server):
    draft([user(" ".join(f"word{n};" for n in range(3_000)))], model_input_tokens=2_500)
    assert max(map(tokens, server.prompts)) <= 2_500
    assert re.findall(r"word(\d+);", "".join(transcripts(server))) == [str(n) for n in range(3_000)]


def test_a_huge_output_is_clipped_and_marked_but_its_identifiers_are_kept(server):
    output = f"the start {filler(9_000)} needle_4471.log {filler(9_000)} the finish"
    memory = History(summarizer(model_input_tokens=2_500)).compact([user("Read."), *tool("read", output)])
    [prompt] = server.prompts
    assert re.search(r"the start.*left out here.*the finish", prompt, re.S)
    assert tokens(prompt) <= 2_500
    assert "needle_4471.log" in memory


@pytest.mark.parametrize(
    "overflow",
    [
        failure(400, code="context_length_exceeded"),
        failure(400, "'max_completion_tokens' is too large. This model's maximum context length is 2048 tokens"),
        failure(400, code="exceed_context_size_error"),
        failure(429, "Request too large for stand-in on tokens per min"),
        Reply({"detail": "The prompt has 9000 tokens, which is more than it takes"}, 400),
        Reply("<html>too big</html>", 413),
        notes(finish_reason="model_context_window_exceeded"),
        notes("Done: half of it.", prompt_tokens=2_000),
    ],
)
def test_a_prompt_that_overflows_is_halved_until_it_fits(server, overflow):
    read = []

    def small_model(request):
        if tokens(request.prompt) > 2_400:
            return overflow
        read.append(request.prompt.partition("<transcript>")[2])
        return notes()

    server.answer = small_model
    assert "half of it" not in draft(marked(30))
    assert re.findall(r"reply(\d+);", "".join(read)) == [str(n) for n in range(30)]
    assert len(server.requests) - len(read) <= 3


def test_halving_gives_up_after_a_few_calls(server):
    server.answer = lambda request: failure(400, code="context_length_exceeded")
    with pytest.raises(Rejected, match="too long"):
        draft(marked(100))
    assert len(server.requests) <= 8


def test_parts_that_were_finished_before_an_outage_are_not_paid_for_again(server):
    server.answer = lambda request: failure(429) if len(server.requests) == 3 else notes()
    model, source = summarizer(model_input_tokens=2_500), History().source(marked(30))
    with pytest.raises(Outage):
        model.draft(source)
    model.draft(source)
    assert len(server.prompts) == len(set(server.prompts)) + 1
