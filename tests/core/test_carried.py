"""The carried message, and the pastes that hold back a checkpoint. The memories' lists are made by hand."""

import pytest
from msgspec.structs import replace

from dreamd_server.core.layout import recollection
from dreamd_server.core.layout.serving import Kind
from dreamd_server.core.log import Log
from dreamd_server.core.memory_text import Carried
from dreamd_server.core.policy import MemoryRole
from dreamd_server.formats.media_tokens import LARGEST_IMAGE_TOKENS
from tests.chat import answer, bulk, system, task, tool_round, user
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES
from tests.model import oracle

IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    RESPONSES: {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "auto"},
    ANTHROPIC: {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
}


def item(sequence, name, tokens=10, is_instruction=True, stored_in=1, media=0):
    text = f"{name}{bulk(tokens)} end"
    return Carried(sequence, name, is_instruction, tokens + 4 + media * LARGEST_IMAGE_TOKENS, media, stored_in, text)


def paste(sequence, name, tokens=10, **fields):
    return item(sequence, name, tokens, is_instruction=False, **fields)


@pytest.fixture
def listed(monkeypatch):
    """Every memory lists those of these items that its checkpoint covers."""
    items, stored = [], Log.memory

    def memory(log, number):
        (segment,) = log.archive.segments(range(number, number + 1))
        covered = [each for each in items if each.sequence <= segment.last_sequence]
        own = tuple(each if each.stored_in == number else replace(each, text="") for each in covered)
        return replace(stored(log, number), carried=own)

    monkeypatch.setattr(Log, "memory", memory)
    return items


def carried(agent, **request):
    return "".join(message.json for message in agent.context(**request).messages if message.kind is Kind.CARRIED)


def covered(agent):
    return agent.rig.memory_last_sequence(agent.id)


@pytest.mark.parametrize("role", [MemoryRole.UNSPECIFIED, MemoryRole.SYSTEM])
def test_one_user_message_stands_between_the_pins_and_the_memory(start, speaker, listed, role):
    listed.append(item(2, "rules"))
    agent = start(speaker, dream_tokens=0, memory_role=role)
    agent.append(speaker.user("I am left-handed."), pin="profile")
    pinned = agent.context().usage.pinned_tokens
    agent.play(speaker.task("a") + speaker.task("b") + speaker.user("Go."))
    context, message = agent.context(), agent.request()[1]
    assert (message["role"], context.messages[1].kind) == ("user", Kind.CARRIED)
    assert message["content"].startswith("<carried>\n")
    assert message["content"].endswith(f"\n{listed[0].text}\n</carried>")
    assert context.usage.pinned_tokens - pinned == context.usage.carried_tokens == context.messages[1].tokens


def test_the_carried_messages_bytes_outlast_a_checkpoint_and_a_change_of_claims(start, listed):
    listed += [item(2, "second"), item(1, "first"), paste(1, "clipboard")]
    agent = start(dream_tokens=0)
    agent.play(task("a") + task("b"))
    before = carried(agent)
    assert before.index("first") < before.index("second") < before.index("clipboard")
    listed[:2] = listed[1::-1]
    agent.play(task("c"))
    assert (covered(agent), carried(agent)) == (4, before)


def test_an_item_whose_text_is_missing_is_skipped(start, listed):
    listed += [item(1, "present"), replace(item(2, "absent"), text=""), item(2, "ahead", stored_in=9)]
    agent = start(dream_tokens=0)
    agent.play(task("a") + task("b"))
    assert "present" in carried(agent) and "#2" not in carried(agent) and "ahead" not in carried(agent)


def test_media_come_from_the_log_without_cache_markers(start, speaker, listed):
    listed.append(paste(1, "picture", media=1))
    agent = start(speaker, dream_tokens=0)
    agent.play([user([IMAGES[speaker] | {"cache_control": {"type": "ephemeral"}}]), *speaker.answer("A cat.")])
    agent.play(speaker.task("b") + speaker.user("Go."))
    label, image, closing = agent.request()[0]["content"]
    assert ("picture" in label["text"], image, closing["text"]) == (True, IMAGES[speaker], "</carried>")
    assert agent.context().usage.carried_tokens > LARGEST_IMAGE_TOKENS


def test_a_message_in_the_bridge_is_not_carried_as_well(start, listed):
    listed += [paste(1, "request"), item(3, "skill")]
    agent = start(max_context_tokens=2_000, window_tokens=500)
    agent.play([user("Go."), *tool_round(400) * 8])
    assert 1 in agent.sequences() and "skill" in carried(agent) and "request" not in carried(agent)


@pytest.mark.parametrize("claimed_tokens", [3_004, 300], ids=["as counted", "counted too low"])
def test_a_long_instruction_is_clipped_to_the_limit_and_spares_a_short_one(start, listed, claimed_tokens):
    listed += [replace(item(1, "long", 3_000), tokens=claimed_tokens), item(2, "short"), paste(2, "clipboard", 300)]
    agent = start(max_context_tokens=4_000, dream_tokens=0)
    agent.play(task("a") + task("b"))
    agent.compact()
    assert 100 < agent.context().usage.carried_tokens <= 1_000
    assert listed[1].text in carried(agent) and "clipboard" not in carried(agent)
    assert "Clipped here; all of it is in message #1." in carried(agent)


def test_instructions_without_room_or_text_are_named(start, listed):
    listed += [item(1, "kept", 400), item(2, "crowded", 400), item(3, "huge", stored_in=0)]
    agent = start(max_context_tokens=1_000, dream_tokens=0)
    agent.play(task("a", 10) + task("b"))
    assert "kept" in carried(agent) and "left out; read them in #2, #3." in carried(agent)
    assert agent.context().usage.carried_tokens <= 250


def test_the_carried_message_merges_like_the_memory(start, listed):
    listed.append(item(2, "rules"))
    agent = start(memory_role=MemoryRole.MERGED, dream_tokens=0)
    agent.play([system("Be brief."), *task("a"), *task("b"), user("Go.")])
    assert oracle.template_objection(agent.request()) is None
    assert "</carried>\n\n<memory>" in agent.request()[1]["content"]


def test_the_carried_message_shrinks_last_and_only_for_that_task(start, listed):
    listed.append(item(1, "rules", 900))
    agent = start(max_context_tokens=4_000, dream_tokens=0)
    agent.play([*task("a"), *task("b"), user(bulk(2_600))])
    whole = carried(agent)
    assert listed[0].text in whole
    agent.append([user(bulk(700))])
    assert agent.request()[-2:] == [user(bulk(2_600)), user(bulk(700))] and "Clipped here" in carried(agent)
    agent.play([answer("Yes."), *task("c")])
    assert carried(agent) == whole


def test_a_budget_fit_reads_each_memory_once_and_builds_the_message_once(start, listed, monkeypatch):
    listed.append(item(1, "rules", 500))
    agent, done = start(dream_tokens=0), []
    agent.play([*task("a"), *task("b"), *task("c", 3_000), user("Go."), *tool_round(3_000)])
    for owner, name in [(Log, "memory"), (recollection, "carried_message")]:
        inner = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, name=name, inner=inner: done.append(name) or inner(*given))
    assert agent.sequences(Kind.SHORTENED, max_tokens=3_000) != []
    # Once for the context that does not fit, and once for all the trials. Two memories are involved.
    assert (done.count("memory"), done.count("carried_message")) == (4, 2)


@pytest.fixture(
    params=[paste(3, "huge", stored_in=0), paste(3, "crowded", 6_000, stored_in=2)], ids=["huge", "no room"]
)
def holding(request, start, listed):
    """A session in which message 3 is a paste that cannot be carried."""
    listed.append(request.param)
    agent = start(max_context_tokens=20_000, window_tokens=8_000, dream_tokens=0)
    agent.append([*task("a"), user(bulk(6_000)), answer("Read."), *task("b"), *task("c")])
    agent.rig.settle()
    return agent


def test_a_paste_that_is_not_carried_holds_back_its_checkpoint_for_a_window(holding):
    assert holding.cuts() == [2, 4, 6]
    holding.play(task("d", 7_000))
    assert covered(holding) == 2 and 3 in holding.sequences()
    holding.play(task("e", 1_000))
    assert covered(holding) > 6


def test_a_paste_still_holds_back_its_checkpoint_after_a_rewind(holding):
    holding.rewind(7)
    assert covered(holding) == 2


def test_a_call_to_compact_overrides_a_pastes_hold_for_good(holding):
    holding.compact()
    assert covered(holding) == 6
    holding.play(task("d"))
    assert covered(holding) == 8
    holding.update(memory_tokens=5_000)
    assert covered(holding) == 8


def test_the_budget_overrides_it(holding):
    holding.append([user(bulk(15_000))])
    assert covered(holding) >= 4 and holding.request()[-1] == user(bulk(15_000))
