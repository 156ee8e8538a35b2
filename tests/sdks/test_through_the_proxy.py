"""Libraries run a long tool loop with the proxy as their base URL, at its default settings."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.agents import rules
from tests.chat import bulk
from tests.needs import require
from tests.ports import free_port
from tests.proxy.provider import Provider, Scripted
from tests.sdks.replies import reply
from tests.sidecar import Sidecar, eventually

ROOT = Path(__file__).parents[2]
TASKS, PAGES_A_TASK, PAGE_TOKENS = 4, 6, 4_500
CALLS = TASKS * (PAGES_A_TASK + 1)
MODELS = {"chat": "gpt-5", "responses": "gpt-5", "anthropic": "claude-sonnet-4-5"}
APIS = {
    "openai": ["chat", "responses"],
    "anthropic": ["anthropic"],
    "pydantic_ai": list(MODELS),
    "litellm": list(MODELS),
    "java": ["anthropic"],
}
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
}


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running


@pytest.fixture(scope="module")
def sidecar(provider, tmp_path_factory):
    running = Sidecar(tmp_path_factory.mktemp("sidecar"), proxy_listen=f"127.0.0.1:{free_port()}", **provider.settings)
    yield running.start()
    running.kill()


def command(library, api):
    if library == "java":
        target = ROOT / "clients/java-example/target"
        is_built = shutil.which("java") and (target / "classes/ProxiedAgent.class").exists()
        require(is_built, "the Java example is not built; .ci/java.sh builds it, with Maven and JDK 17")
        class_path = os.pathsep.join([f"{target}/classes", f"{target}/dependency/*"])
        return [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-Dfile.encoding=UTF-8",
            "-cp",
            class_path,
            "ProxiedAgent",
            MODELS[api],
        ]
    python = sys.executable if library in ("openai", "anthropic") else ROOT / ".venv/frameworks/bin/python"
    require(Path(python).exists(), f"needs {library}, which .ci/frameworks.sh installs")
    return [python, Path(__file__).with_name("agents") / f"with_{library}.py", api, MODELS[api]]


def sessions(sidecar):
    return {session.session_id: session for session in sidecar.call("ListSessions").sessions}


def counts(sidecar, metric, label):
    found = Counter()
    for family in text_string_to_metric_families(sidecar.get("/metrics")):
        for sample in family.samples:
            if sample.name == f"dreamd_proxy_{metric}_total":
                found[sample.labels[label]] += sample.value
    return found


def answer(task):
    return f'Chapter {task} says "déjà vu" \\ 再见 🌙.'


class Reader:
    """A model that reads each task's pages and then answers. Its provider refuses what a real one would."""

    def __init__(self, api, sidecar):
        self.api, self.sidecar = api, sidecar
        self.requests, self.refusals = [], []

    def __call__(self, got):
        tokens = len(got.raw) // len(bulk(1))
        if refusal := rules.refusal(self.api, got.body, tokens, window=200_000):
            self.refusals.append(refusal)
            return Scripted([json.dumps(refusal).encode()], 400)
        task, step = divmod(len(self.requests), PAGES_A_TASK + 1)
        self.requests.append(got)
        # Compaction ends in the seconds that a real model takes.
        eventually(lambda: not any(session.pending_checkpoints for session in sessions(self.sidecar).values()))
        if step == PAGES_A_TASK:
            return reply(got, tokens, answer(task))
        return reply(got, tokens, tool="read_page", number=task * PAGES_A_TASK + step)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(("library", "api"), [(library, api) for library, apis in APIS.items() for api in apis])
def test_long_tool_loop_is_compacted_as_one_session(library, api, streams, provider, sidecar, session_id, tmp_path):
    agent = [*command(library, api), *["--stream"] * streams]
    for page in range(TASKS * PAGES_A_TASK):
        (tmp_path / f"{page}.txt").write_text(f"This is page {page}.{bulk(PAGE_TOKENS)}")
    questions = [f"What does chapter {task} of {session_id} say?" for task in range(TASKS)]
    url = f"http://{sidecar.variables['DREAMD_PROXY_LISTEN']}"
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHONUTF8": "1", **OFFLINE}
    environment |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "stand-in"}
    environment |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}
    model = provider.script = Reader(api, sidecar)
    sessions_before, calls_before = sessions(sidecar), counts(sidecar, "calls", "outcome")

    run = subprocess.run(
        agent, input="\n".join(questions), cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8"
    )

    assert (model.refusals, run.returncode) == ([], 0), run.stderr
    assert run.stdout.splitlines() == [answer(task) for task in range(TASKS)]
    assert [bool(got.body.get("stream")) for got in model.requests] == [streams] * CALLS
    for call, got in enumerate(model.requests):
        task, step = divmod(call, PAGES_A_TASK + 1)
        newest = f"This is page {task * PAGES_A_TASK + step - 1}.{bulk(PAGE_TOKENS)}" if step else questions[task]
        ends_with_it = newest in json.dumps(got.messages[-1])
        assert ends_with_it, f"call {call} lacks its newest message"
        assert all(question.encode() in got.raw for question in questions[: task + 1])
    pages_sent_last = model.requests[-1].raw.count(bulk(PAGE_TOKENS).encode())
    assert pages_sent_last <= (TASKS - 1) * PAGES_A_TASK

    outcomes = counts(sidecar, "calls", "outcome") - calls_before
    assert outcomes.keys() <= {"short", "whole", "compacted"} and outcomes.total() == CALLS
    assert outcomes["compacted"] >= PAGES_A_TASK
    assert (counts(sidecar, "faults", "cause") + counts(sidecar, "errors", "cause")).total() == 0
    (session,) = sessions(sidecar).keys() - sessions_before.keys()
    stored = "".join(message.json for message in sidecar.history(session))
    pages_stored = stored.count(bulk(PAGE_TOKENS))
    assert pages_stored == TASKS * PAGES_A_TASK
