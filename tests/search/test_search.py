import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dreamd
from tests.chat import answer, calls, result, task, user

FACTS = {
    "path": "wrote src/billing/invoice_writer.py and closed it",
    "symbol": "func parseRetryAfterHeader(value string) returns a duration",
    "id": "the booking is QX7K2M, paid by card_4471902",
    "hash": "HEAD is at 9f3c2ab71de04c55a8b0e6f1d2c3b4a5968778aa",
    "prose": "We postponed the migration because the replicas were lagging badly.",
    "japanese": "請求書の送付先は東京都港区の本社に変更されました。猫は来ません。",
    "escaped": json.dumps({"city": "大阪市北区", "log": "first\nsecondLineSymbol"}),
    "accents": "Le café de Zürich est fermé.",
    "operators": 'she said "NEAR(a b)" OR -c* and left',
    "decoy": "billing of the invoice: the writer, src and py. the replicas are fine. retry after parse header",
}
SEQUENCE = {name: 3 + 2 * index for index, name in enumerate(FACTS)}


@pytest.fixture(scope="module", params=["raw", "indexed"])
def search(sidecar, request):
    session_id = f"search-{request.param}"
    rounds = [message for text in FACTS.values() for message in (calls("c"), result("c", f"{'pad ' * 200}{text}"))]
    sidecar.append(session_id, [user("Look around."), *rounds, answer("Looked."), *task("lamps")])
    if request.param == "indexed":
        assert sidecar.call("CompactSession", session_id, wait=True).checkpoints
        sidecar.await_index()
    return lambda query, **fields: sidecar.call("SearchHistory", session_id, query=query, **fields).hits


@pytest.mark.parametrize(
    ("query", "fact", "shown"),
    [
        ("src/billing/invoice_writer.py", "path", "src/billing/invoice_writer.py"),
        ("invoice_writer", "path", "invoice_writer"),
        ("parseRetryAfterHeader", "symbol", "parseRetryAfterHeader"),
        ("retryafter", "symbol", "RetryAfter"),
        ("qx7k2m", "id", "QX7K2M"),
        ("4471902", "id", "card_4471902"),
        ("9f3c2ab", "hash", "9f3c2ab71de"),
        ("Why did we postpone migrating, was a replica slow?", "prose", "postponed the migration"),
        ("請求書の送付先はどこですか", "japanese", "東京都港区"),
        ("猫", "japanese", "猫"),
        ("大阪", "escaped", "大阪市北区"),
        ("secondLineSymbol", "escaped", "secondLineSymbol"),
        ("cafe zurich", "accents", "café de Zürich"),
        ('"NEAR(a b)" OR -c*', "operators", "NEAR(a b)"),
    ],
)
def test_the_best_hit_is_the_source_and_its_snippet_shows_the_match(search, query, fact, shown):
    best = search(query)[0]
    assert (best.sequence, best.role) == (SEQUENCE[fact], "tool")
    assert shown in best.snippet and len(best.snippet) < 400


def test_what_was_never_said_has_no_hits_and_the_limit_holds(search):
    assert not search("zeppelin") and not search("  ")
    assert len(search("pad", limit=3)) == 3


@settings(max_examples=40)
@given(st.text("\"*^-:(){}\\'%_\x00 aANDORé猫", max_size=12))
def test_any_query_is_just_text(search, query):
    assert all(1 <= hit.sequence <= 24 for hit in search(query))


def test_an_old_exact_phrase_outranks_hundreds_of_newer_messages_with_its_words(sidecar, session_id):
    noise = [message for n in range(150) for message in (user(f"Is the gate red, or door {n} blue?"), answer("Red."))]
    sidecar.append(session_id, [user("Paint the blue gate today, in both coats."), answer("Yes."), *noise])
    sidecar.call("CompactSession", session_id, wait=True)
    assert sidecar.call("SearchHistory", session_id, query="blue gate").hits[0].sequence == 1


def test_a_search_sees_only_its_own_session(sidecar, session_id):
    for name, secret in [("a", "walrus"), ("b", "heron")]:
        sidecar.append(session_id + name, [*task(secret), *task("lamps")])
        sidecar.call("CompactSession", session_id + name, wait=True)
    assert [bool(sidecar.call("SearchHistory", session_id + name, query="walrus").hits) for name in "ab"] == [
        True,
        False,
    ]


def test_the_recall_tools_own_call_and_result_rank_last(sidecar, session_id):
    asking = calls("r", arguments='{"query": "walrus"}')
    asking["tool_calls"][0]["function"]["name"] = "recall"
    sidecar.append(session_id, [user("Feed the walruses."), asking, result("r", "walrus")])
    first, *rest = [hit.sequence for hit in sidecar.call("SearchHistory", session_id, query="walrus").hits]
    assert (first, sorted(rest)) == (1, [2, 3])


def test_asking_about_a_piece_of_a_word_does_not_hide_its_source(sidecar, session_id):
    sidecar.append(session_id, [user(FACTS["hash"]), answer("Noted."), *task("9f3c2ab"), *task("lamps")])
    sidecar.call("CompactSession", session_id, wait=True)
    assert 1 in [hit.sequence for hit in sidecar.call("SearchHistory", session_id, query="9f3c2ab").hits]


@pytest.mark.parametrize("query", ["This pin was removed.", "pin", "remov", "Which rule is on lamps?"])
def test_the_record_of_an_unpin_is_no_hit(sidecar, session_id, query):
    labels = {"user": session_id}
    with dreamd.Client(sidecar.address) as client:
        session = client.session(session_id, labels=labels)
        session.pin("rule", user("The rule: leave the lamps on."))
        session.unpin("rule")
        session.append(user("[This pin was removed.]"))  # the same words, but said by someone
        for hits in (session.search(query), client.search(query, labels=labels)):
            assert hits and 2 not in [hit.sequence for hit in hits]
