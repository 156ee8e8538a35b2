"""What any version has stored or exported opens whole, and goes on compacting."""

import json
from functools import partial

import pytest

import dreamd
from tests import chat
from tests.postgres.conftest import postgres  # noqa: F401
from tests.store_formats import story
from tests.store_formats.fixtures import FIXTURES, sqlite_copy, unpacked


def from_sqlite(fixture, start, request):
    return start(store=sqlite_copy(fixture, request.getfixturevalue("tmp_path"))), "store.served.json"


def from_postgres(fixture, start, request):
    server = request.getfixturevalue("postgres")
    server.restore(name := server.emptied_database(), unpacked(fixture, "postgres.sql"))
    server.sql("UPDATE dreamd_checkpoints SET leased_until = 0, not_before = 0", name)  # whatever the date is now
    return start(store=server.url(name)), "postgres.served.json"


def from_export(fixture, start, request):
    sidecar, lines = start(), []
    with dreamd.Client(sidecar.address) as client:
        for line in unpacked(fixture, "export.jsonl").decode().split("\n")[:-1]:
            lines.append(line)
            if json.loads(line)["type"] == "end":
                client.import_lines(lines)
                lines = []
    return sidecar, "store.served.json"


def differences(then, now, path=""):
    """A later version may serve more fields."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [found for key in then for found in differences(then[key], now.get(key), f"{path}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [found for pair in zip(then, now, strict=True) for found in differences(*pair, path)]
    return [] if then == now else [(path, then, now)]


def without(found, *names):
    return {name: value for name, value in found.items() if name not in names}


def lasting(served):
    """Less what an upgrade may change: what is counted or built from the log, the default budget, and pending work."""
    session, context = without(served["session"], "usage", "memory"), served["context"]
    if session["policy"]["max_context_tokens"] == "128000":
        session["policy"] = without(session["policy"], "max_context_tokens")
    committed = [each for each in served["checkpoints"] if each["number"] <= _last_committed(served)]
    messages = [each for each in context.get("system", []) + context["messages"] if each["kind"] != "KIND_CARRIED"]
    return served | {
        "session": session,
        "log": [without(message, "tokens") for message in served["log"]],
        "checkpoints": [
            without(each, "source_tokens", "memory_tokens", "notes" * (each["summarizer"] == "builtin"))
            for each in committed
        ],
        "context": ["the memory" if each["kind"] == "KIND_MEMORY" else without(each, "tokens") for each in messages],
    }


def _last_committed(served):
    return max((each["number"] for each in served["checkpoints"] if "commit_time" in each), default=0)


@pytest.mark.parametrize("opened", [from_sqlite, from_postgres, from_export])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_fixture_opens_whole_and_goes_on(fixture, opened, start_sidecar, model, request):
    model.hold()
    sidecar, served_file = opened(fixture, partial(start_sidecar, proxy_ttl="99999d", **model.environment), request)
    then = json.loads(unpacked(fixture, served_file))
    for session_id in then.keys() - {"pending"}:
        sidecar.settle(session_id)
    now = story.served(sidecar)
    assert now.keys() == then.keys()
    assert not [found for id in then for found in differences(lasting(then[id]), lasting(now[id]), id)]

    assert sidecar.call("SearchHistory", "chat", query="東京の請求書").hits[0].sequence == 3
    assert story.sync(sidecar, story.SYNCED).matched == len(story.SYNCED)
    if opened is not from_export:  # which leaves out request ids and drafts
        assert sidecar.append(**story.WITH_REQUEST_ID).last_sequence == len(then["chat"]["log"])

    model.release()
    sidecar.append("pending", [chat.result("open"), chat.answer("It rang.")])
    for session_id in ("chat", "by-a-model", "pending"):
        sidecar.append(session_id, [*chat.task("the new quay", 900), *chat.task("the rest")])
        sidecar.settle(session_id)
        assert "the new quay" in sidecar.session(session_id).memory
    assert "Never delete src/tide_tables.py." in sidecar.session("chat").memory
    assert story.MODELS_NOTE.removeprefix("Done: ") in sidecar.session("by-a-model").memory
    if opened is not from_export:
        assert story.DRAFTED_NOTE in [each.notes for each in sidecar.checkpoints("pending")]
    assert '"level": "error"' not in sidecar.log
