"""A caller that keeps the context as its history, and hands it back at each step."""

import json
import random
from hashlib import sha256

import pytest

from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.policy import MemoryRole
from dreamd_server.core.serving import Kind
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.requests import Posted, Write
from tests.chat import answer, bulk, calls, system, task, user
from tests.core.rig import bodies
from tests.core.speakers import CHAT, SPEAKERS
from tests.faults.rig import Rig
from tests.looking import context_of


class Framework:
    def __init__(self, speaker=CHAT, sends_cursor=True, **policy):
        self.rig, self.format, self.policy, self.sends_cursor = Rig(), speaker.format, policy, sends_cursor
        self.held, self.said, self.cursor, self.kinds = [], [], "", set()

    def sync(self, messages, **fields):
        texts = [json.dumps(message) for message in messages]
        write = Write(session_id="s", messages=[*map(Posted, texts)], format=self.format, policy=self.policy, **fields)
        write.keys, write.return_context = [sha256(text.encode()).hexdigest() for text in texts], True
        write.cursor = Cursor.parse(self.cursor) if self.sends_cursor else None
        return self.rig.sessions.write(write).context

    def step(self, new, **fields):
        self.said += new
        self.take(self.sync(self.held + new, **fields))
        self.rig.drain()
        assert self.rig.history("s") == self.said

    def take(self, context):
        served = [*context.system, *context.messages]
        kept = len(context.system)
        self.held = bodies(context.system) + self.held[kept : kept + context.reused] + bodies(context.messages)
        self.cursor = context.cursor
        self.kinds |= {message.kind for message in served}

    def compacted(self):
        for new in ([system("Be brief.")], task("tides", 300), task("lamps"), task("ropes"), [user("And now?")]):
            self.step(new)
        assert Kind.MEMORY in self.kinds
        return self


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
@pytest.mark.parametrize("memory_role", [MemoryRole.USER, MemoryRole.SYSTEM, MemoryRole.MERGED])
@pytest.mark.parametrize("sends_cursor", [True, False])
def test_the_log_stays_whole_step_after_step(speaker, memory_role, sends_cursor):
    framework = Framework(speaker, sends_cursor, memory_role=memory_role, max_context_tokens=2_000, window_tokens=600)
    choose = random.Random(7)
    framework.step(speaker.system("Be brief.") + speaker.user("Start."))
    for number in range(10):
        for _ in range(choose.randrange(7)):
            output = bulk(choose.choice([5, 400, 900, 3_000]))
            framework.step(
                speaker.calls("c", text=f"{choose.random()}", thinking="Hm.") + speaker.results({"c": output})
            )
        if number % 4 == 3:
            framework.step(speaker.calls("abandoned") + speaker.user("Stop that."))
        framework.step(speaker.answer(f"Done {number}.", thinking="So.") + speaker.user(f"Now {number}."))
    assert framework.kinds >= {Kind.MEMORY, Kind.SHORTENED, Kind.FILLER}


@pytest.mark.parametrize("sends_cursor", [True, False])
def test_a_conversation_that_repeats_itself_loses_and_doubles_nothing(sends_cursor):
    framework = Framework(sends_cursor=sends_cursor)
    for _ in range(12):
        framework.step([user("Go on."), answer(bulk(200))])
    assert Kind.MEMORY in framework.kinds


def test_a_late_result_is_not_stored_again_as_the_users_words():
    framework = Framework()
    for new in ([user("Go."), calls("a")], [user("Stop.")], CHAT.results({"a": "Late."}), [answer("Fine.")], task("x")):
        framework.step(new)
    assert Kind.FILLER in framework.kinds


def test_a_shortened_output_of_a_text_command_is_recognised():
    framework = Framework(max_context_tokens=1_000)
    framework.step([user("Go.")])
    for number in range(5):
        framework.step([answer(f"$ cat {number}"), user(bulk(2_000))], task_state=TaskState.RUNNING)
    assert Kind.SHORTENED in framework.kinds


def test_a_repeat_stores_nothing_and_the_original_list_still_matches():
    framework = Framework().compacted()
    for messages in ([*framework.held, answer("This.")],) * 2 + ([*framework.said, answer("This.")],):
        framework.sync(messages)
        assert framework.rig.history("s") == [*framework.said, answer("This.")]


def test_a_changed_system_prompt_at_its_head_is_taken():
    framework = Framework().compacted()
    framework.sync([system("Be bold."), *framework.held[1:], answer("This.")])
    assert bodies(context_of(framework.rig.sessions, "s").messages)[0] == system("Be bold.")
    assert framework.rig.history("s") == [system("Be bold."), *framework.said[1:], answer("This.")]


@pytest.mark.parametrize("edited", [-1, -2])
def test_one_that_was_edited_is_refused(edited):
    framework = Framework().compacted()
    framework.held[edited] |= {"content": "Something else."}
    with pytest.raises(InvalidInput, match="message 2 was written by dreamd"):
        framework.sync([*framework.held, answer("This.")])
    assert framework.rig.history("s") == framework.said


def test_it_cannot_refill_a_session_that_is_gone():
    framework = Framework().compacted()
    framework.rig.sessions.delete("s")
    with pytest.raises(InvalidInput, match="written by dreamd"):
        framework.sync(framework.held)
    assert framework.rig.history("s") is None


def test_an_append_of_the_memory_is_refused():
    framework = Framework().compacted()
    with pytest.raises(InvalidInput, match="message 2 is dreamd's own memory"):
        framework.rig.append("other", framework.held)


def test_a_user_or_a_tool_may_quote_what_dreamd_wrote():
    framework = Framework().compacted()
    memory = framework.held[1]["content"]
    quotes = [user(f"{memory}\n\nWhat is this?"), user(f"Explain: {memory}"), calls("c")]
    quotes += CHAT.results({"c": f"{memory}\n[Clipped here; all 7 tokens in message #4.]\nmore"})
    framework.rig.append("other", quotes)
    framework.sync(framework.said + quotes)
    assert (framework.rig.history("other"), framework.rig.history("s")) == (quotes, framework.said + quotes)
