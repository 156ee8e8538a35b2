"""Who gets an answer from `dreamd ui`, and what is in it."""

import json
import subprocess

import pytest

from dreamd.v1 import memory_pb2 as pb
from dreamd_server.formats import Format
from dreamd_server.inspector.server import ANSWERS
from tests import media
from tests.chat import answer, bulk, system, task, tool_round, user
from tests.inspector.running import UI, inspecting
from tests.ports import free_port
from tests.sidecar import clean_environment
from tests.transfer.logs.writers import ClaudeLog, write


def test_no_answer_comes_without_the_token(inspector, trip):
    for name in ANSWERS:
        for headers in ({}, {"Authorization": f"Bearer {inspector.token[:-1]}"}, {"Authorization": "Bearer é"}):
            assert inspector.get(f"/api/{name}?session={trip}", **headers).status == 401


def test_only_its_own_page_is_answered(inspector):
    def status(**headers):
        return inspector.get("/api/about", Authorization=f"Bearer {inspector.token}", **headers).status

    assert status() == status(Origin=inspector.origin) == status(Host="localhost:8000") == 200
    for headers in ({"Host": "localhost.example"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}):
        assert status(**headers) == 403


@pytest.mark.parametrize("path", ["/", "/main.js", "/api/about", "/absent"])
def test_every_response_has_the_strict_policy(inspector, path):
    headers = inspector.get(path).headers
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")


def test_looking_changes_nothing(inspector, sidecar, trip):
    def stored():
        return [line for part in sidecar.call("ExportSession", trip) for line in part.lines], sidecar.session(trip)

    before = stored()
    for name in ANSWERS:
        for call in (0, 7):
            assert "error" not in inspector.ask(name, session=trip, call=call, message=2, query="flight")
    assert stored() == before


def test_a_context_is_given_by_part_as_it_was_sent(inspector, sidecar, trip):
    sent = sidecar.call("GetCall", trip, number=7).context
    parts = inspector.ask("context", session=trip, call=7)["parts"]
    assert [part["name"] for part in parts] == ["pinned", "memory", "recent"]
    assert [part["tokens"] for part in parts[:2]] == [sent.usage.pinned_tokens, sent.usage.memory_tokens]
    assert sum(part["tokens"] for part in parts) == sent.usage.context_tokens
    positions = [row["position"] for part in parts for row in part["rows"]]
    texts = [inspector.ask("piece", session=trip, call=7, position=at, block=-1)["text"] for at in positions]
    assert texts == [message.json for message in sent.messages]


@pytest.mark.parametrize("format", Format, ids=lambda format: format.name)
def test_long_text_and_media_come_only_when_asked_for(inspector, sidecar, session_id, format):
    text = f"{bulk(30_000)} needle{bulk(1_000)}"
    said = user([media.text(format, text), media.image(format, media.png(size=300_000))])
    sidecar.append(session_id, [system("Be brief."), said], format=int(format), return_context=True)
    asked = {"session": session_id, "call": 1, "message": 2, "query": "needle"}
    for name in ("context", "log", "hits", "message", "body"):
        assert 100 < len(json.dumps(inspector.ask(name, **asked))) < 5_000
    assert [part["name"] for part in inspector.ask("context", **asked)["parts"]] == ["pinned", "recent"]
    words, image = inspector.ask("body", **asked)["blocks"]
    assert "needle" in words["text"] and image["title"] == "An image or a file"
    first = inspector.ask("piece", **asked)
    assert first["text"] + inspector.ask("piece", **asked, start=first["end"])["text"] == text


@pytest.mark.parametrize("role", [pb.MEMORY_ROLE_USER, pb.MEMORY_ROLE_MERGED])
def test_a_carried_or_shortened_message_leads_to_its_copy_in_the_context(inspector, sidecar, session_id, role):
    policy = {"max_context_tokens": 8_000, "memory_tokens": 500, "memory_role": role}
    sidecar.append(session_id, [user(f"The lease.{bulk(900)}"), answer("Read."), *task("a"), *task("b")], policy=policy)
    sidecar.call("CompactSession", session_id, wait=True)
    sidecar.append(session_id, [user("Read it."), *tool_round(9_000)])
    for sequence, place, words in ((1, "carried", "The lease."), (9, "shortened", "Clipped here")):
        found = inspector.ask("message", session=session_id, message=sequence)
        copy = inspector.ask("piece", session=session_id, position=found["stand_in"]["position"], block=-1)
        assert found["place"] == place and words in copy["text"]


def test_typed_messages_are_read_too(inspector, sidecar, session_id):
    sidecar.append(session_id, [pb.Message(role="user", content="Hello.")])
    assert inspector.ask("message", session=session_id, message=1)["body"]["blocks"][0]["text"] == "Hello."


@pytest.mark.parametrize(
    ("name", "question", "error"),
    [
        ("context", {"call": 99}, "no call 99"),
        ("context", {"call": 10**30}, "not valid"),
        ("message", {"message": 99}, "no message 99"),
        ("log", {"branch": 4}, "no branch 4"),
        ("body", {"position": 99}, "no message in that position"),
        ("piece", {"message": 1, "block": 9}, "no block 9"),
        ("checkpoint", {"checkpoint": 99}, "no committed checkpoint 99"),
        ("sessions", {"labels": "[1]"}, "not valid"),
        ("sessions", {"page": "x"}, "page_token"),
    ],
)
def test_a_bad_link_gets_an_error_that_names_the_cause(inspector, trip, name, question, error):
    assert error in inspector.ask(name, session=trip, **question)["error"]


def test_a_replay_is_shown_and_its_copy_is_erased_at_the_end(tmp_path):
    (transcript := tmp_path / "chat.json").write_text(json.dumps([*task("apples"), user("More."), answer("No.")]))
    (scratch := tmp_path / "scratch").mkdir()
    with inspecting(transcript, TMPDIR=str(scratch)) as replay:
        assert replay.ask("about") == {"title": "Replay of chat.json"}
        (session,) = replay.ask("sessions")["sessions"]
        assert session["totals"]["calls"] == 2 and list(scratch.iterdir())
        replay.process.terminate()
        assert replay.token not in replay.process.communicate()[1] and replay.process.returncode == 0
    assert not list(scratch.iterdir())


def test_a_log_too_short_to_be_stored_is_explained_in_place_of_an_empty_page(tmp_path):
    log = ClaudeLog()
    log.user("Hello.")
    log.reply("Hi.")
    path = write(tmp_path / "c.jsonl", log.rows)
    ran = subprocess.run([*UI, path], env=clean_environment(), capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "Cannot show 1 conversation under 32,000 tokens" in ran.stderr


def test_what_keeps_it_from_starting_is_one_line(inspector, sidecar, tmp_path):
    for arguments, cause in (
        (["--address", f"127.0.0.1:{free_port()}"], "is `dreamd serve` running"),
        (["--address", sidecar.address, "--port", inspector.origin.rpartition(":")[2]], "already in use"),
        ([tmp_path / "absent.json"], "absent.json"),
    ):
        ran = subprocess.run([*UI, *arguments], env=clean_environment(), capture_output=True, text=True)
        assert ran.returncode == 1 and cause in ran.stderr and ran.stderr.count("\n") == 1, ran.stderr
