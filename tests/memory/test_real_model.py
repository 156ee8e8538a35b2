"""From an append to a checkpoint that a real model wrote. Opt-in, since it is slow or costs money:

DREAMD_TEST_MODEL=NAME OPENAI_BASE_URL=... OPENAI_API_KEY=... pytest tests/memory/test_real_model.py -s
"""

import os

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, user
from tests.memory.history import tool
from tests.sidecar import eventually

MODEL = os.environ.get("DREAMD_TEST_MODEL")
SECONDS = 900


@pytest.mark.skipif(not MODEL, reason="set DREAMD_TEST_MODEL to try a real model")
@pytest.mark.timeout(SECONDS + 60)
def test_a_real_model_writes_a_checkpoint(start_sidecar):
    access = {name: value for name, value in os.environ.items() if name.startswith("OPENAI_")}
    sidecar = start_sidecar(model=MODEL, model_timeout_seconds=SECONDS, **access)
    messages = [
        user("Order ORD-48213 came with a cracked lamp. Refund it to my card, never as shop credit."),
        *tool("get_order", {"item": "glass lamp", "total": 64.5, "card_id": "visa_7731"}, order_id="ORD-48213"),
        *tool("refund", {"refund_id": "RF-90017", "days": 5}, order_id="ORD-48213", card_id="visa_7731"),
        answer("I refunded 64.50 euros to your card. It takes five days. Do you want a new lamp?"),
        user("Not now."),
        answer("All right."),
    ]
    sidecar.append("s", messages, policy={"dream_tokens": 0})
    eventually(lambda: not sidecar.session("s").pending_checkpoints, SECONDS)

    checkpoints, memory = sidecar.checkpoints("s"), sidecar.session("s").memory
    print(*(f"{checkpoint.name} {checkpoint.error}" for checkpoint in checkpoints), memory, sep="\n")
    [committed] = [checkpoint for checkpoint in checkpoints if checkpoint.state == pb.STATE_COMMITTED]
    assert committed.summarizer == MODEL
    assert "refund" in committed.notes.lower()
    assert "never as shop credit" in memory
    assert "RF-90017" in memory
