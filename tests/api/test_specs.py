"""A write says what its session should be, by a spec or by the digest of one."""

import json

import pytest

from dreamd.v1 import memory_pb2 as pb
from tests.chat import answer, calls, result, system, task, user
from tests.core.speakers import ANTHROPIC
from tests.sidecar import as_message, refused

SPEC = {"system": "Be brief.", "policy": {"keep_tasks": 2}, "labels": {"team": "blue"}}


def sync(sidecar, session_id, messages, **fields):
    keys = [str(hash(json.dumps(message))) for message in messages]
    return sidecar.call("SyncSession", session_id, keys=keys, messages=map(as_message, messages), **fields)


def logged(sidecar, session_id):
    return [json.loads(message.json) for message in sidecar.history(session_id)]


def test_a_spec_is_applied_with_the_write_to_a_new_or_an_old_session(sidecar, session_id):
    sidecar.append(session_id, [user("Hi.")], spec=SPEC)
    assert sidecar.prompt(session_id) == [system("Be brief."), user("Hi.")]
    sidecar.append(session_id, [], spec={"policy": {"memory_tokens": 900}, "labels": {"shift": "late"}})
    session = sidecar.session(session_id)
    assert (session.policy.keep_tasks, session.policy.memory_tokens) == (2, 900)
    assert dict(session.labels) == {"team": "blue", "shift": "late"}


def test_a_refused_write_applies_none_of_its_spec(sidecar, session_id):
    sidecar.append(session_id, [user("Hi.")])
    before = sidecar.session(session_id)
    with refused("INVALID_ARGUMENT", "message 2 is a result"):
        sidecar.append(session_id, [answer("Hello."), result("nobody")], spec=SPEC)
    assert sidecar.session(session_id) == before


def test_a_spec_that_changes_nothing_costs_no_write_and_leaves_other_digests_valid(sidecar, session_id):
    digest = sidecar.append(session_id, [user("Hi.")], spec=SPEC).spec_digest
    before = sidecar.session(session_id)
    for spec in (SPEC, {"labels": {"team": "blue"}}, {}):
        assert sidecar.call("GetContext", session_id, spec=spec).spec_digest == digest
    assert sidecar.session(session_id) == before


def test_a_digest_applies_nothing_so_an_update_and_a_pin_last(sidecar, session_id):
    digest = sidecar.append(session_id, [], spec=SPEC).spec_digest
    sidecar.call("UpdateSession", session_id, policy={"keep_tasks": 5})
    sidecar.append(session_id, [pb.Message(json=json.dumps(system("Be bold.")), pin="system")], spec_digest=digest)
    assert sidecar.append(session_id, [user("Hi.")], spec_digest=digest).spec_digest == digest
    assert sidecar.prompt(session_id) == [system("Be bold."), user("Hi.")]
    assert sidecar.session(session_id).policy.keep_tasks == 5


def test_another_callers_spec_makes_a_digest_stale(sidecar, session_id):
    digest = sidecar.append(session_id, [], spec=SPEC).spec_digest
    sidecar.append(session_id, [], spec={"system": "Be bold."})
    assert sidecar.call("GetContext", session_id, spec_digest=digest).needs_spec
    assert sidecar.append(session_id, [user("Hi.")], spec_digest=digest, request_id="r").needs_spec
    sidecar.append(session_id, [user("Hi.")], spec=SPEC, request_id="r")
    assert logged(sidecar, session_id) == [system("Be brief."), system("Be bold."), system("Be brief."), user("Hi.")]


def test_a_late_repeat_does_not_bring_back_its_spec(sidecar, session_id):
    first = sidecar.append(session_id, [user("Hi.")], spec=SPEC, request_id="r")
    assert sidecar.append(session_id, [user("Hi.")], spec=SPEC, request_id="r") == first
    sidecar.append(session_id, [], spec={"system": "Be bold."})
    digest = sidecar.append(session_id, [user("Hi.")], spec=SPEC, request_id="r").spec_digest
    assert sidecar.prompt(session_id) == [system("Be bold."), user("Hi.")]
    assert sidecar.append(session_id, [], spec_digest=digest).needs_spec


@pytest.mark.parametrize(("last_sequence", "needs_spec"), [(0, True), (3, True), (4, False)])
def test_a_rewind_that_takes_the_specs_prompt_asks_for_the_spec(sidecar, session_id, last_sequence, needs_spec):
    sidecar.append(session_id, task("tides"), spec={"system": "Be bold."})
    digest = sidecar.append(session_id, task("lamps"), spec=SPEC).spec_digest
    sidecar.call("RewindSession", session_id, last_sequence=last_sequence)
    assert sidecar.call("GetContext", session_id, spec_digest=digest).needs_spec == needs_spec


@pytest.mark.parametrize("is_made_anew", [False, True])
def test_a_digest_tells_that_its_session_is_gone(sidecar, session_id, is_made_anew):
    digest = sidecar.append(session_id, task("tides"), spec=SPEC).spec_digest
    sidecar.call("DeleteSession", session_id)
    if is_made_anew:
        sidecar.append(session_id, [], spec=SPEC)
    with refused("NOT_FOUND", "is gone"):
        sidecar.append(session_id, [user("As I said.")], spec_digest=digest)
    with refused("NOT_FOUND", "is gone"):
        sidecar.context(session_id, spec_digest=digest)
    assert sidecar.prompt(session_id) == [system("Be brief.")] * is_made_anew


def test_a_sync_refills_a_session_that_is_gone(sidecar, session_id):
    digest = sync(sidecar, session_id, task("tides"), spec={}).spec_digest
    sidecar.call("DeleteSession", session_id)
    assert sync(sidecar, session_id, task("tides"), spec_digest=digest).needs_spec
    assert sync(sidecar, session_id, task("tides"), spec={}).spec_digest not in ("", digest)
    assert logged(sidecar, session_id) == task("tides")


def test_a_session_is_the_same_one_after_export_and_import(sidecar, session_id):
    digest = sidecar.append(session_id, task("tides"), spec=SPEC).spec_digest
    lines = [line for part in sidecar.call("ExportSession", session_id) for line in part.lines]
    sidecar.call("DeleteSession", session_id)
    sidecar.stub.ImportSession(iter([pb.ImportSessionRequest(lines=lines)]))
    assert sidecar.append(session_id, [user("More.")], spec=SPEC, spec_digest=digest).last_sequence == 4


def test_reading_an_unknown_session_creates_it_only_if_the_spec_asks_for_something(sidecar, session_id):
    for spec in ({}, {"format": "FORMAT_ANTHROPIC"}):
        response = sidecar.call("GetContext", session_id, spec=spec)
        assert (response.spec_digest, list(response.context.messages)) == ("", [])
    with refused("NOT_FOUND"):
        sidecar.session(session_id)
    assert sidecar.prompt(session_id, spec=SPEC) == [system("Be brief.")]


def test_typed_messages_get_typed_answers_though_the_spec_came_first(sidecar, session_id):
    sidecar.context(session_id, spec=SPEC)
    sidecar.append(session_id, [pb.Message(role="user", content="Hi.")])
    assert [message.content for message in sidecar.context(session_id).messages] == ["Be brief.", "Hi."]


def test_a_changed_prompt_leads_at_once_during_a_task_and_keeps_the_memory(sidecar, session_id):
    sidecar.append(session_id, [*task("kraken", 9_000), *task("lamps")], spec={"system": "It is 10:00."})
    sidecar.settle(session_id)
    end = sidecar.append(session_id, [user("Go."), calls("a")]).last_sequence
    before, checkpoints = sidecar.prompt(session_id), sidecar.checkpoints(session_id)
    sidecar.append(session_id, [result("a")], spec={"system": "It is 10:01."})
    assert sidecar.prompt(session_id) == [system("It is 10:01."), *before[1:], result("a")]
    assert sidecar.context(session_id).messages[0].sequence == end + 1
    assert sidecar.checkpoints(session_id) == checkpoints != []


def test_the_same_prompt_in_other_json_is_not_stored_again(sidecar, session_id):
    sidecar.append(session_id, ['{ "content": [{"text": "Caf\\u00e9", "type": "text"}], "role": "system" }'])
    assert sidecar.append(session_id, [], spec={"system_blocks": '[{"type":"text","text":"Café"}]'}).last_sequence == 1


@pytest.mark.parametrize("blocks", ["[", '"text"', '[],"role":"user"', "[1]"])
def test_a_bad_prompt_is_refused_by_name(sidecar, session_id, blocks):
    with refused("INVALID_ARGUMENT", "system"):
        sidecar.append(session_id, [user("Hi.")], spec={"system_blocks": blocks})


def test_a_synced_session_takes_no_prompt_from_a_read_or_an_append(sidecar, session_id):
    sync(sidecar, session_id, task("tides"), spec={})
    with refused("INVALID_ARGUMENT", "first in it"):
        sidecar.context(session_id, spec=SPEC)
    with refused("INVALID_ARGUMENT", "first in it"):
        sidecar.append(session_id, [user("Hi.")], spec=SPEC)
    assert sidecar.prompt(session_id) == task("tides")


def test_a_sync_takes_no_prompt_in_its_spec(sidecar, session_id):
    with refused("INVALID_ARGUMENT", "first in it"):
        sync(sidecar, session_id, [user("Hi.")], spec=SPEC)


def test_a_stateless_sync_that_changes_the_policy_keeps_valid_thinking(sidecar, session_id):
    messages = ANTHROPIC.task("tides", " lorem" * 900) + ANTHROPIC.user("Why?")
    sync(sidecar, session_id, messages, spec={"format": "FORMAT_ANTHROPIC", "policy": {"max_context_tokens": 400}})
    roomy = {"policy": {"max_context_tokens": 9_000}}
    sync(sidecar, session_id, messages, spec=roomy)
    messages += ANTHROPIC.answer("Because.", thinking="Hm.")
    sync(sidecar, session_id, messages, spec=roomy)
    assert sidecar.prompt(session_id) == messages


def test_a_repeated_rewind_leaves_what_others_wrote_since(sidecar, session_id):
    sidecar.append(session_id, [*task("tides"), *task("lamps")])
    sidecar.call("RewindSession", session_id, last_sequence=2, request_id="r")
    sidecar.call("RewindSession", session_id, last_sequence=0)
    sidecar.append(session_id, [*task("winds"), *task("ropes")])
    assert sidecar.call("RewindSession", session_id, last_sequence=2, request_id="r").last_sequence == 2
    assert logged(sidecar, session_id) == [*task("winds"), *task("ropes")]
    with refused("INVALID_ARGUMENT", "already used"):
        sidecar.call("RewindSession", session_id, last_sequence=1, request_id="r")
