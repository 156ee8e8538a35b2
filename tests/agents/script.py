"""What the scripted model does: it works through a list of steps, and answers sub-agents and side requests briefly."""

import random

from tests.agents.agents import write

SUB_AGENT_TASK = "Sub-agent, please look at the small file."
_WORDS = "the a crate pallet left reached north south dock gate before after noon dusk with without seal label"


def long_file(agent, number, first_line=""):
    """Writes about 7,000 tokens, and returns the call that reads them."""
    chance = random.Random(number)
    lines = [" ".join(chance.choices(_WORDS.split(), k=40)) for _ in range(160)]
    lines.insert(80, first_line)
    write(agent.project / f"log-{number}.txt", "\n".join(lines) + "\n")
    return agent.read(f"log-{number}.txt")


class Script:
    def __init__(self, agent):
        self.steps = []  # replies, or functions from the request to one
        self.main, self.sub_agent, self.side = [], [], []
        self._agent = agent
        write(agent.project / "small.txt", "Nothing to see.\n")

    def __call__(self, request):
        if not (request.body.get("tools") or request.messages[0].get("tools")):
            self.side.append(request)
            return "Reading logs"
        if request.headers.keys() & {"x-claude-code-agent-id", "x-parent-session-id", "x-openai-subagent"}:
            self.sub_agent.append(request)
            return self._agent.read("small.txt") if len(self.sub_agent) == 1 else "The small file says little."
        self.main.append(request)
        step = self.steps.pop(0) if self.steps else f"That is read, after {len(self.main)} calls."
        return step(request) if callable(step) else step
