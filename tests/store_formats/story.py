"""What a fixture holds: a little of everything that a sidecar stores, written through its API alone."""

import json
import re
from base64 import b64encode
from threading import Event

import grpc
from google.protobuf.json_format import MessageToDict

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from tests import chat
from tests.model_server import completion, notes
from tests.proxy.caller import Caller
from tests.sidecar import as_message, eventually

SMALL = {"dream_tokens": 300}
MODELS_NOTE = "Done: the stand-in model checked the harbour."
DRAFTED_NOTE = "Done: the stand-in model checked the buoys."
# Sent again later, to see that it is not stored twice.
WITH_REQUEST_ID = {"session_id": "chat", "messages": chat.task("the last tide"), "request_id": "request-1"}
SYNCED = [chat.system("Be exact."), *chat.task("ropes", 600), *chat.task("sails", 600), *chat.task("the keel")]
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def sync(sidecar, messages):
    keys, fields = [json.dumps(message)[:80] for message in messages], {"policy": SMALL}
    keys = [f"{number} {key}" for number, key in enumerate(keys)]
    return sidecar.call("SyncSession", "synced", keys=keys, messages=map(as_message, messages), **fields)


def write(sidecar, model, has_version_2):
    """The sidecar has no model at first. It is left running, with a draft under way."""
    for part in (_chat, _typed, _anthropic, _responses, _synced, _tight, _deleted):
        part(sidecar)
    if has_version_2:
        _corrected(sidecar)
        _proxied(sidecar)
    for session in sidecar.call("ListSessions").sessions:
        sidecar.settle(session.session_id)
    sidecar.variables |= model.environment
    sidecar.restart()
    _by_a_model(sidecar, model)
    _pending(sidecar, model)
    sidecar.append(**WITH_REQUEST_ID)


def served(sidecar):
    """By session, all that can be read of it."""
    return {
        session.session_id: _served(sidecar, session.session_id) for session in sidecar.call("ListSessions").sessions
    }


def _served(sidecar, session_id):
    found = {
        "session": _plain(sidecar.session(session_id)),
        "log": list(map(_plain, sidecar.history(session_id))),
        "checkpoints": list(map(_plain, sidecar.checkpoints(session_id))),
        "context": _plain(sidecar.context(session_id)),
    }
    try:
        found["branches"] = list(map(_plain, sidecar.call("ListBranches", session_id).branches))
        found["calls"] = list(map(_plain, sidecar.call("ListCalls", session_id).calls))
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.UNIMPLEMENTED
    return found


def _plain(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def _pin(name, text):
    return pb.Message(json=json.dumps(chat.system(text)), pin=name)


def _chat(sidecar):
    labels = {"team": "harbour", "user": '東京 "7"'}
    sidecar.append("chat", [chat.system("Be brief."), _pin("plan", "Plan: charts.")], labels=labels, policy=SMALL)
    odd = '{"role":"user",  "content":"Never delete src/tide_tables.py. 東京の請求書 \\u0000 \\ud83d", "x": 1.0}'
    sidecar.append("chat", [odd, chat.answer("I will keep it.")], request_id="request-0", return_context=True)
    for label in ("ORD-77812", "gulls", "nets", "a wrong turn"):
        sidecar.append("chat", chat.task(label, 600), return_context=True)
        sidecar.settle("chat")
    sidecar.call("RewindSession", "chat", last_sequence=sidecar.session("chat").last_sequence - 6)
    sidecar.append("chat", [chat.answer("The nets can wait."), _pin("plan", "Plan: buoys."), *chat.task("oars", 100)])
    sidecar.call("CompactSession", "chat", wait=True, instructions="Mind the tides.")


def _typed(sidecar):
    call = pb.ToolCall(id="c", name="lookup", arguments="{}")
    for label in ("anchors", "chains"):
        asked = [
            pb.Message(role="user", content=f"Please check {label}."),
            pb.Message(role="assistant", tool_calls=[call]),
        ]
        result = pb.Message(role="tool", tool_call_id="c", content=chat.bulk(600))
        sidecar.append("typed", [*asked, result, pb.Message(role="assistant", content="Done.")], policy=SMALL)


def _anthropic(sidecar):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "High water at 6."}}
    thinking = {"type": "thinking", "thinking": "Look first.", "signature": b64encode(b"signed").decode()}
    sidecar.append("anthropic", [chat.system("Be kind.")], format=pb.FORMAT_ANTHROPIC, policy=SMALL)
    for label in ("charts", "lights"):
        result = {
            "type": "tool_result",
            "tool_use_id": label,
            "content": [{"type": "text", "text": chat.bulk(600)}, image],
        }
        task = [
            chat.user([{"type": "text", "text": f"Please check {label}."}, image, document]),
            chat.answer([thinking, {"type": "tool_use", "id": label, "name": "lookup", "input": {}}]),
            chat.user([result]),
            chat.answer([{"type": "text", "text": f"I checked {label}."}]),
        ]
        for message in task:
            sidecar.append("anthropic", [message], return_context=True)


def _responses(sidecar):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{_PIXEL}"}
    for label in ("masts", "decks"):
        task = [
            chat.user([{"type": "input_text", "text": f"Please check {label}."}, image]),
            {"type": "reasoning", "id": f"rs_{label}", "summary": [], "encrypted_content": "sealed"},
            {"type": "function_call", "call_id": label, "name": "lookup", "arguments": "{}"},
            {"type": "function_call_output", "call_id": label, "output": chat.bulk(600)},
            chat.answer(f"I checked {label}."),
        ]
        sidecar.append("responses", task, format=pb.FORMAT_OPENAI_RESPONSES, policy=SMALL)


def _synced(sidecar):
    sync(sidecar, [*SYNCED[:-2], *chat.task("a first try")])
    sidecar.settle("synced")
    sync(sidecar, SYNCED)


def _tight(sidecar):
    """It stops in the middle of a task, with an output clipped to fit."""
    policy = {"max_context_tokens": 4_000, "memory_role": pb.MEMORY_ROLE_SYSTEM}
    sidecar.append("tight", [chat.user("Please check the hold.")], policy=policy)
    for tokens in (900, 900, 900, 900, 900, 9_000):
        sidecar.append("tight", chat.tool_round(tokens), return_context=True)
        sidecar.settle("tight")


def _deleted(sidecar):
    sidecar.append("deleted", chat.task("nothing"))
    sidecar.call("DeleteSession", "deleted")


def _corrected(sidecar):
    sidecar.append(
        "corrected", [_pin("plan", "Plan: none."), chat.user("The code is 4711-XYZ."), chat.answer("Noted.")]
    )
    sidecar.append("corrected", [*chat.task("locks", 9_000), *chat.task("keys")])
    sidecar.settle("corrected")
    sidecar.call("AddNote", "corrected", text="The harbour closes at dusk.")
    sidecar.call("Unpin", "corrected", name="plan")
    sidecar.call("Redact", "corrected", text="4711-XYZ")
    sidecar.settle("corrected")
    sidecar.call("ForkSession", "corrected", new_session_id="fork")


def _proxied(sidecar):
    proxy, before = Caller(sidecar.variables["DREAMD_PROXY_LISTEN"]), len(sidecar.call("ListSessions").sessions)
    messages = [*chat.task("ferries", 33_000), chat.user("And then?")]
    for more in ([], [chat.answer("Nothing."), chat.user("Are you sure?")]):
        assert proxy.call(Format.OPENAI_CHAT, messages + more).status == 200
    eventually(lambda: len(sidecar.call("ListSessions").sessions) > before)


def _by_a_model(sidecar, model):
    """Its first draft is scrapped."""
    model.answer = lambda _: notes(MODELS_NOTE) if model.requests[1:] else completion("")
    sidecar.append("by-a-model", [*chat.task("the harbour", 900), *chat.task("the pier")], policy=SMALL)
    sidecar.settle("by-a-model")


def _pending(sidecar, model):
    """The first checkpoint waits for the model, the second has its draft, and a call waits for its result."""

    def answer(request):
        if "Please check the buoys." not in request.prompt:
            Event().wait()  # for good
        return notes(DRAFTED_NOTE)

    def drafted():
        return re.findall(r'_count{outcome="drafted"} (\S+)', sidecar.get("/metrics"))

    model.answer, before = answer, drafted()
    for label in ("the fog", "the buoys", "the bell"):
        sidecar.append("pending", chat.task(label, 900), policy=SMALL)
    sidecar.append("pending", [chat.user("Please ring it."), chat.calls("open")])
    eventually(lambda: drafted() != before)
