"""Plays clients/scenario.json through each client's runner, against a real sidecar."""

import functools
import itertools
import json
import re
from contextlib import ExitStack

import pytest

from tests.needs import require
from tests.polyglot.expectations import ROOT, narrowed
from tests.polyglot.runners import RUNNERS, is_installed, started
from tests.sidecar import Sidecar

SESSION_ID, FORK_ID = "story", "fork"
STORIES = json.loads(
    re.sub(
        r"\{\{(\d+)\*(.*?)\}\}",
        lambda repeat: repeat[2] * int(repeat[1]),
        (ROOT / "clients/scenario.json").read_text(encoding="utf-8"),
    )
)


@pytest.fixture(scope="module")
def own_sidecar(tmp_path_factory):
    running = Sidecar(tmp_path_factory.mktemp("polyglot"), store="memory")
    yield running.start()
    running.kill()


@pytest.fixture(scope="module")
def play(own_sidecar):
    """Deals a story's steps to the named clients in turn, and returns the answers."""
    processes = ExitStack()

    @functools.cache
    def runner(client):
        require(is_installed(client), f"the {client} client's toolchain or dependencies are not installed")
        return processes.enter_context(started(client, own_sidecar.address))

    @functools.cache
    def play(story, *clients):
        runners = [runner(client) for client in clients]
        for session_id in (SESSION_ID, FORK_ID):
            own_sidecar.call("DeleteSession", session_id)
        turns = itertools.cycle(runners)
        answers = []
        for step in STORIES[story]:
            if step["call"] == "expire":
                own_sidecar.call("DeleteSession", SESSION_ID)
                answers.append({})
                continue
            for process in runners if step["call"] == "open" else [next(turns)]:
                answer = ask(process, step)
            answers.append(answer)
        return answers

    with processes:
        yield play


def ask(process, step):
    request = {"session": SESSION_ID} | {name: value for name, value in step.items() if name != "expect"}
    if "messages" in step:
        # Compact, as the Python client writes it: a request id that another client repeats must name the same bytes.
        request["messages"] = [json.dumps(message, separators=(",", ":")) for message in step["messages"]]
    process.stdin.write(json.dumps(request).encode() + b"\n")
    process.stdin.flush()
    line = process.stdout.readline()
    assert line, f"{process.args} ended at a {step['call']} step"
    answer = json.loads(line)
    if isinstance(answer.get("messages"), list):  # in a removal it is a count
        answer["messages"] = [spelled(json.loads(text)) for text in answer["messages"]]
    return answer


def spelled(message):
    """One spelling for escapes and spaces, which keeps key order and tells 1 from 1.0."""
    return json.dumps(message)


def assert_same_as_python(play, story, *clients):
    answers = zip(STORIES[story], play(story, *clients), play(story, "python"), strict=True)
    for number, (step, answer, reference) in enumerate(answers, 1):
        assert answer == reference, f"step {number} ({step['call']})"


@pytest.mark.parametrize("story", STORIES)
def test_python_client_answers_as_the_story_expects(play, story):
    for number, (step, answer) in enumerate(zip(STORIES[story], play(story, "python"), strict=True), 1):
        expected = dict(step.get("expect", {}))
        if isinstance(expected.get("messages"), list):
            expected["messages"] = [spelled(message) for message in expected["messages"]]
        assert answer.get("error") == expected.get("error"), f"step {number} ({step['call']})"
        assert narrowed(answer, expected) == expected, f"step {number} ({step['call']})"


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("client", ["typescript", "go"])
def test_client_gives_the_same_answers(play, story, client):
    assert_same_as_python(play, story, client)


@pytest.mark.parametrize("story", [story for story in STORIES if not story.startswith("one object")])
@pytest.mark.parametrize("first", range(len(RUNNERS)))
def test_three_clients_share_one_session_in_turn(play, story, first):
    clients = list(RUNNERS)
    assert_same_as_python(play, story, *clients[first:], *clients[:first])
