"""The manual's recipes for a sidecar that the user runs."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.agents.agents import ClaudeCode, CodexBuiltIn, OpenCode, Pi, write
from tests.agents.provider import Provider
from tests.ports import free_port

PAGE = Path(__file__).parents[2] / "docs/agents.md"


def recipe(word, address):
    (block,) = [block for block in re.findall(r"```\w*\n(.*?)```", PAGE.read_text(), re.S) if word in block]
    return block.replace("127.0.0.1:8787", address)


def claude_code(agent, address):
    write(agent.home / ".claude/settings.json", {})
    return ["sh", "-c", f"{recipe('--mcp-config', address).strip()} {shlex.join(agent.command('Hello.')[1:])}"]


def codex(agent, address):
    write(agent.home / ".codex/config.toml", agent.settings + recipe("mcp_servers", address))
    return agent.command("Hello.")


def pi(agent, address):
    write(agent.home / "pi/models.json", recipe("baseUrl", address))
    return [*agent.command("Hello."), "--provider", "anthropic", "--model", "claude-sonnet-4-5"]


def opencode(agent, address):
    agent.environment["OPENCODE_CONFIG_CONTENT"] = recipe("baseURL", address)
    return [*agent.command("Hello."), "--model", "anthropic/claude-sonnet-4-5"]


@pytest.mark.parametrize(
    ("kind", "follow"), [(ClaudeCode, claude_code), (CodexBuiltIn, codex), (Pi, pi), (OpenCode, opencode)]
)
def test_a_recipe_leads_through_the_proxy_and_offers_recall(kind, follow, start_sidecar, tmp_path):
    with Provider() as provider:
        address, upstream = f"127.0.0.1:{free_port()}", f"{provider.url}/proxied"
        start_sidecar(proxy_listen=address, openai_upstream=upstream, anthropic_upstream=upstream)
        agent = kind(tmp_path, provider.url)
        agent.environment["ANTHROPIC_API_KEY"] = "dummy"
        ran = agent.run(follow(agent, address))
    assert (ran.returncode, provider.refusals) == (0, []), ran.stderr
    assert {request.path.split("/")[1] for request in provider.requests} == {"proxied"}
    assert any("dreamd" in json.dumps(request.body) for request in provider.requests) == bool(agent.recall)
