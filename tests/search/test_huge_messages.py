import json

import pytest

from dreamd_server.search import blocks, document, recall, terms
from dreamd_server.search.matching import Exactness, Phrase
from dreamd_server.store import index
from tests.chat import answer, user

IDS = " ".join(f"ORD-77812{number}" for number in range(2_000))


def test_a_huge_message_is_left_out_of_the_index_and_found_all_the_same(pod, monkeypatch):
    monkeypatch.setattr(document, "_MOST_INDEXED_CHARS", 10_000)
    pod.append("a", [user("List the orders."), answer(f"{IDS} ORD-77812 was refunded. 東京"), user("No refund?")])

    def results():
        return [pod.search("a", query) for query in ("ORD-77812", "refunding", "東京都", "who got refunds?")]

    before = results()
    pod.index()
    key = pod.record("a").key
    (block,) = index.blocks(pod.database, [key])[key]
    assert len(blocks.unpack(block.packed).counts) == len(["list", "order", "no", "refund"])
    assert [[hit.sequence for hit in hits] for hits in before] == [[2], [3, 2], [2], [3, 2, 1]]
    assert before[0][0].exact and results() == before


@pytest.mark.parametrize("size", range(20, 40))
def test_where_slices_end_changes_nothing(monkeypatch, size):
    text = "Cafe\u0301 \\u00e9t\\u00e9,\\ud83d\\ude00 first\\nsecondLine/ORD-778120; 東京都、the blue\n gate. " * 3

    def seen():
        readable = terms.readable(text)
        counts = terms.counted(readable)
        assert terms.counted_among(readable, [*counts, "walrus"]) == counts
        return terms.folded(readable), counts, [Phrase(q).first(readable, 0) for q in ("blue gate", "ORD-77812")]

    whole = seen()
    monkeypatch.setattr(terms, "SLICE_CHARS", size)
    assert seen() == whole
    assert [exactness for exactness, _ in whole[2]] == [Exactness.WHOLE, Exactness.INSIDE_A_WORD]


def test_recall_reads_from_the_id_itself_and_says_when_there_are_only_longer_ones(pod):
    pod.append("a", [user(f"{IDS} ORD-77812 was refunded."), answer(IDS)])

    def read(sequence):
        arguments = json.dumps({"query": "ORD-77812", "sequence": sequence, "neighbours": 0})
        return recall.answer(pod.database, pod.sessions.tenant, "a", arguments)

    assert read(1).endswith("ORD-77812 was refunded.") and "longer" not in read(1)
    assert "only as part of a longer word or id" in read(2)
