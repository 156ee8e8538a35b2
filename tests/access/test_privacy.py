"""Markers are planted in all that is private, and looked for in all that is not."""

import json
import os
import urllib.error
from contextlib import closing

import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.store.sqlite.database import open_file
from tests.chat import answer, calls, result, user
from tests.faults.processes import refusal_to_start
from tests.faults.rig import Rig, tasks
from tests.model_server import ModelServer, Reply, completion, failure
from tests.sidecar import as_message, eventually, refused

MARKER = "zq7planted"
TEXT = f"The {MARKER} text."
MALFORMED = [
    f'{{"role": "user", "content": "{TEXT}"',
    f'"{TEXT}"',
    TEXT,
    {"role": "nobody", "content": TEXT},
    {"role": "user", "content": {TEXT: TEXT}},
    {"role": "assistant", "tool_calls": TEXT},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": TEXT}]},
    result("never-called", TEXT),
]


def echoes(request):
    """Replies that quote the key and the prompt, as providers' errors do."""
    quote = f"{request.headers['authorization']} {request.prompt[-600:]}"
    return [
        failure(400, quote, code=quote),
        completion(quote, finish_reason=quote),
        completion(None, refusal=quote),
        failure(401, quote),
        Reply(f"<html>{quote}</html>"),
    ]


def test_no_text_token_or_key_reaches_logs_metrics_or_errors(start_sidecar):
    with ModelServer() as model:
        model.answer = lambda request: echoes(request)[min(len(model.requests) - 1, 4)]
        secrets = {"OPENAI_API_KEY": f"sk-{MARKER}", "token": MARKER, "model_extra": json.dumps({"user": MARKER})}
        sidecar = start_sidecar(**model.environment | secrets, OPENAI_LOG="debug", tokenizer="estimate", dream_tokens=0)
        shown = [sidecar.banner]

        def call(method, token=MARKER, **fields):
            request = getattr(pb, f"{method}Request")(session_id="s", **fields)
            return getattr(sidecar.stub, method)(request, metadata=[("authorization", f"Bearer {token}")])

        def refusal(method, **fields):
            with pytest.raises(grpc.RpcError) as raised:
                call(method, **fields)
            return raised.value.details()

        def last_error_has(words):
            shown.append(call("GetSession").session.last_error)
            return words in shown[-1]

        task = [user(TEXT), calls("c", arguments=json.dumps({"q": TEXT})), result("c", TEXT * 50), answer(TEXT)]
        call("AppendMessage", messages=map(as_message, task * 2))
        eventually(lambda: not call("GetSession").session.pending_checkpoints)
        call("AppendMessage", messages=map(as_message, task))
        eventually(lambda: last_error_has("chat completion"))
        assert call("SearchHistory", query=TEXT).hits
        shown += [refusal("AppendMessage", messages=[as_message(message)]) for message in MALFORMED]
        shown += [refusal("GetContext", token=f"{MARKER}-wrong"), refusal("SearchHistory", query=TEXT * 1_000)]
        shown += [checkpoint.error for checkpoint in call("ListCheckpoints").checkpoints]
        shown.append(sidecar.get("/metrics"))
        sidecar.process.terminate()
        sidecar.process.wait()
    assert all(MARKER in request.prompt and MARKER in request.headers["authorization"] for request in model.requests)
    lines = sidecar.log.splitlines()
    assert {"draft failed", "request refused", "checkpoint committed"} <= {json.loads(line)["event"] for line in lines}
    assert [text for text in (*shown, *lines, sidecar.process.stdout.read().decode()) if MARKER in text] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"store": f"mysql://dreamd:{MARKER}@127.0.0.1/dreamd"},
        {"token": f"{MARKER}\n{MARKER}"},
        {"model": "any", "OPENAI_API_KEY": f"{MARKER}é"},
    ],
    ids=["store", "token", "key"],
)
def test_a_refused_secret_is_not_printed(tmp_path, settings):
    assert MARKER not in refusal_to_start(tmp_path, **settings)


def test_a_session_id_cannot_forge_a_log_line(sidecar):
    with refused("INVALID_ARGUMENT"):
        sidecar.context('forged\n{"event": "forged"}\x1b[2J')
    (line,) = (line for line in sidecar.log.splitlines() if "forged" in line)
    assert line.isprintable() and json.loads(line)["event"] == "request refused"


def test_the_ops_listener_serves_no_session_data(sidecar, session_id):
    sidecar.append(session_id, [user("Hello.")], labels={"owner": session_id})
    assert session_id not in sidecar.get("/metrics")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        sidecar.get("/dreamd.db")


@pytest.mark.parametrize("exists", [False, True], ids=["new", "copied in"])
def test_store_files_are_private_whatever_the_umask(tmp_path, exists):
    path, umask = tmp_path / "dreamd.db", os.umask(0)
    try:
        if exists:
            open_file(path).close()
            path.chmod(0o644)
        with closing(open_file(path)) as database:
            Rig(database).append("s", tasks(1))
            modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    finally:
        os.umask(umask)
    assert modes == {f"dreamd.db{ending}": 0o600 for ending in ("", "-wal", "-shm", ".lock", ".reserve")}
