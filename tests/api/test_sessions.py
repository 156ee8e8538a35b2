import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from dreamd.v1 import memory_pb2 as pb
from tests.chat import calls, result, task, user
from tests.model_server import completion
from tests.sidecar import refused

RED = 'r"é\\d/\u2028😀'


@pytest.mark.parametrize(
    "method",
    [
        "GetSession",
        "ListMessages",
        "ListCheckpoints",
        "SearchHistory",
        "CompactSession",
        "RewindSession",
        "UpdateSession",
    ],
)
def test_an_unknown_session_is_not_found(sidecar, session_id, method):
    with refused("NOT_FOUND", session_id):
        sidecar.call(method, session_id)


def test_an_unknown_session_has_an_empty_context_and_deletes_quietly(sidecar, session_id):
    assert not sidecar.context(session_id).messages
    assert not sidecar.call("DeleteSession", session_id).existed


def test_compact_ignores_the_thresholds_and_adopts_even_during_a_task(start_sidecar, model):
    sidecar = start_sidecar(**model.environment)
    sidecar.append("s", [*task("tides", 500), *task("lamps"), user("Now the fog.")])
    response = sidecar.call("CompactSession", "s", wait=True, instructions="Dwell on the moon.")

    assert [(c.name, c.first_sequence, c.last_sequence) for c in response.checkpoints] == [
        ("session.compression.1", 1, 4)
    ]
    assert sidecar.prompt("s")[1:] == [*task("lamps"), user("Now the fog.")]
    assert "Dwell on the moon." in model.prompts[0]
    assert not sidecar.call("CompactSession", "s", wait=True).checkpoints


def test_a_rewind_with_an_outdated_cursor_is_aborted(sidecar, session_id):
    old = sidecar.append(session_id, task("tides"), return_context=True).context.cursor
    new = sidecar.append(session_id, [user("More.")], return_context=True).context.cursor
    with refused("ABORTED", "ends at 3"):
        sidecar.call("RewindSession", session_id, last_sequence=1, cursor=old)
    with refused("INVALID_ARGUMENT", "cannot rewind to 4"):
        sidecar.call("RewindSession", session_id, last_sequence=4)

    sidecar.call("RewindSession", session_id, last_sequence=2, cursor=new)
    assert sidecar.context(session_id, cursor=old).reused == 0


def test_pages_of_messages_stay_under_a_default_clients_limit(sidecar, session_id):
    sidecar.append(session_id, [user("Go."), calls(*"abc"), *(result(id, "word " * 280_000) for id in "abc")])
    page = sidecar.call("ListMessages", session_id, first_sequence=2)
    assert ([message.sequence for message in page.messages], page.ByteSize() < 4 << 20) == ([2, 3, 4], True)
    assert [m.sequence for m in sidecar.call("ListMessages", session_id, page_token=page.next_page_token).messages] == [
        5
    ]

    ranged = sidecar.call("ListMessages", session_id, last_sequence=2, page_size=2)
    assert (len(ranged.messages), ranged.next_page_token) == (2, "")
    assert not sidecar.call("ListMessages", session_id, first_sequence=2**62).messages
    with refused("INVALID_ARGUMENT", "page_token"):
        sidecar.call("ListMessages", session_id, page_token="x")


def test_checkpoints_are_paged_with_their_scraps(start_sidecar, model):
    model.answer = lambda request: completion("No envelope.")
    sidecar = start_sidecar(**model.environment)
    sidecar.append("s", [*task("a", 500), *task("b", 500), *task("c")], policy={"dream_tokens": 0})
    sidecar.settle("s")

    page = sidecar.call("ListCheckpoints", "s", page_size=1)
    *scraps, committed = page.checkpoints
    assert [(scrap.state, bool(scrap.error)) for scrap in scraps] == [(pb.STATE_SCRAP, True)] * 3
    assert (committed.summarizer, "3 rejected drafts" in committed.error) == ("builtin", True)
    rest = sidecar.call("ListCheckpoints", "s", page_token=page.next_page_token)
    assert ({checkpoint.number for checkpoint in rest.checkpoints}, rest.next_page_token) == ({2}, "")


def test_sessions_are_listed_by_id_and_filtered_by_all_labels(sidecar, session_id):
    for name, team in [("c", RED), ("a", RED), ("b", "blue")]:
        sidecar.append(session_id + name, [user("Hello.")], labels={"run": session_id, "team": team})

    def listed(**fields):
        page = sidecar.call("ListSessions", **fields)
        return "".join(session.session_id[-1] for session in page.sessions), page.next_page_token

    first, token = listed(labels={"run": session_id}, page_size=2)
    assert (first, listed(labels={"run": session_id}, page_token=token)) == ("ab", ("c", ""))
    assert listed(labels={"run": session_id, "team": RED}) == ("ac", "")
    sidecar.call("UpdateSession", session_id + "a", labels={"team": ""})
    assert listed(labels={"run": session_id, "team": RED}) == ("c", "")


def test_health_reflection_and_probes_answer(sidecar):
    health = health_pb2_grpc.HealthStub(sidecar.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert "dreamd.v1.MemoryService" in ProtoReflectionDescriptorDatabase(sidecar.channel).get_services()
    assert sidecar.get("/healthz") == sidecar.get("/readyz") == "OK\n"


def test_the_memory_store_compacts_and_writes_no_file(start_sidecar):
    sidecar = start_sidecar(store="memory")
    sidecar.append("s", [*task("tides", 9_000), *task("lamps")])
    sidecar.settle("s")
    assert "tides" in sidecar.session("s").memory
    assert [file.name for file in sidecar.folder.iterdir()] == ["log"]
    assert sidecar.banner.splitlines()[2:] == ["summariser: builtin", "tokenizer: o200k_base"]


def watch(sidecar, session_id):
    return sidecar.stub.WatchSession(pb.WatchSessionRequest(session_id=session_id), timeout=100)


def test_a_watcher_waits_for_its_session_and_follows_it_to_its_deletion(start_sidecar, model):
    model.hold()
    sidecar = start_sidecar(**model.environment)
    events = watch(sidecar, "s")
    appended = sidecar.append("s", task("tides", 9_000))
    assert next(events).usage == appended.usage

    sidecar.append("s", task("lamps"))
    assert [checkpoint.name for checkpoint in next(events).checkpoints] == ["session.compression.1.pending"]
    model.release()
    assert [checkpoint.name for checkpoint in next(events).checkpoints] == ["session.compression.1"]
    sidecar.call("DeleteSession", "s")
    assert next(event for event in events if not event.last_sequence).usage.history_tokens == 0


def test_hundreds_of_watchers_that_do_not_read_hold_up_nothing(start_sidecar):
    sidecar = start_sidecar()
    sidecar.append("s", [user("Hello.")])
    streams = [watch(sidecar, "s") for _ in range(500)]
    assert {next(stream).last_sequence for stream in streams} == {1}
    for _ in range(20):
        sidecar.append("s", task("tides"))
    assert any(event.last_sequence == 41 for event in streams[0])

    streams[0].cancel()
    with pytest.raises(grpc.RpcError):
        next(streams[0])
