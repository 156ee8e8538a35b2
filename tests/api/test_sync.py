import json

from tests.chat import answer, result, task, user
from tests.sidecar import as_message, refused


def sync(sidecar, session_id, messages, bodies=None, **fields):
    keys = [str(hash(json.dumps(message))) for message in messages]
    new = messages if bodies is None else messages[len(messages) - bodies :]
    return sidecar.call(
        "SyncSession", session_id, keys=keys, messages=map(as_message, new), return_context=True, **fields
    )


def test_a_sync_appends_only_what_is_new_and_is_safe_to_repeat(sidecar, session_id):
    messages = [*task("tides"), user("More.")]
    sync(sidecar, session_id, messages[:2])
    assert sync(sidecar, session_id, messages, bodies=2).matched == 2
    assert sync(sidecar, session_id, messages, bodies=0).matched == 3
    assert sidecar.prompt(session_id) == messages


def test_missing_bodies_change_nothing(sidecar, session_id):
    sync(sidecar, session_id, task("tides"))
    response = sync(sidecar, session_id, [task("tides")[0], answer("Edited."), user("More.")], bodies=1)
    assert (response.needs_messages, response.matched) == (True, 1)
    assert sidecar.prompt(session_id) == task("tides")


def test_an_edit_rewinds_past_checkpoints_and_appends_in_one_step(sidecar, session_id):
    sync(sidecar, session_id, [*task("kraken", 9_000), *task("lamps")])
    sidecar.settle(session_id)
    edited = [*task("tides", 9_000), *task("lamps")]
    assert sync(sidecar, session_id, edited).matched == 0
    sidecar.settle(session_id)

    assert [json.loads(message.json) for message in sidecar.history(session_id)] == edited
    assert "tides" in sidecar.session(session_id).memory
    assert "kraken" not in str(sidecar.context(session_id))
    assert not sidecar.call("SearchHistory", session_id, query="kraken").hits


def test_a_sync_that_is_refused_does_not_rewind(sidecar, session_id):
    sync(sidecar, session_id, task("tides"))
    with refused("INVALID_ARGUMENT", "result for call"):
        sync(sidecar, session_id, [user("Other."), result("nobody")])
    assert sidecar.prompt(session_id) == task("tides")


def test_a_sync_never_drops_appended_messages(sidecar, session_id):
    sync(sidecar, session_id, task("tides"))
    sidecar.append(session_id, [user("Appended.")])
    for messages in (task("tides"), []):
        with refused("FAILED_PRECONDITION", "appended messages"):
            sync(sidecar, session_id, messages)


def test_thinking_that_comes_back_behind_an_edit_is_left_out(sidecar, session_id):
    reply = answer([{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": "High."}])
    before = sync(sidecar, session_id, [user("Tides?"), reply, user("When?")], format="FORMAT_ANTHROPIC")
    after = sync(sidecar, session_id, [user("Winds?"), reply, user("When?")])
    assert ["thinking" in each.context.messages[1].json for each in (before, after)] == [True, False]


def test_what_a_sync_sets_aside_can_be_listed_read_found_and_returned_to(sidecar, session_id):
    lists = [[user("Tides?"), answer(text)] for text in ("Kraken.", "High.", "Low.")]
    assert [sync(sidecar, session_id, messages).set_aside for messages in lists] == [0, 1, 1]
    first = sidecar.call("ListBranches", session_id, page_size=1)
    second = sidecar.call("ListBranches", session_id, page_token=first.next_page_token)
    listed = [(each.branch, each.first_sequence, each.last_sequence) for each in (*first.branches, *second.branches)]
    assert (listed, second.next_page_token) == ([(1, 2, 2), (2, 2, 2)], "")
    assert [json.loads(each.json) for each in sidecar.call("ListMessages", session_id, branch=2).messages] == lists[1]
    (hit,) = sidecar.call("SearchHistory", session_id, query="kraken", set_aside=True).hits
    assert "Kraken" not in sidecar.call("Recall", session_id, arguments='{"query": "kraken"}').text
    assert sidecar.call("RewindSession", session_id, branch=hit.branch).last_sequence == 2
    assert sidecar.prompt(session_id) == lists[0]
    with refused("NOT_FOUND", "no branch 9"):
        sidecar.call("ListMessages", session_id, branch=9)
