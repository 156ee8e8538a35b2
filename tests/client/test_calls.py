import pytest
from openai.types.chat import ChatCompletion

import dreamd
from tests.client.chat import answer, tasks, user

USAGE = {"prompt_tokens": 500, "completion_tokens": 2, "total_tokens": 502}
RESPONSE = {"id": "c", "object": "chat.completion", "created": 1, "model": "m-1", "choices": [], "usage": USAGE}


@pytest.fixture
def session(connect, sidecar):
    return connect(sidecar.address).session("s", system="Be brief.")


def test_each_past_context_equals_what_was_served_after_compaction_and_a_rewind(session):
    served = [session.append(message) for message in tasks(3)]
    session.compact()
    served.append(session.append(user("More.")))
    session.rewind(2)
    assert "memory" in served[-1].kinds
    assert session.info().calls == len(served)
    for call, context in zip(session.calls(), served, strict=True):
        past = session.context_at(call.number)
        assert isinstance(past, dreamd.Context) and past.is_exact and past.call == call
        assert (past.messages, past.kinds, past.tokens) == (context.messages, context.kinds, context.tokens)
        assert sum(entry.tokens for entry in past.entries) == call.context_tokens


@pytest.mark.parametrize(
    "usage", [USAGE | {"model": "m-1"}, RESPONSE, ChatCompletion(**RESPONSE)], ids=["usage", "response", "object"]
)
def test_reported_usage_names_its_model(session, usage):
    session.append(user("Hi"))
    session.append(answer(), reported_usage=usage)
    bill = next(session.calls()).bill
    assert (bill.sent.total, bill.output_tokens, bill.is_measured, bill.model) == (500, 2, True, "m-1")


def test_a_response_without_usage_leaves_the_bill_an_estimate(session):
    session.append(user("Hi"))
    session.append(answer(), reported_usage=RESPONSE | {"usage": None})
    assert not next(session.calls()).bill.is_measured
