"""Messages that change the provider's settings or tools, and its own summaries."""

import pytest

from dreamd_server.core.layout.message_list import SEPARATOR
from dreamd_server.core.policy import MemoryRole
from dreamd_server.transfer.importing import import_session
from tests.chat import answer, system, user
from tests.core.provider_shapes import FORMAT, SUMMARY, change, directive, effort
from tests.core.rig import bodies
from tests.core.speakers import ANTHROPIC, RESPONSES
from tests.sessions.branching import Branching


def test_updates_stay_in_place_until_they_are_compacted_and_then_the_latest_of_each_setting_leads(start):
    agent, task = start(RESPONSES), RESPONSES.task("a")
    log = [*task, effort("high"), *task, FORMAT, *task, effort("low"), *task]
    agent.play(log)
    assert agent.request() == log
    agent.compact()
    assert agent.request()[:3] == [FORMAT, system(SEPARATOR), effort("low")]
    before = agent.request()
    agent.play([effort("high"), *task])
    assert agent.request() == [*before, effort("high"), *task]


def test_neighbouring_updates_are_parted(start):
    agent = start(RESPONSES)
    agent.play([user("Go."), effort("high"), effort("low")])
    assert agent.request() == [user("Go."), effort("high"), system(SEPARATOR), effort("low")]


@pytest.mark.parametrize(("speaker", "setting"), [(RESPONSES, effort), (ANTHROPIC, directive)])
def test_a_setting_may_change_more_often_than_there_may_be_pins(start, speaker, setting):
    agent = start(speaker)
    agent.append([message for n in range(300) for message in (setting(("low", "high")[n % 2]), *speaker.task("a"))])
    agent.compact()
    assert [message for message in agent.messages() if message in (setting("low"), setting("high"))] == [
        setting("high")
    ]


def test_anthropic_takes_system_messages_in_a_row_and_bare_settings_anywhere(start):
    agent = start(ANTHROPIC)
    log = [directive("low"), user("A."), system("One."), system("Two."), answer("B."), directive("high"), user("C.")]
    agent.play(log)
    assert (agent.context().system, agent.messages()) == ([], log)
    agent.play([system("Three.") | {"clear_at": "next_user_message"}, system("Four."), user("D.")])
    assert agent.messages()[len(log) :] == [user("Three."), user("Four."), user("D.")]


def test_a_change_of_tools_moves_to_where_it_may_stand(start):
    agent = start(ANTHROPIC)
    agent.play([user("A."), answer("B."), change("removal"), user("C.")])
    assert agent.messages() == [user("A."), answer("B."), user("C."), change("removal")]
    agent.play([user("D."), *ANTHROPIC.calls("a"), change("addition"), *ANTHROPIC.results({"a": "ok"})])
    rest = [*ANTHROPIC.calls("a"), *ANTHROPIC.results({"a": "ok"}), change("addition")]
    assert agent.messages()[2:] == [user("C."), user("D."), change("removal"), *rest]


@pytest.mark.parametrize("memory_role", [MemoryRole.USER, MemoryRole.SYSTEM, MemoryRole.MERGED])
def test_changes_of_tools_outlast_compaction_in_their_order(start, memory_role):
    agent = start(ANTHROPIC, memory_role=memory_role)
    tool = {"type": "tool_definition", "definition": {"name": "new", "input_schema": {"type": "object"}}}
    defined = system([{"type": "tool_addition", "tool": tool}])
    for state in (change("addition"), defined, change("removal", "new"), change("removal")):
        agent.play([user("Go."), state, answer("Done.")])
    agent.play(ANTHROPIC.task("a"))
    agent.compact()
    assert agent.messages()[-4:-1] == [defined, change("removal", "new"), change("removal")]
    assert {message["role"] for message in agent.messages()[:-4]} == {"user"}


def test_a_conversation_may_open_with_the_providers_summary(start):
    agent = start(ANTHROPIC)
    log = [answer([SUMMARY]), user("Go on."), *ANTHROPIC.answer("Yes.", thinking="Hm.")]
    agent.append([system("Be brief."), *log])
    assert (bodies(agent.context().system), agent.messages()) == ([system("Be brief.")], log)


def test_the_summary_stays_first_ahead_of_pins_and_the_memory(start):
    agent = start(ANTHROPIC)
    agent.play([answer([SUMMARY]), *ANTHROPIC.task("a"), *ANTHROPIC.task("b")])
    agent.append([user("I am left-handed.")], pin="me")
    agent.compact()
    assert agent.messages() == [
        answer([SUMMARY]),
        user("I am left-handed."),
        user(agent.memory()),
        *ANTHROPIC.task("b"),
    ]


def test_a_later_summary_hides_what_is_before_it_and_the_rest_of_its_message_stays(start, rig):
    agent, (call,) = start(ANTHROPIC), ANTHROPIC.calls("a")
    newer = SUMMARY | {"content": "We chose red."}
    agent.play([answer([SUMMARY]), *ANTHROPIC.task("a"), user("Go."), answer([newer, *call["content"]])])
    agent.play(ANTHROPIC.results({"a": "ok"}))
    expected = [answer([newer]), user(agent.memory()), user("Go."), call, *ANTHROPIC.results({"a": "ok"})]
    assert agent.messages() == expected and "#1 to #4 are left out" in agent.memory()
    rig.start(rig.database)
    assert agent.messages() == expected
    agent.rewind(3)
    assert agent.messages() == [answer([SUMMARY]), *ANTHROPIC.task("a")]


def test_an_unsigned_summary_stays_in_its_place_until_it_would_hide_the_memory(start):
    agent, unsigned = start(ANTHROPIC), {"type": "compaction", "content": "We chose red."}
    reply = {"type": "text", "text": "Yes."}
    agent.play(log := [*ANTHROPIC.task("a"), user("Go."), answer([unsigned, reply])])
    assert agent.messages() == log
    agent.compact()
    assert agent.messages() == [answer([unsigned]), user(agent.memory()), user("Go."), answer([reply])]


@pytest.mark.parametrize("pin", [user("I am left-handed."), system("Be brief.")], ids=["user", "system"])
def test_an_unsigned_summary_does_not_hide_a_pin_that_came_during_its_task(start, pin):
    agent, summary = start(ANTHROPIC), answer([{"type": "compaction", "content": "We chose red."}])
    agent.append([user("Go.")])
    agent.append([pin], pin="me")
    agent.append([summary, user("Go on.")])
    assert agent.messages()[0] == summary
    assert pin in bodies(agent.context().system) + agent.messages()


@pytest.mark.parametrize(("speaker", "state"), [(RESPONSES, effort("high")), (ANTHROPIC, change("removal"))])
def test_state_keeps_its_place_through_an_export(start, rig, speaker, state):
    agent = start(speaker)
    agent.play(log := [*speaker.task("a"), user("Go."), state, *speaker.answer("Done.")])
    exported = Branching(rig.database, id=agent.id).exported()
    rig.sessions.delete(agent.id)
    import_session(rig.sessions, exported, dry_run=False)
    assert agent.messages() == log


def test_a_compaction_that_failed_hides_nothing(start):
    agent, log = start(ANTHROPIC), [user("A."), answer([{"type": "compaction", "content": None}]), user("B.")]
    agent.play(log)
    assert agent.messages() == log
