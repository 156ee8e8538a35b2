"""A sync that sends only the change to its list does the same as one that sends all keys."""

import json
from hashlib import sha256

import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.api import synced_lists
from tests.chat import answer, task, user
from tests.sidecar import as_message, refused

LONG = [message for number in range(110) for message in (user(f"Ask {number}."), answer(f"Answer {number}."))]


def keyed(messages):
    return [(sha256(json.dumps(message).encode()).hexdigest(), message) for message in messages]


def sync_whole(sidecar, session_id, messages, **fields):
    keys = [key for key, _ in keyed(messages)]
    return sidecar.call("SyncSession", session_id, keys=keys, messages=map(as_message, messages), **fields)


def sync_change(sidecar, session_id, list_id, kept=220, **fields):
    change = {"list_id": list_id, "kept": kept, "added": ["new"]}
    return sidecar.call("SyncSession", session_id, changed_keys=change, messages=[as_message(user("New."))], **fields)


def test_a_change_builds_only_on_the_latest_list_of_its_own_session(sidecar, session_id):
    first = sync_whole(sidecar, session_id, LONG).list_id
    assert sync_change(sidecar, f"{session_id}-other", first).needs_keys
    changed = sync_change(sidecar, session_id, first, kept=218)
    assert (changed.matched, changed.set_aside, changed.last_sequence) == (218, 2, 219)
    assert sync_change(sidecar, session_id, first).needs_keys
    assert sidecar.prompt(session_id) == [*LONG[:218], user("New.")]


@pytest.mark.parametrize(
    ("fields", "error"), [({"kept": -1}, "is -1"), ({"kept": 221}, "has 220 keys"), ({"keys": ["k"]}, "not both")]
)
def test_a_change_that_makes_no_list_is_refused(sidecar, session_id, fields, error):
    list_id = sync_whole(sidecar, session_id, LONG).list_id
    with refused("INVALID_ARGUMENT", error):
        sync_change(sidecar, session_id, list_id, **fields)
    assert sync_change(sidecar, session_id, list_id).matched == len(LONG)


def test_lists_are_kept_by_tenant_and_within_a_size(monkeypatch):
    monkeypatch.setattr(synced_lists, "_MOST_BYTES", 50_000)
    lists = synced_lists.SyncedLists()

    def remember(session, count):
        return lists.remember(session, lists.whole_list(session, pb.SyncSessionRequest(keys=["key"] * count)))

    def has(session, list_id):
        return bool(lists.whole_list(session, pb.SyncSessionRequest(changed_keys={"list_id": list_id})))

    assert remember(("a", "s"), 1_000) == remember(("a", "s"), 10) == ""
    first = remember(("a", "s"), 500)
    assert has(("a", "s"), first) and not has(("b", "s"), first)
    assert remember(("a", "t"), 500) and not has(("a", "s"), first)


def test_the_client_sends_changes_and_gets_what_whole_lists_get(start_sidecar, monkeypatch):
    sidecar, changes, listed = start_sidecar(), [], list(LONG)
    make = pb.ChangedKeys
    monkeypatch.setattr(pb, "ChangedKeys", lambda **fields: changes.append(fields["added"]) or make(**fields))

    def for_both(method, **fields):
        for session_id in ("changes", "whole"):
            sidecar.call(method, session_id, **fields)

    def step(messages):
        context = session.sync(keyed(messages)).messages
        assert context == client.session("whole", dream_tokens=0).sync(keyed(messages)).messages
        logs = ([message.json for message in sidecar.history(session_id)] for session_id in ("changes", "whole"))
        assert next(logs) == next(logs)
        return context

    def go_on():
        listed.extend(task(f"step {len(listed)}"))
        return step(listed)

    with dreamd.Client(sidecar.address) as client:
        session = client.session("changes", dream_tokens=0)
        step(listed)
        go_on()
        assert list(map(len, changes)) == [2]
        step([*listed, user("A side request.")])
        go_on()
        listed[4] = user("An edit.")
        go_on()
        for_both("Redact", text="Ask 7.")
        assert user("[redacted]") in go_on()
        sidecar.restart()  # as good as another server
        go_on()
        for_both("RewindSession", last_sequence=10)
        go_on()
        for_both("DeleteSession")
        go_on()

        for_both("UpdateSession", policy={"keep_tasks": 105})
        for_both("CompactSession", wait=True)
        listed[:] = go_on()  # the context is fed back from here on
        assert listed[0]["content"].startswith("<memory>")
        go_on()
        go_on()
        assert len(changes) == 11
