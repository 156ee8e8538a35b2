"""However an agent is set up, its call reaches the same place with the same key, with `dreamd run` and without."""

import base64
import json

import pytest

from tests.agents.agents import ClaudeCode, Codex, CodexBuiltIn, OpenCode, Pi, write
from tests.agents.provider import Provider
from tests.run.rig import RUN


def base(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def claude_project(agent, url):
    agent.environment["ANTHROPIC_BASE_URL"] = f"{url}/shell"
    write(agent.project / ".claude/settings.json", base(f"{url}/project"))


def claude_below_the_root(agent, url):
    claude_project(agent, url)
    agent.project /= "below"
    agent.project.mkdir()
    agent.environment["PWD"] = str(agent.project)


def claude_local_below_the_root(agent, url):
    write(agent.project / ".claude/settings.local.json", base(f"{url}/root"))
    claude_below_the_root(agent, url)
    write(agent.project / ".claude/settings.local.json", base(f"{url}/below"))


def claude_flag(agent, url):
    return ["--settings", json.dumps(base(f"{url}/flag"))]


def codex_profile(agent, url):
    write(agent.home / ".codex/work.config.toml", f'[model_providers.scripted]\nbase_url = "{url}/profile"\n')
    return ["--profile", "work"]


def codex_project_is_ignored(agent, url):
    write(agent.project / ".codex/config.toml", f'[model_providers.scripted]\nname = "x"\nbase_url = "{url}/project"\n')
    return ["--trust"]


def codex_dummy_chatgpt_login(agent, url):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": 2**32}).encode()).decode().rstrip("=")
    tokens = dict.fromkeys(("id_token", "access_token"), f"e30.{claims}.dummy") | {"refresh_token": "dummy"}
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"}
    write(agent.home / ".codex/auth.json", login)
    del agent.environment["CODEX_API_KEY"]
    return ["-c", f"chatgpt_base_url={url}/account"]


def pi_chat(agent, url):
    provider = {"baseUrl": f"{url}/api/v4", "api": "openai-completions", "apiKey": "dummy", "models": [{"id": "m"}]}
    write(agent.home / "pi/models.json", {"providers": {"scripted": provider}})


def pi_built_in(agent, url):
    agent.environment["OPENAI_API_KEY"] = "dummy"
    write(agent.home / "pi/models.json", {"providers": {"openai": {"baseUrl": f"{url}/v1"}}})
    return ["--provider", "openai", "--model", "gpt-5"]


def opencode_two_providers(agent, url):
    """Titles come from the first."""
    second = {"npm": "@ai-sdk/anthropic", "options": {"baseURL": f"{url}/second/v1", "apiKey": "second"}}
    settings = {"small_model": "scripted/m", "provider": {"second": second | {"models": {"m": {}}}}}
    agent.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(settings)
    return ["--model", "second/m"]


@pytest.mark.parametrize(
    ("kind", "set_up"),
    [
        (ClaudeCode, claude_project),
        (ClaudeCode, claude_below_the_root),
        (ClaudeCode, claude_local_below_the_root),
        (ClaudeCode, claude_flag),
        (Codex, codex_profile),
        (Codex, codex_project_is_ignored),
        (CodexBuiltIn, codex_dummy_chatgpt_login),
        (Pi, pi_chat),
        (Pi, pi_built_in),
        (OpenCode, opencode_two_providers),
    ],
)
def test_each_key_goes_where_it_would_have_gone(kind, set_up, tmp_path):
    with Provider() as provider:
        agent = kind(tmp_path, provider.url)
        command = agent.command("Hello.") + (set_up(agent, provider.url) or [])

        def calls(wrapper):
            provider.requests.clear()
            ran = agent.run(wrapper + command)
            assert (ran.returncode, provider.refusals) == (0, []), ran.stderr
            keys = ("authorization", "x-api-key")
            return sorted((request.path, *map(request.headers.get, keys)) for request in provider.requests), ran.stderr

        (direct, _), (proxied, said) = calls([]), calls(RUN)
    assert proxied == direct
    assert f"nothing was saved in {len(direct)} model call" in said.splitlines()[-1]
