"""Calls and requests that are answered in a later round."""

import json
import re

import pytest

from dreamd_server.core.layout.serving import Kind
from dreamd_server.errors import InvalidInput
from tests.chat import bulk, user
from tests.core.provider_shapes import ended, started, status
from tests.core.speakers import ANTHROPIC, RESPONSES
from tests.media import image, png

both = pytest.mark.parametrize("speaker", [ANTHROPIC, RESPONSES], ids=["anthropic", "responses"])
built_in_notes = pytest.mark.usefixtures("without_a_summariser")
REQUEST = {"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": "{}", "server_label": "bank"}
APPROVAL = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}
PAYMENT = {"type": "mcp_call", "id": "m", "name": "pay", "arguments": "{}", "server_label": "bank", "output": "paid"}


@pytest.fixture
def without_a_summariser(rig):
    rig.summarizer = None
    rig.start(rig.database)


@both
def test_a_running_call_gets_no_filler_and_its_result_stands_where_it_came(start, speaker):
    agent = start(speaker)
    log = started(speaker) + speaker.task("a", "ok") + ended(speaker)
    agent.play(log)
    assert agent.messages() == log


def test_a_running_call_may_report_again_beside_another_calls_result(start):
    agent, waited = start(ANTHROPIC), ANTHROPIC.results({"wait": "over"})[0]["content"]
    log = [*started(ANTHROPIC), user("Well?"), *ANTHROPIC.calls("wait")]
    log += [user(waited + status("running", "half")[0]["content"]), *ANTHROPIC.answer("Half."), *ended(ANTHROPIC)]
    agent.play(log)
    assert agent.messages() == log


def test_an_asynchronous_result_keeps_its_place_among_those_of_its_round(start):
    agent, (job, other) = start(RESPONSES), RESPONSES.calls("job", "other")
    log = [user("Go."), job | {"async": True}, other, *RESPONSES.results({"job": "live", "other": "ok"})]
    agent.play(log)
    assert agent.messages() == log


@both
@pytest.mark.parametrize("comes_first", [True, False])
@built_in_notes
def test_a_result_is_quoted_once_its_call_has_been_compacted(start, speaker, comes_first):
    agent = start(speaker)
    agent.play(started(speaker) + speaker.task("a") + ended(speaker) * comes_first)
    agent.compact()
    assert "still running when last seen, with the handle job" in agent.memory()
    agent.play(ended(speaker) * (not comes_first))
    quoted = json.dumps(agent.request()[-1])
    assert "all is live" in quoted and "kept running from #2" in quoted and "interrupted" not in quoted
    agent.play(speaker.answer("Live.") + speaker.task("b"))
    agent.compact()
    assert "when last seen" not in agent.memory() and "it has ended" in agent.memory()


@both
def test_a_result_is_quoted_once_its_call_is_left_out(start, speaker):
    agent = start(speaker, max_context_tokens=1_000)
    agent.append(started(speaker) + [m for _ in range(9) for m in (user(bulk(200)), *speaker.answer("Yes."))])
    agent.append(ended(speaker))
    assert "<late_tool_result>" in json.dumps(agent.request()[-1])


@both
def test_a_call_that_has_ended_takes_no_second_result_until_a_rewind(start, speaker):
    agent = start(speaker)
    agent.play(log := started(speaker) + ended(speaker) + speaker.answer("Live.") + ended(speaker, "again"))
    assert agent.sequences(Kind.SHORTENED) == [len(log)]
    agent.rewind(len(started(speaker)))
    agent.append(ended(speaker, "otherwise"))
    assert agent.messages() == started(speaker) + ended(speaker, "otherwise")


@built_in_notes
def test_a_failed_status_is_an_error(start):
    agent = start(ANTHROPIC)
    agent.play([user("Deploy."), *ANTHROPIC.calls("job"), *status("failed", "")])
    assert agent.messages()[-1:] == status("failed", "Error")
    agent.play(ANTHROPIC.answer("No.") + ANTHROPIC.task("a"))
    agent.compact()
    assert re.search("lookup.*failed|failed.*lookup", agent.memory())


def test_a_running_status_does_not_make_up_a_call(start):
    with pytest.raises(InvalidInput, match="no such call"):
        start(ANTHROPIC).append([user("Go."), *status("running", "started")])


def test_an_approval_leaves_the_context_with_its_request(start):
    agent, paid = start(RESPONSES), PAYMENT | {"approval_request_id": "r"}
    log = [user("Pay."), REQUEST, *RESPONSES.answer("May I?"), user("Do."), APPROVAL, paid, *RESPONSES.answer("Paid.")]
    agent.play(log)
    assert agent.messages() == log
    agent.compact()
    assert agent.messages()[1:] == [user("Do."), PAYMENT, *RESPONSES.answer("Paid.")]


def test_an_approval_among_results_abandons_no_call(start):
    agent, (first, second) = start(RESPONSES), RESPONSES.results({"a": "ok", "b": "ok"})
    agent.play(log := [user("Pay."), *RESPONSES.calls("a", "b"), REQUEST, first, APPROVAL, second])
    assert agent.request() == log


def test_an_approval_is_not_the_item_that_reasoning_needs(start):
    agent = start(RESPONSES)
    agent.play([user("Pay."), REQUEST, *RESPONSES.reasoning("Hm."), APPROVAL])
    assert agent.request() == [user("Pay."), REQUEST, APPROVAL]


def test_an_approval_does_not_mean_that_the_model_has_seen_an_image(start):
    agent = start(RESPONSES, max_context_images=1)
    shots = user([image(RESPONSES.format, png(seed=number)) for number in range(2)])
    agent.play(log := [user("Pay."), REQUEST, shots, APPROVAL])
    assert agent.request() == log


@both
def test_a_quoted_result_says_where_its_image_is(start, speaker):
    agent, shot = start(speaker), [image(speaker.format, png())]
    agent.play([user("Look."), *speaker.calls("a"), user("Stop."), *speaker.results({"a": shot})])
    assert "left out to fit the context: see message #4." in json.dumps(agent.request()[-1])


@pytest.mark.parametrize("reference", [{"type": "item_reference", "id": "fc_1"}, {"id": "fc_1"}])
def test_a_reference_may_stand_for_one_call_and_stays_with_its_result(start, reference):
    agent, round = start(RESPONSES, max_context_tokens=500), [reference, *RESPONSES.results({"c": "ok"})]
    agent.append([user("Go.")])
    for _ in range(80):
        agent.append(round)
        tail = [item for item in agent.messages() if "role" not in item]
        assert tail == round * (len(tail) // 2)
    assert len(tail) < 160
    with pytest.raises(InvalidInput, match="no such call"):
        agent.append(RESPONSES.results({"d": "ok"}))
