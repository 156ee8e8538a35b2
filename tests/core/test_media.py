"""The limits on a context's images and bytes."""

import json
import re

import pytest
from msgspec.structs import replace

from dreamd_server.core.layout.serving import Kind
from dreamd_server.core.outlines import with_media_known
from dreamd_server.formats import DIALECTS
from tests.chat import bulk, user
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES
from tests.looking import look_at
from tests.media import document, image, pdf, png, text


def shot(number, size=0):
    return png(size=size, seed=number)


def shown(agent, count, size=0):
    request = json.dumps(agent.request())
    return [number for number in range(count) if shot(number, size) in request]


def look(speaker, number, size=0):
    """A round that gives a screenshot with a caption. In Chat, only the user can."""
    parts = [text(speaker.format, f"Page {number}."), image(speaker.format, shot(number, size))]
    if speaker is CHAT:
        return [*speaker.round("Taken."), user(parts)]
    return speaker.round(parts)


def test_a_third_of_the_images_give_way_at_once_and_the_text_beside_them_stays(start, speaker):
    agent, counts = start(speaker, max_context_images=6), []
    agent.append([user("Go.")])
    for number in range(11):
        before = agent.request()
        agent.append(look(speaker, number))
        counts.append(len(shown(agent, 11)))
        assert (agent.request()[: len(before)] == before) == (number not in (6, 9))
    assert counts == [1, 2, 3, 4, 5, 6, 4, 5, 6, 4, 5]
    assert shown(agent, 11) == [6, 7, 8, 9, 10]
    stubs = [message for message in agent.context().messages if message.kind is Kind.SHORTENED]
    assert len(stubs) == 6
    for number, stub in enumerate(stubs):
        assert f"Page {number}." in stub.json and f"see message #{stub.sequence}.]" in stub.json
        assert stub.tokens < 40


def test_images_give_way_to_the_count_only_once_the_model_has_seen_them(start, speaker):
    agent = start(speaker, max_context_images=3)
    agent.append([user([image(speaker.format, shot(number)) for number in range(5)])])
    assert shown(agent, 5) == [0, 1, 2, 3, 4]
    agent.append([*speaker.answer("Five."), user("And?")])
    assert shown(agent, 5) == [3, 4]
    assert len(agent.request()[0]["content"]) == 3  # neighbours share a stub


def test_an_image_does_not_count_as_seen_because_the_budget_has_moved_it_to_the_bridge(start, rig):
    agent = start(max_context_images=1, max_context_tokens=1_500)
    for number in range(2):
        agent.append([user([image(CHAT.format, shot(number))])])
    agent.append([user("And this."), *[user(bulk(90))] * 20])
    rig.start(rig.database)
    assert "are left out" in agent.memory() and shown(agent, 2) == [0, 1]


def test_a_file_does_not_give_way_to_the_count_of_images(start, speaker):
    agent, contract = start(speaker, max_context_images=2), user([document(speaker.format, pdf(1))])
    agent.append([contract, *(message for number in range(5) for message in look(speaker, number))])
    assert agent.request()[0] == contract


def test_the_oldest_media_give_way_to_the_bytes_and_unseen_ones_only_as_far_as_they_must(start, speaker):
    agent = start(speaker, max_context_bytes=85_000)  # six of these
    agent.play([user("Go."), *(message for number in range(7) for message in look(speaker, number, 10_000))])
    assert shown(agent, 20, 10_000) == [3, 4, 5, 6]
    agent.append([user([image(speaker.format, shot(number, 10_000)) for number in range(10, 18)])])
    assert shown(agent, 20, 10_000) == [12, 13, 14, 15, 16, 17]


def test_a_medium_past_the_limit_by_itself_costs_no_other(start, speaker):
    agent = start(speaker, max_context_bytes=50_000)
    agent.append([user("Go."), *look(speaker, 0), *look(speaker, 1, 60_000)])
    assert (shown(agent, 2), shown(agent, 2, 60_000)) == ([0], [])


def test_an_attachment_that_can_never_fit_does_not_block_the_chat(start, speaker):
    agent, format = start(speaker, max_context_tokens=10_000), speaker.format
    agent.play(speaker.task("a"))
    agent.append([user([document(format, pdf(30)), image(format, shot(0)), text(format, "What is due?")])])
    for _ in range(2):
        request = json.dumps(agent.request())
        assert "What is due?" in request and "see message #3.]" in request and "Please check a." in request
        assert shown(agent, 1) == [0]
        agent.append([*speaker.answer("I cannot read it."), user("Hello?")])


def test_of_more_images_than_the_budget_holds_the_first_stay(start):
    agent = start(max_context_tokens=2_000)
    agent.append([user([image(CHAT.format, shot(number)) for number in range(400)])])
    assert shown(agent, 400) == [0, 1, 2, 3]


def test_a_screenshot_that_must_be_an_image_gives_way_to_a_blank_one(start):
    agent = start(RESPONSES, max_context_images=2)
    call = {"type": "computer_call", "id": "i", "call_id": "c", "pending_safety_checks": [], "status": "completed"}
    agent.append([user("Go."), {"type": "image_generation_call", "id": "g", "status": "completed", "result": shot(0)}])
    for number in range(1, 4):
        screen = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{shot(number)}"}
        agent.append([call, {"type": "computer_call_output", "call_id": "c", "output": screen}])
    assert shown(agent, 4) == [2, 3]
    assert agent.request()[1]["result"].startswith("iVBOR")
    assert agent.request()[3]["output"]["image_url"].startswith("data:image/png;base64,iVBOR")


def test_carried_and_pinned_images_count_and_pinned_ones_never_give_way(start):
    agent = start(ANTHROPIC, max_context_images=3, dream_tokens=0)
    agent.append([user([image(ANTHROPIC.format, shot(0))])], pin="logo")
    agent.play([user([image(ANTHROPIC.format, shot(1))]), *ANTHROPIC.answer("A cat."), *ANTHROPIC.task("a")])
    agent.play([user("Go."), *look(ANTHROPIC, 2)])
    assert shot(1) in next(m.json for m in agent.context().messages if m.kind is Kind.CARRIED)
    agent.play(look(ANTHROPIC, 3))
    assert shown(agent, 4) == [0, 3]
    assert "see message #2.]" in next(m.json for m in agent.context().messages if m.kind is Kind.CARRIED)


def test_old_media_are_neither_held_nor_compacted_and_come_back_after_a_rewind(start, rig):
    def held_bytes():
        return look_at(rig.sessions, agent.id, lambda held: held.session.log.bytes_at_hand)

    agent = start(ANTHROPIC, max_context_images=3, window_tokens=2_000)
    agent.play([user("Go."), *(message for number in range(30) for message in look(ANTHROPIC, number, 75_000))])
    context = agent.context()
    assert held_bytes() < 400_000
    rig.start(rig.database)
    assert agent.context() == context
    assert held_bytes() < 400_000
    assert max(len(entry.json) for source in rig.every_source for entry in source.entries) < 1_000
    agent.rewind(5)
    assert shown(agent, 30, 75_000) == [0, 1]
    assert shot(0, 75_000) in rig.log(agent.id)[2].json


def test_the_media_of_a_message_from_the_first_schema_are_found_when_it_is_loaded(start, rig):
    agent = start(ANTHROPIC)
    agent.append([user("Go."), *look(ANTHROPIC, 0, 3_000)])
    entry = rig.log(agent.id)[2]
    old = replace(entry, facts=replace(entry.facts, tokens=1_610, media=(), knows_media=False))
    assert with_media_known(old, DIALECTS[ANTHROPIC.format]).facts.media == (
        replace(entry.facts.media[0], tokens=1_600),
    )


@pytest.mark.parametrize("budget", [1_500, 3_000])
def test_the_limits_and_the_budget_hold_together(start, speaker, budget):
    agent = start(speaker, max_context_images=4, max_context_tokens=budget, window_tokens=600)
    for number in range(25):
        agent.play([user(bulk(90))] * (number % 5 == 0) + look(speaker, number, 9_000))
        request = json.dumps(agent.request())
        assert shot(number, 9_000) in request and len(re.findall("iVBOR", request)) <= 4
        agent.play(speaker.answer("Seen.") * (number % 5 == 4))


def test_an_image_that_is_carried_beside_its_clipped_message_counts_twice(start):
    agent = start(max_context_tokens=4_000, max_context_images=2)
    ask = user([text(CHAT.format, bulk(6_000)), image(CHAT.format, shot(0))])
    agent.play([ask, *CHAT.round(bulk(1_000)), *CHAT.round(bulk(1_100))])
    assert json.dumps(agent.request()).count(shot(0)) == 2
    agent.append(look(CHAT, 1))
    assert json.dumps(agent.request()).count("image/png") <= 2
