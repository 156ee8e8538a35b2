"""The chats are written for these tests."""

import math
import random

import pytest

from dreamd_server.search import terms
from dreamd_server.store.sqlite.database import open_in_memory
from tests.chat import answer, user
from tests.store.pod import Pod

SMALL_TALK = ["Lovely weather today.", "It is, and warm.", "Any plans for lunch?", "Soup, probably."]


@pytest.fixture(params=["unindexed", "indexed"])
def ranked(request):
    def hits(texts, query, speakers=()):
        names = [{"name": name} for name in speakers] or [{}, {}]
        pod = Pod(open_in_memory(100))
        pod.append("a", [(user, answer)[number % 2](text) | names[number % 2] for number, text in enumerate(texts)])
        if request.param == "indexed":
            pod.index()
        return pod.search("a", query)

    return hits


def sequences(hits):
    return [hit.sequence for hit in hits]


def test_a_question_finds_an_answer_that_has_none_of_its_words(ranked):
    chat = [*SMALL_TALK, "Have you named the puppy yet?", "Biscuit!", *SMALL_TALK]
    assert sequences(ranked(chat, "What is the name of her puppy?")) == [5, 6, 4, 7, 3]


def test_a_name_or_a_phrase_that_is_there_does_not_bring_its_neighbours(ranked):
    chat = [*SMALL_TALK, "Have you named the puppy yet?", "Biscuit!", *SMALL_TALK]
    assert [sequences(ranked(chat, query)) for query in ("puppies", "named the puppy")] == [[5], [5]]


@pytest.mark.parametrize("question", ["What is the name of her puppy", "Her puppy has a name?"])
def test_a_question_that_is_itself_in_the_log_still_finds_its_answer(ranked, question):
    chat = [*SMALL_TALK, "Have you named the puppy yet?", "Biscuit!", *SMALL_TALK, question]
    found = sequences(ranked(chat, question))
    assert found[0] == 11 and 6 in found


def test_the_top_ten_of_a_long_chat_have_the_best_scores_by_the_manuals_formula(ranked):
    draw = random.Random(1)
    words = [first + second for first in ("mar", "tol", "vin", "pes", "dru") for second in ("ka", "bon", "tipzumbok")]
    said = [draw.choices(words, range(1, 16), k=draw.randint(1, 9)) for _ in range(600)]
    chat = [" ".join(each) + " of the" * draw.randint(0, 9) for each in said]
    average = sum(map(len, said)) / len(said)

    def bm25(word):
        having = sum(word in each for each in said)
        rarity = math.log(1 + (len(said) - having + 0.5) / (having + 0.5))
        return [rarity * s.count(word) / (s.count(word) + 1.2 * (0.25 + 0.75 * len(s) / average)) for s in said]

    for asked in (words[:2], words[1::4], words[-3:]):
        own = [0, 0, *map(sum, zip(*map(bm25, asked), strict=True)), 0, 0]
        scores = [
            own[at] + max(own[at - 1], own[at + 1]) / 2 + max(own[at - 2], own[at + 2]) / 4 for at in range(2, 602)
        ]
        found = sequences(ranked(chat, f"Was it {' or '.join(asked)}?"))
        assert [scores[n - 1] for n in found] == pytest.approx(sorted(scores, reverse=True)[:10])


def test_a_speakers_name_counts_for_the_rank_but_makes_no_hit_exact(ranked):
    chat = ["I took up pottery.", *SMALL_TALK, "I took up pottery.", *SMALL_TALK]
    for name, sequence in [("Ada", 1), ("Bruno", 6)]:
        assert sequences(ranked(chat, f"When did {name} start pottery?", ("Ada", "Bruno")))[0] == sequence
    hits = ranked(["Hello.", "Hello, Ada."], "Ada", ("Ada", "Bruno"))
    assert [(hit.snippet, hit.exact) for hit in hits] == [("Hello, Ada.", True), ("Hello.", False)]


def test_a_compound_name_counts_as_one_word_of_a_question(ranked):
    chat = ["Deploys time out.", *SMALL_TALK, "See parseRetryHeader.", *SMALL_TALK]
    assert sequences(ranked(chat, "Does parseRetryHeader make deploys time out?"))[0] == 1


def test_an_agents_compound_name_does_not_make_its_words_common(ranked):
    assert sequences(ranked([*SMALL_TALK, "Billing is late."], "billing", ("Ada", "billing_agent"))) == [5]


def test_of_equal_messages_the_one_nearest_to_the_rest_of_the_query_wins(ranked):
    ticket, lisbon, other = "The tickets were cheap.", "We flew to Lisbon.", "Good."
    chat = [ticket, lisbon, other, ticket, *SMALL_TALK, ticket]
    assert [n for n in sequences(ranked(chat, "lisbon ticket")) if n in (1, 4, 9)] == [1, 4, 9]


def test_stop_words_count_for_nothing_unless_they_are_the_whole_query(ranked):
    chat = ["What was it that she did with them?", *SMALL_TALK, "Kayaks."]
    assert 1 not in sequences(ranked(chat, "What did she do with the kayak?"))
    assert sequences(ranked(chat, "what was it")) == [1]


def test_a_word_counts_for_more_if_it_is_repeated_or_its_message_is_short(ranked):
    chat = ["Otters, otters.", *SMALL_TALK, "Otters, badger.", *SMALL_TALK, "Otters, badger, heron and kingfisher."]
    assert sequences(ranked(chat, "otter")) == [1, 6, 11]


@pytest.mark.parametrize(("said", "query"), [("dying", "dies"), ("sensibility", "sensible"), ("happy", "happiness")])
def test_a_word_is_found_by_a_stem_that_it_does_not_start_with(ranked, said, query):
    assert sequences(ranked([said], query)) == [1]


@pytest.mark.parametrize(
    ("said", "query", "is_exact"),
    [
        ("Order ord-77812.", "ORD-77812", True),
        ("ORD-778120, then (ORD-77812)", "ORD-77812", True),
        ('{"log": "sent\\nORD-77812"}', "ORD-77812", True),
        ("注文ORD-77812です", "ORD-77812", True),
        ("the blue\n gate", "blue gate", True),
        ("ORD\u201177812", "ORD-77812", True),
        ("Ada\u2019s gate", "Ada's gate", True),
        ("Write to ada@example.com.", "ada@example.com", True),
        ("ada@example.com.au, mc.ada@example.com", "ada@example.com", False),
        ("ORD-77812\u2011B", "ORD-77812", False),
        ("ORD-7781", "ORD-77812", False),
        ("ORD-77812", "ORD-7781", False),
        ("ORD-55555", "ORD-77812", False),
        ("ORD-778120", "ORD-77812", False),
        ("ORD-77812-B", "ORD-77812", False),
        ("RE-ORD-77812", "ORD-77812", False),
        ("ÉORD-77812", "ORD-77812", False),
        ("ORD-1 of 77812", "ORD-77812", False),
        ("host 10.0.0.1.7", "10.0.0.1", False),
        ("пароль", "роль", False),
    ],
)
def test_a_hit_is_exact_only_if_the_whole_query_stands_alone_in_it(ranked, said, query, is_exact):
    assert [hit.exact for hit in ranked([said], query)] == [is_exact]


def test_an_exact_hit_outranks_any_number_of_newer_near_misses(ranked):
    chat = [
        f"A long note that ends in ORD-77812. {'More. ' * 50}",
        *(f"ORD-77812{n}, ORD-77812-{n}" for n in range(99)),
    ]
    assert [(hit.sequence, hit.exact) for hit in ranked(chat, "ORD-77812")][:1] == [(1, True)]


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\uff9e\u0316"])
def test_a_flood_of_combining_accents_is_cut_short_before_it_is_put_in_order(ranked, marks):
    text = f"a{marks * 50_000} walrus"
    assert len(terms.readable(text)) < 200
    assert sequences(ranked([text], "walrus")) == [1]
