"""Messages that only one provider has: its state, its summaries, and calls that keep running."""

from tests.chat import system, user
from tests.core.speakers import ANTHROPIC

SUMMARY = {"type": "compaction", "content": "We chose the blue one.", "signature": "c2ln"}
FORMAT = {"type": "configuration_update", "text": {"format": {"type": "text"}}}


def effort(value):
    return {"type": "configuration_update", "reasoning": {"effort": value}}


def directive(value):
    return {"role": "system", "output_config": {"effort": value}}


def change(kind, name="drop_table"):
    return system([{"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}])


def status(value, output):
    return [user([{"type": "tool_result", "tool_use_id": "job", "status": value, "content": output}])]


def started(speaker):
    if speaker is ANTHROPIC:
        return [user("Deploy."), *speaker.calls("job"), *status("running", "started"), *speaker.answer("It runs.")]
    return [user("Deploy."), speaker.calls("job")[0] | {"async": True}, *speaker.answer("It runs.")]


def ended(speaker, output="all is live"):
    return status("completed", output) if speaker is ANTHROPIC else speaker.results({"job": output})
