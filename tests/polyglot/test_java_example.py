"""Runs the Java example against a real sidecar and a scripted model."""

import os
import shutil
import subprocess

from tests.chat import answer, bulk, system, user
from tests.model_server import completion
from tests.needs import require
from tests.polyglot.expectations import ROOT
from tests.sidecar import clean_environment

PROJECT = ROOT / "clients/java-example"
SESSION_ID = "java-example"


def ask(sidecar, model, question):
    is_built = shutil.which("java") and (PROJECT / "target/classes/Agent.class").exists()
    require(is_built, "the Java example is not built; .ci/java.sh builds it, with Maven and JDK 17")
    command = ["java", "-cp", os.pathsep.join(["target/classes", "target/dependency/*"]), "Agent", "stand-in", question]
    environment = clean_environment(**model.environment, DREAMD_ADDRESS=sidecar.address)
    run = subprocess.run(command, cwd=PROJECT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_java_example_gets_its_prompt_responses_and_recall_from_the_sidecar(sidecar, model):
    story = f"Once upon a time{bulk(1_000)}. The end."
    call = {
        "id": "a",
        "type": "function",
        "function": {"name": "recall", "arguments": '{"sequence": 3, "neighbours": 0}'},
        "extra_content": {"google": {"thought_signature": "c2ln"}},
    }
    replies = iter(
        [
            completion(story),
            completion("You are welcome.", refusal=None, annotations=[], tool_calls=[]),
            completion(None, "tool_calls", tool_calls=[call], seed=2**53 + 1),
            completion("It ended well."),
        ]
    )
    model.answer = lambda request: next(replies)
    assert ask(sidecar, model, "Tell a story.") == story
    assert ask(sidecar, model, "Thanks.") == "You are welcome."
    sidecar.call("CompactSession", SESSION_ID, wait=True)

    assert ask(sidecar, model, "How did it end?") == "It ended well."

    last = model.requests[-1].body
    prompt, memory, *kept, recalled = last["messages"]
    assert [tool["function"]["name"] for tool in last["tools"]] == ["recall"]
    assert prompt == system("You are a concise assistant.")
    assert "Tell a story." in memory["content"]
    assert kept == [
        user("Thanks."),
        answer("You are welcome."),
        user("How did it end?"),
        {"role": "assistant", "tool_calls": [call], "seed": 2**53 + 1},
    ]
    assert (recalled["tool_call_id"], story in recalled["content"]) == ("a", True)
