"""A caller that keeps the context as its history, and hands it back at each step."""

import json
import random
from hashlib import sha256

import pytest

from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.layout.message_list import OPENER
from dreamd_server.core.layout.serving import ABANDONED, EMPTY, Kind
from dreamd_server.core.policy import MemoryRole
from dreamd_server.errors import InvalidInput
from dreamd_server.sessions.requests import Posted, Write
from tests import media
from tests.chat import answer, bulk, calls, system, task, user
from tests.core.provider_shapes import FORMAT, SUMMARY, change, directive, effort, ended, started
from tests.core.rig import bodies
from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES, SPEAKERS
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
        first = task("tides", 300) if self.format is CHAT.format else [user("Tides?"), answer(bulk(300))]
        for new in ([system("Be brief.")], first, task("lamps"), task("ropes"), [user("And now?")]):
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


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
@pytest.mark.parametrize("memory_role", [MemoryRole.USER, MemoryRole.MERGED])
def test_a_clipped_paste_does_not_replace_the_whole_one(speaker, memory_role):
    framework = Framework(speaker, memory_role=memory_role, max_context_tokens=2_000, window_tokens=600)
    for number in range(3):
        framework.step(speaker.user(f"Paste {number}:{bulk(5_000)}"))
        for step in range(8):
            framework.step(speaker.calls("c", text=f"{number}.{step}") + speaker.results({"c": bulk(300)}))
        assert "Clipped here; all 50" in json.dumps(framework.held)
        framework.step(speaker.answer(f"Done {number}."))


def test_a_user_may_quote_the_mark_of_a_clipped_paste():
    framework = Framework(max_context_tokens=2_000)
    framework.step([user(bulk(5_000))])
    mark = framework.held[0]["content"].split("\n")[1]
    framework.step([answer("Read."), user(f"What does this mean?\n{mark}")])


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


def test_a_fed_back_context_that_leads_to_no_point_of_the_session_is_refused():
    framework = Framework().compacted()
    framework.held[2] |= {"content": "Something else."}
    with pytest.raises(InvalidInput, match="message 2 was written by dreamd"):
        framework.sync([*framework.held, answer("This.")])
    assert framework.rig.history("s") == framework.said


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
def test_a_memory_inside_the_system_prompt_is_not_stored(speaker):
    framework = Framework(speaker, memory_role=MemoryRole.SYSTEM).compacted()
    memory, tail, said = json.dumps(framework.held[1]), framework.held[2:], framework.said[1:]
    assert "<memory>" in memory
    for number, prompt in enumerate(["Be brief.", "Be bold.", "Be brief.", "Be bold."]):
        joined = system(f"{prompt}\n\n{framework.held[1]['content']}")
        for new in (answer(f"This {number}."), user(f"And {number}?")):
            framework.sync([joined, *tail, new])
            assert framework.rig.history("s") == [system(prompt), *said, new]
            tail, said = [*tail, new], [*said, new]
        framework.sync([joined, *tail[:-1]])
        assert framework.rig.history("s") == [system(prompt), *said[:-1]]


@pytest.mark.parametrize("speak", [system, user])
def test_a_memory_under_a_heading_is_not_stored(speak):
    framework = Framework().compacted()
    prompt, memory, *tail = framework.held
    head = [prompt, speak(f"Summary:\n{memory['content']}")]
    with pytest.raises(InvalidInput, match="message 2 was written by dreamd"):
        framework.sync([*head, user("Unrelated.")])
    framework.sync([*head, *tail, answer("This.")])
    assert framework.rig.history("s") == [*framework.said, answer("This.")]


def test_a_conversation_may_open_with_the_memory_of_another():
    quote = user(f"Go on from this: {Framework().compacted().held[1]['content']}")
    framework = Framework()
    framework.step([system("Be brief."), quote])
    framework.step([answer("Yes.")])


@pytest.mark.parametrize("memory_role", [MemoryRole.USER, MemoryRole.SYSTEM, MemoryRole.MERGED])
def test_a_caller_can_regenerate_undo_and_redo(memory_role):
    framework = Framework(memory_role=memory_role).compacted()
    first, second = [answer("This."), user("Why?")], [answer("That.")]
    for new in (first, second, [], second, first, first[:1], [*first, answer("So.")], [], [answer("Other.")], second):
        framework.sync(framework.held + new)
        framework.rig.drain()
        assert framework.rig.history("s") == framework.said + new


def test_an_undo_is_not_misled_by_a_request_that_was_made_before():
    framework = Framework(sends_cursor=False).compacted()
    framework.step([answer("This.")])
    framework.sync([*framework.held, framework.held[2]])
    framework.sync([*framework.held, user("Other.")])
    assert framework.rig.history("s") == [*framework.said, user("Other.")]


@pytest.mark.parametrize("prompt", [[system("Be brief.")], [system("Name it.")], []])
@pytest.mark.parametrize("repeats_the_tail", [False, True])
def test_a_caller_can_return_from_side_requests(prompt, repeats_the_tail):
    framework = Framework().compacted()
    for request in ("A title?", "Some tags?"):
        framework.sync([*prompt, *framework.held[2:] * repeats_the_tail, user(request)])
    framework.step([answer("This.")])


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
@pytest.mark.parametrize("text", [OPENER, EMPTY, ABANDONED])
def test_a_message_that_only_reads_like_a_filler_is_stored(speaker, text):
    framework, chat = Framework(speaker), [user("Go."), answer("Done."), user("More."), answer("Fine.")]
    result = speaker.calls("c") + speaker.results({"c": text})
    lists = ([user(text), *chat[1:]], chat, [*chat, user(text)], [*chat[:2], user(text), *chat[2:]], chat[:3] + result)
    for messages in lists:
        framework.sync(messages)
        assert framework.rig.history("s") == messages
    Framework().compacted().step([answer("This."), user(text)])


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
def test_fillers_for_an_opening_reply_and_an_empty_turn_are_not_stored(speaker):
    for opening in ([answer("Hello.")], task("tides")):
        framework = Framework(speaker)
        for new in (opening, [user("")], [answer("Yes?")], [user("Go.")]):
            framework.step(new)


def test_a_rewind_to_a_replaced_system_prompt_keeps_the_conversation():
    framework, chat = Framework(), task("tides") + task("lamps")
    for prompt in ("Be brief.", "Be bold."):
        framework.sync([system(prompt), *chat])
    for branch, prompt in ((2, "Be brief."), (3, "Be bold.")):
        assert framework.rig.sessions.rewind("s", 0, branch=branch) == len(chat) + 1
        assert framework.rig.history("s") == [system(prompt), *chat]


def test_a_fed_back_context_cannot_refill_a_session_that_is_gone():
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


@pytest.mark.parametrize("speaker", SPEAKERS, ids=lambda speaker: speaker.format.name)
@pytest.mark.parametrize("dream_tokens", [0, 100_000])
def test_a_context_whose_media_have_given_way_is_recognised(speaker, dream_tokens):
    framework = Framework(speaker, max_context_images=2, dream_tokens=dream_tokens)
    for number in range(8):
        picture = media.image(speaker.format, media.png(size=9_000, seed=number))
        framework.step([user([picture, media.text(speaker.format, f"Page {number}?")][: 1 + number % 2])])
        framework.step(speaker.round("ok" if speaker is CHAT else [picture], id=f"c{number}"))
        framework.step(speaker.answer(f"Seen {number}."))
    assert Kind.SHORTENED in framework.kinds or not dream_tokens


def test_a_context_with_blank_screenshots_is_recognised():
    framework = Framework(RESPONSES, max_context_images=2)
    framework.step([user("Go.")])
    for number in range(6):
        screen = {"type": "computer_screenshot", "image_url": f"data:image/png;base64,{media.png(seed=number)}"}
        call = {"type": "computer_call", "call_id": f"c{number}"}
        framework.step([call, call | {"type": "computer_call_output", "output": screen}])
    assert Kind.SHORTENED in framework.kinds


@pytest.mark.parametrize("speaker", [ANTHROPIC, RESPONSES], ids=lambda speaker: speaker.format.name)
def test_a_context_with_running_calls_state_and_a_summary_is_recognised(speaker):
    framework = Framework(speaker, dream_tokens=0)
    states = [effort("high"), FORMAT] if speaker is RESPONSES else [directive("low"), change("removal")]
    framework.step([answer([SUMMARY])] * (speaker is ANTHROPIC) + [user("Hi."), *states])
    framework.step(speaker.answer("Hello."))
    for gap in (0, 3):
        framework.step(started(speaker))
        for number in range(gap):
            framework.step(speaker.task(f"job {number}"))
        for message in (*ended(speaker), *speaker.answer(f"Live {gap}."), user(f"Good {gap}."), answer("Yes.")):
            framework.step([message])
    assert framework.kinds >= {Kind.MEMORY, Kind.SHORTENED}
