"""Each limit, from both sides, against a server that has a cap on its memory and its CPU time."""

import json

import grpc
import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from dreamd_server.limits import MIB
from tests.chat import answer, calls, result, system, user
from tests.faults.processes import require_linux, size_bytes
from tests.sidecar import Sidecar, as_message, refused

MORE_MEMORY = 600 * MIB
CPU_SECONDS = 40  # for the whole file


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    require_linux()
    import resource

    sidecar = Sidecar(tmp_path_factory.mktemp("capped"), window_tokens=10**9, max_context_tokens=10**9).start()
    pid = sidecar.process.pid
    resource.prlimit(pid, resource.RLIMIT_DATA, (size_bytes(pid, "VmData") + MORE_MEMORY,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    yield sidecar
    sidecar.kill()


def nested(depth):
    return '{"role": "user", "content": "x", "extra": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def image(size):
    """A message of exactly that size, and of few tokens."""
    text = json.dumps(user([{"type": "image_url", "image_url": {"url": "data:image/png;base64,@"}}]))
    return text.replace("@", "A" * (size - len(text) + 1))


def pins(count):
    return [pb.Message(json=json.dumps(system("A rule.")), pin=f"pin{number}") for number in range(count)]


def appending(messages):
    return lambda sidecar, id, size: sidecar.append(id, messages(size))


def with_field(name, value):
    return lambda sidecar, id, size: sidecar.append(id, [user("Hello.")], **{name: value(size)})


def on_a_session(method, field):
    return lambda sidecar, id, size: (
        sidecar.append(id, [user("Hi.")]) and sidecar.call(method, id, **{field: "x" * size})
    )


REQUESTS = {
    "message": (limits.MESSAGE_BYTES, "32 MiB", appending(lambda size: [image(size)])),
    "depth": (limits.JSON_DEPTH, "200", appending(lambda depth: [nested(depth)])),
    "session id": (limits.NAME_BYTES, "256", lambda sidecar, id, size: sidecar.append(id.ljust(size), [user("Hi.")])),
    "request id": (limits.NAME_BYTES, "256", with_field("request_id", lambda size: "x" * size)),
    "pin name": (limits.NAME_BYTES, "256", appending(lambda size: [pb.Message(role="user", pin="x" * size)])),
    "label name": (limits.NAME_BYTES, "256", with_field("labels", lambda size: {"x" * size: "v"})),
    "label value": (limits.NAME_BYTES, "256", with_field("labels", lambda size: {"k": "x" * size})),
    "labels": (limits.LABELS, "64", with_field("labels", lambda count: dict.fromkeys(map(str, range(count)), "v"))),
    "pins": (limits.PINS, "256", appending(pins)),
    "call id": (limits.CALL_ID_BYTES, "4096", appending(lambda size: [user("Go."), calls("x" * size)])),
    "open calls": (limits.OPEN_CALLS, "1024", appending(lambda count: [user("Go."), calls(*map(str, range(count)))])),
    "query": (limits.TEXT_ARGUMENT_BYTES, "8192", on_a_session("SearchHistory", "query")),
    "instructions": (limits.TEXT_ARGUMENT_BYTES, "8192", on_a_session("CompactSession", "instructions")),
    "key": (
        limits.KEY_BYTES,
        "128",
        lambda sidecar, id, size: sidecar.call("SyncSession", id, keys=["x" * size], messages=[as_message(user("Hi"))]),
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_limit_is_reached_but_not_passed(capped, session_id, name):
    limit, words, request = REQUESTS[name]
    with pytest.raises(grpc.RpcError) as raised:
        request(capped, session_id, limit + 1)
    details = raised.value.details().replace(",", "")
    assert (raised.value.code(), "limit" in details, words in details) == (grpc.StatusCode.INVALID_ARGUMENT, True, True)
    request(capped, session_id, limit)
    capped.call("DeleteSession", session_id)


def raw(sidecar, method, data):
    return sidecar.channel.unary_unary(f"/dreamd.v1.MemoryService/{method}")(data, timeout=100)


def filled(request, part):
    """Encoded messages join by being put end to end."""
    start, piece = request.SerializeToString(), part.SerializeToString()
    return start + piece * ((limits.REQUEST_BYTES - len(start)) // len(piece))


@pytest.mark.parametrize("message", [as_message(user("x")), pb.Message(role="user"), pb.Message()], ids=str)
def test_a_full_request_of_tiny_messages_is_refused_before_it_is_decoded(capped, session_id, message):
    data = filled(pb.AppendMessageRequest(session_id=session_id), pb.AppendMessageRequest(messages=[message]))
    with refused("INVALID_ARGUMENT", "limit of 100,000"):
        raw(capped, "AppendMessage", data)
    assert not capped.context(session_id).messages


def test_a_full_request_of_tiny_keys_is_refused(capped, session_id):
    with refused("INVALID_ARGUMENT", "limit of 1,000,000"):
        raw(
            capped, "SyncSession", filled(pb.SyncSessionRequest(session_id=session_id), pb.SyncSessionRequest(keys="k"))
        )


def test_a_message_of_too_many_typed_calls_is_refused(capped, session_id):
    with refused("INVALID_ARGUMENT", "limit of 100,000"):
        capped.append(session_id, [pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="c")] * 100_000)])


def test_a_request_past_its_size_is_refused_whole(capped, session_id):
    with refused("INVALID_ARGUMENT", "the limit is 64 MiB"):
        capped.append(session_id, [image(22 * MIB)] * 3)
    assert not capped.context(session_id).messages


def test_a_message_of_countless_values_is_refused_but_the_same_inside_a_string_is_text(capped, session_id):
    values = json.dumps([[], "\\"] * 400_000)
    with refused("INVALID_ARGUMENT", "more JSON values than the limit of 1,000,000"):
        capped.append(session_id, [f'{{"role": "user", "content": "", "extra": {values}}}'])
    assert capped.append(session_id, [{"role": "user", "content": "", "extra": values}]).last_sequence == 1


def test_very_deep_nesting_is_refused_like_any_other(capped, session_id):
    with refused("INVALID_ARGUMENT", "limit of 200"):
        capped.append(session_id, [nested(500_000)])


@pytest.mark.parametrize("data", [b"\x0a\x02\xff\xfe", b"\x12\xff\xff\x7f" + bytes(300_000)], ids=["not UTF-8", "cut"])
def test_a_request_that_cannot_be_decoded_is_the_callers_fault(capped, data):
    with refused("INVALID_ARGUMENT", "not a valid AppendMessageRequest"):
        raw(capped, "AppendMessage", data)


def test_only_the_latest_abandoned_calls_take_a_late_result(capped, session_id):
    capped.append(session_id, [user("Go."), calls(*map(str, range(limits.LATE_CALLS + 1))), answer("Never mind.")])
    capped.append(session_id, [result("1")])
    with refused("INVALID_ARGUMENT", "no such call"):
        capped.append(session_id, [result("0")])
