"""Each real agent works through one long session under `dreamd run`, with a new process for each task."""

import json
import re
import subprocess

import pytest

from tests.agents.agents import ClaudeCode, ClaudeCodeAsWithAnthropic, Codex, CodexBuiltIn, OpenCode, Pi
from tests.agents.provider import Provider
from tests.agents.script import SUB_AGENT_TASK, Script, long_file
from tests.run.rig import DREAMD, RUN, Holder
from tests.sidecar import eventually

TASKS, FILES_A_TASK = 7, 5
FACT = "the ferryman whistles twice beside a marigold lantern"
QUERY = "ferryman"


class Session:
    def __init__(self, agent, script):
        self.agent, self.script = agent, script
        self.holder = Holder(agent.home / ".local/share/dreamd")
        self.closing_lines = []
        self._files = 0

    def reads(self, count, line=""):
        self._files += count
        return [long_file(self.agent, self._files - back, line) for back in reversed(range(count))]

    def task(self, steps):
        self.script.steps = steps
        number = len(self.closing_lines)
        ran = self.agent.run([*RUN, *self.agent.command(f"Task {number}: read the next logs.", resume=number > 0)])
        assert (ran.returncode, self.script.steps, "That is read" in ran.stdout) == (0, [], True), ran.stderr[-2_000:]
        self.closing_lines.append(ran.stderr.splitlines()[-1])

    def kill_dreamd(self, request):
        """While it waits for this call's reply, so the agent must retry."""
        self.holder.kill()

    def recall(self, request):
        assert FACT not in request.text
        handle = re.findall(r"handle\W+([0-9a-f]{32})", request.text)[0]
        return self.agent.recall({"handle": handle, "query": QUERY})

    def dreamd(self, *arguments):
        command = [*DREAMD, *arguments, "--runs", "--json"]
        return json.loads(subprocess.check_output(command, env=self.agent.environment))


def memories(requests):
    found = (re.search(r"<memory.*</memory>", request.text, re.S) for request in requests)
    return {memory[0] for memory in found if memory}


@pytest.mark.parametrize("kind", [ClaudeCode, ClaudeCodeAsWithAnthropic, Codex, CodexBuiltIn, Pi, OpenCode])
def test_an_agent_works_past_its_window_through_compactions_a_kill_and_resumes(kind, tmp_path):
    with Provider() as provider:
        agent = kind(tmp_path, provider.url)
        script = provider.answer = Script(agent)
        session, settings = Session(agent, script), agent.settings_files()
        try:
            session.task(session.reads(1, FACT) + session.reads(FILES_A_TASK - 1))
            for number in range(1, TASKS):
                steps = session.reads(FILES_A_TASK)
                if number == 2:
                    steps += agent.delegate(SUB_AGENT_TASK)
                if number == 4:
                    steps.insert(2, session.kill_dreamd)
                session.task(steps)
            if agent.recall:
                session.task([session.recall])
                assert FACT in script.main[-1].newest_text
        finally:
            provider.save(tmp_path / "requests")
            print(*session.closing_lines, [request.tokens for request in script.main], sep="\n")

    assert provider.refusals == []
    assert script.sub_agent or script.side
    assert len(memories(script.main)) >= 3
    assert all("day, month and year" in json.dumps(request.body) for request in script.main)
    assert [line for line in session.closing_lines if re.search("fell back|in memory|no model call", line)] == []
    assert "tokens of messages were not sent" in session.closing_lines[-1]
    is_warned = kind in (Pi, OpenCode)  # the others' models are listed with a larger window than this provider's
    assert ["no longer fit" in session.closing_lines[at] for at in (0, -1)] == [False, is_warned]
    assert agent.settings_files() == settings

    # A sub-agent that inherits the history is a session of its own.
    main, *others = sorted(session.dreamd("sessions"), key=lambda found: found["create_time"])
    assert len(others) == agent.sub_agents_inherit
    assert main["usage"]["history_tokens"] > provider.window
    eventually(lambda: session.holder.has_ended)


def test_a_conversation_that_claude_code_compacts_under_dreamd_goes_on_without_it(tmp_path):
    with Provider(window=130_000) as provider:
        agent = ClaudeCode(tmp_path, provider.url)
        script = provider.answer = Script(agent)
        session = Session(agent, script)
        for _ in range(4):
            session.task(session.reads(FILES_A_TASK))
        assert agent.run([*RUN, *agent.command("/compact", resume=True)]).returncode == 0
        assert provider.refusals == []
        assert agent.run(agent.command("Go on.", resume=True)).returncode == 0
    assert "Go on." in script.main[-1].text and script.main[-1].tokens < 60_000
