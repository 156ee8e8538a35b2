import json

import pytest

from dreamd_server.sessions import forking
from dreamd_server.sessions.history import past
from dreamd_server.store import pruning
from dreamd_server.transfer.importing import import_session
from tests.chat import user
from tests.looking import look_at
from tests.sessions.branching import Branching, tasks

DAY = 86_400


def test_a_request_id_goes_only_when_it_is_both_old_and_not_among_the_latest(pod, monkeypatch):
    monkeypatch.setattr(pruning, "_REQUESTS_KEPT", 3)
    moments = {"a": 0, "b": 1, "c": 2, "d": 3, "e": 4, "same day": DAY - 1}

    def known():
        return [id for id in moments if pod.archive("s").request(id)]

    for id, moment in moments.items():
        pod.append("s", [user(id)], request_id=id, at=100 * DAY + moment)
    assert known() == list(moments)
    pod.append("s", [user("later")], at=101 * DAY + 2)
    assert known() == ["c", "d", "e", "same day"]
    pod.append("s", [user("much later")], at=900 * DAY)
    assert known() == ["d", "e", "same day"]


def talked(database, count, id="s"):
    session, served = Branching(database, id=id), []
    for number in range(count):
        session.append(tasks(1, first=number))
        served.append(session.context())
        session.settled()
    return session, served


def test_most_merge_states_go_and_every_past_call_stays_exact(database):
    session, served = talked(database, 21)

    def read(held):
        kept = [number for number in range(1, 21) if held.archive.merge_state(number)]
        count = session.rig.sessions.tokenizer.count
        return kept, [past.context_at(held.record, held.archive, number, count) for number in range(1, 22)]

    kept, calls = look_at(session.rig.sessions, "s", read)
    assert kept == [8, 16, 17, 18, 19, 20]
    assert [[message.json for message in context.messages] for _, context, _ in calls] == served
    assert all(is_exact for *_, is_exact in calls)


@pytest.mark.parametrize("kept_tasks", [4, 13])
@pytest.mark.parametrize("how", ["rewind", "fork", "import"])
def test_compaction_goes_on_from_a_pruned_state_as_if_it_had_been_kept(database, open_store, how, kept_tasks):
    session, _ = talked(database, 21)
    unpruned, _ = talked(open_store("memory"), kept_tasks)
    if how == "import":
        exported, session = session.exported(), Branching(open_store("memory"))
        import_session(session.rig.sessions, iter(exported), dry_run=False)
        assert not any(json.loads(line).get("committed", {}).get("is_reopened") for line in session.exported())
    if how == "fork":
        forking.fork(session.rig.sessions, "s", "fork", 2 * kept_tasks)
        session.id = "fork"
    else:
        session.rewind(2 * kept_tasks)
    drafts = session.drafts
    for each in (session, unpruned):
        each.append(tasks(2, first=50))
    assert session.settled() == unpruned.settled()
    assert session.drafts - drafts <= 2
