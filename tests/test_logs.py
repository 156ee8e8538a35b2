import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import grpc
import pytest
import structlog

from dreamd_server.logs import FloodGate, described
from tests import chat
from tests.model_server import ModelServer, failure, notes
from tests.sidecar import eventually

ROOT = Path(__file__).parents[1]
PRIVATE = "zebra-private-7731"
UNRULY_ID = "one\ntwo\x1b[2J"


def lines(sidecar, event):
    """Fails on any line that is not JSON."""
    return [line for line in map(json.loads, sidecar.log.split("\n")[:-1]) if line["event"] == event]


def test_each_checkpoint_and_error_is_a_line_of_ids_and_numbers_without_content(start_sidecar):
    replies = [notes(f"Done: checked {PRIVATE}."), failure(400, f"content_filter: {PRIVATE}")]
    with ModelServer(lambda request: replies.pop()) as model:
        sidecar = start_sidecar(**model.environment)
        sidecar.append("s", [*chat.task(PRIVATE, 9_000), *chat.task("next")])
        (committed,) = eventually(lambda: lines(sidecar, "checkpoint committed"))
    for session_id in ("s", UNRULY_ID):
        with pytest.raises(grpc.RpcError):
            sidecar.append(session_id, [{"role": PRIVATE, "content": PRIVATE}])

    (failed,), (refused, unruly) = lines(sidecar, "draft failed"), lines(sidecar, "request refused")
    (checkpoint,) = [found for found in sidecar.checkpoints("s") if found.notes]
    for field in ("first_sequence", "last_sequence", "source_tokens", "memory_tokens", "summarizer"):
        assert committed[field] == getattr(checkpoint, field)
    assert (failed["level"], failed["reason"], failed["checkpoint"]) == ("warning", "input_refused", 1)
    assert (refused["method"], refused["code"]) == ("AppendMessage", "INVALID_ARGUMENT")
    assert committed["tenant"] == refused["tenant"] == "default"
    assert all(line["session_id"] == "s" and line["timestamp"] for line in (committed, failed, refused))
    assert unruly["session_id"] == UNRULY_ID
    for secret in (PRIVATE, "lorem", model.environment["OPENAI_API_KEY"]):
        assert secret not in sidecar.log + sidecar.banner + sidecar.get("/metrics")


def test_request_that_fails_on_the_servers_side_is_logged_with_its_cause(start_sidecar):
    sidecar = start_sidecar(store="memory", memory_store_mb=1)
    with pytest.raises(grpc.RpcError):
        for _ in range(50):
            sidecar.append("full", [chat.user(PRIVATE + os.urandom(100_000).hex())], policy={"window_tokens": 10**6})
    (line,) = lines(sidecar, "request failed")
    assert (line["level"], line["code"], line["session_id"]) == ("error", "RESOURCE_EXHAUSTED", "full")
    assert "full" in line["error"] and PRIVATE not in sidecar.log


def test_unexpected_error_is_described_by_type_and_place_not_by_its_text():
    with pytest.raises(KeyError) as caught:
        {}[PRIVATE]
    assert re.fullmatch(r"KeyError at test_logs\.py:\d+", described(caught.value))


def test_terminal_gets_plain_lines_that_an_id_cannot_act_on():
    script = f"from dreamd_server import logs; logs.configure(); logs.log.info('seen', session_id={UNRULY_ID!r})"
    reader, terminal = pty.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as stderr:
        subprocess.run([sys.executable, "-c", script], stderr=stderr, check=True)
        line = screen.readline().decode()
    assert "seen" in line and not line.startswith("{")
    assert "two" in line and "\x1b[2J" not in line


def test_manual_lists_every_event():
    source = "".join(path.read_text() for path in (ROOT / "server").rglob("*.py"))
    events = set(re.findall(r'\blog\.(?:info|warning|error)\(\s*"([^"]+)"', source))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert events
    assert not [event for event in events if f"`{event}`" not in manual]


def test_a_flood_thins_to_a_line_a_second_that_tells_what_was_dropped_and_erasures_are_never_dropped():
    now = 0
    gate = FloodGate(lambda: now)

    def passing(count, **line):
        passed = []
        for number in range(count):
            with suppress(structlog.DropEvent):
                passed.append(gate(None, "info", line | {"session_id": str(number)}))
        return passed

    assert len(passing(1_000, event="request refused", tenant="loud")) == 100
    assert len(passing(5, event="request refused", tenant="quiet")) == 5
    now = 2
    assert [line.get("dropped") for line in passing(9, event="request refused", tenant="loud")] == [900, None]
    assert len(passing(1_000, event="data erased")) == 1_000
