from functools import partial

import pytest

import dreamd
from tests.client.chat import user


class Framework:
    """Hands over its whole list each time, and notes which bodies were asked for."""

    def __init__(self):
        self.made = []

    def _body(self, text):
        self.made.append(text)
        return user(text)

    def sync(self, session, texts):
        self.made = []
        context = session.sync((text, partial(self._body, text)) for text in texts)
        assert context.messages == [user(text) for text in texts]
        return "".join(sorted(self.made))


def test_only_new_bodies_are_made_and_in_one_call(connect, wire):
    framework, session = Framework(), connect(wire.address).session("s")
    assert [framework.sync(session, texts) for texts in ("ab", "abcd", "abcd", "abXd", "ab")] == [
        "ab",
        "cd",
        "",
        "Xd",
        "",
    ]
    assert len(wire.calls) == 5


def test_new_object_sends_more_when_its_guess_falls_short_and_makes_each_body_once(client):
    framework = Framework()
    assert framework.sync(client.session("s"), "abcdefg") == "abcdefg"
    assert framework.sync(client.session("s"), "abcdefgh") == "efgh"


def test_bodies_are_sent_again_after_another_writer_changed_the_log(client):
    framework, session = Framework(), client.session("s")
    framework.sync(session, "abc")
    framework.sync(client.session("s"), "aX")
    assert framework.sync(session, "abcd") == "d"


def test_policy_that_differs_takes_effect(client):
    client.session("s").sync([("a", user("a"))])
    assert client.session("s", max_context_tokens=900).sync([("a", user("a"))]).usage.max_context_tokens == 900


def test_context_may_be_read_before_the_first_sync(client):
    session = client.session("s", max_context_tokens=900)
    assert session.context().messages == []
    Framework().sync(session, "ab")
    assert client.session("s", keep_tasks=2).context().messages == [user("a"), user("b")]
    Framework().sync(session, "abc")


def test_a_list_that_fits_no_context_is_not_told_to_rewind(client):
    with pytest.raises(dreamd.OverBudget, match="shorten the longest") as raised:
        client.session("s", max_context_tokens=500).sync(
            [("a", user("Hi")), ("b", {"role": "assistant", "content": "word " * 2000})]
        )
    assert "rewind" not in str(raised.value)


def test_system_argument_is_refused_because_it_would_shift_the_sequences(client):
    with pytest.raises(dreamd.InvalidInput, match="put the system prompt first"):
        client.session("s", system="Be brief.").sync([])


def test_a_new_objects_policy_applies_within_its_sync_so_valid_thinking_stays(connect, wire):
    thinking = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
    thinking["content"].append({"type": "text", "text": "Hello."})
    client, pairs = connect(wire.address), [("a", user("Hi")), ("b", thinking), ("c", user("More"))]
    client.session("s", format="anthropic").sync(pairs[:1])
    context = client.session("s", format="anthropic", max_context_tokens=5000).sync(pairs)
    assert (context.messages[1], context.usage.max_context_tokens, len(wire.calls)) == (thinking, 5000, 2)
