"""Which upstream each agent would have used. No socket is opened here."""

import json

import pytest

from dreamd_server.cli.running.agents import claude_code, codex, planner
from dreamd_server.cli.running.channel import Counts
from dreamd_server.cli.running.closing import closing_line
from dreamd_server.errors import CannotStart
from tests.agents.agents import write


class NamedDoors:
    """Each door's URL names its upstream."""

    def __init__(self, scratch):
        self.scratch = scratch

    def url(self, provider, upstream):
        return f"door to {upstream}"

    def recall_url(self):
        return "recall door"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Takes files by their paths below the home, where `project` is the current folder."""
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(claude_code, "_MANAGED_FOLDERS", [tmp_path / "managed"])
    monkeypatch.setattr(codex, "_SYSTEM_FOLDER", tmp_path / "managed")

    def plan(words, files=None, **variables):
        for name, content in (files or {}).items():
            write(tmp_path / name, content)
        return planner(words[0])(words[1:], {"HOME": str(tmp_path), **variables}, NamedDoors(tmp_path))

    return plan


def base(url):
    return {"env": {"ANTHROPIC_BASE_URL": url}}


def file_of(plan, option):
    path = [argument for argument in plan.arguments if argument.startswith(f"{option}=")][-1].partition("=")[2]
    with open(path) as file:
        return json.load(file)


def test_claude_code_keeps_tool_deferral_and_its_window_only_where_it_would_have_had_them(plan):
    assert plan(["/usr/bin/claude"]).changes == {
        "ANTHROPIC_BASE_URL": "door to https://api.anthropic.com",
        "ENABLE_TOOL_SEARCH": "true",
        "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1",
    }
    assert "ENABLE_TOOL_SEARCH" not in plan(["claude"], ENABLE_TOOL_SEARCH="false").changes
    assert plan(["claude"], ANTHROPIC_BASE_URL="gateway").changes == {"ANTHROPIC_BASE_URL": "door to gateway"}


def test_claude_code_gets_recall_without_a_prompt_and_keeps_its_arguments(plan):
    made = plan(["claude", "fix it", "--allowedTools", "Read"])
    assert made.arguments[1:] == ["--allowedTools=mcp__dreamd__recall", "fix it", "--allowedTools", "Read"]
    server = {"type": "http", "url": "recall door", "alwaysLoad": True}
    assert file_of(made, "--mcp-config") == {"mcpServers": {"dreamd": server}}


CLAUDE_FILES = [".claude.json", ".claude/settings.json", "project/.claude/settings.json"]
CLAUDE_FILES += ["project/.claude/settings.local.json"]


@pytest.mark.parametrize("count", range(1, 5))
def test_claude_codes_settings_beat_the_shell_and_one_another_in_order(plan, count):
    made = plan(["claude", "-p"], {name: base(name) for name in CLAUDE_FILES[:count]}, ANTHROPIC_BASE_URL="shell")
    assert file_of(made, "--settings") == base(f"door to {CLAUDE_FILES[count - 1]}")


def test_claude_codes_own_options_choose_its_settings(plan):
    files = {name: base(name) for name in CLAUDE_FILES}
    chosen = plan(["claude", "--setting-sources", "user"], files)
    assert file_of(chosen, "--settings") == base("door to .claude/settings.json")
    given = plan(["claude", "-p", "--settings", json.dumps(base("flag") | {"model": "m"}), "--", "hi"], files)
    assert file_of(given, "--settings") == base("door to flag") | {"model": "m"}
    assert given.arguments[-3].startswith("--settings=")


def test_a_project_chooses_claude_codes_upstream_only_once_it_is_trusted(plan, tmp_path):
    files = {"project/.claude/settings.json": base("project")}
    with pytest.raises(CannotStart, match="not yet trusted"):
        plan(["claude"], files)
    files[".claude.json"] = {"projects": {str(tmp_path / "project"): {"hasTrustDialogAccepted": True}}}
    assert plan(["claude"], files).changes["ANTHROPIC_BASE_URL"] == "door to project"


def test_the_http_proxy_in_claude_codes_settings_is_the_runs(plan):
    own = {"HTTPS_PROXY": "http://office", "NO_PROXY": "inner"}
    made = plan(["claude"], {".claude/settings.json": {"env": own}})
    assert (made.own_variables, file_of(made, "--settings")["env"]["NO_PROXY"]) == (own, "inner,127.0.0.1")


CUSTOM = 'model_provider = "mine"\n[model_providers.mine]\nbase_url = "mine"\n[model_providers.work]\nbase_url = "work"'
CODEX_FILES = {".codex/config.toml": CUSTOM, ".codex/job.config.toml": 'model_provider = "work"'}
API_KEY, CHATGPT = {"auth_mode": "apikey"}, {"OPENAI_API_KEY": None, "tokens": {"access_token": "dummy"}}


@pytest.mark.parametrize(
    ("arguments", "files", "key", "upstream"),
    [
        ([], {".codex/auth.json": API_KEY}, "openai_base_url", "https://api.openai.com/v1"),
        ([], {".codex/auth.json": CHATGPT}, "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        (["-c", "openai_base_url=mine"], {".codex/auth.json": CHATGPT}, "openai_base_url", "mine"),
        ([], CODEX_FILES, "model_providers.mine.base_url", "mine"),
        (["exec", "-p", "job"], CODEX_FILES, "model_providers.work.base_url", "work"),
        (["-pjob", '--config=model_provider="mine"'], CODEX_FILES, "model_providers.mine.base_url", "mine"),
        (["-c", "model_providers.mine={base_url='new'}"], CODEX_FILES, "model_providers.mine.base_url", "new"),
        (
            ["--ignore-user-config"],
            CODEX_FILES | {".codex/auth.json": API_KEY},
            "openai_base_url",
            "https://api.openai.com/v1",
        ),
    ],
)
def test_codex_gets_a_door_to_the_upstream_of_its_provider_and_login(plan, arguments, files, key, upstream):
    assert plan(["codex", *arguments, "--", "-p"], files).arguments == [
        *arguments,
        f'--config={key}="door to {upstream}"',
        '--config=mcp_servers.dreamd.url="recall door"',
        '--config=mcp_servers.dreamd.default_tools_approval_mode="approve"',
        "--config=mcp_servers.dreamd.required=true",
        *("--", "-p"),
    ]


@pytest.mark.parametrize(
    ("words", "files", "variables", "reason"),
    [
        (["claude"], {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "CLAUDE_CODE_USE_BEDROCK"),
        (["claude"], {".claude/settings.json": {"env": {"CLAUDE_CODE_USE_VERTEX": 1}}}, {}, "CLAUDE_CODE_USE_VERTEX"),
        (["claude"], {".claude/settings.json": "{"}, {}, "cannot parse"),
        (["claude"], {"managed/managed-settings.d/10.json": base("office")}, {}, "managed settings"),
        (["claude", "--settings=s.json"], {"project/s.json": base("x") | {"permissions": {}}}, {}, "paths"),
        (["claude", "--bg"], {}, {}, "outlives"),
        (["codex"], {}, {}, "log in"),
        (["codex"], {".codex/auth.json": API_KEY}, {"OPENAI_BASE_URL": "mine"}, "OPENAI_BASE_URL"),
        (["codex"], {".codex/auth.json": CHATGPT}, {"CODEX_API_KEY": "dummy"}, "CODEX_API_KEY"),
        (["codex", "-c", "cli_auth_credentials_store=keyring"], {".codex/auth.json": API_KEY}, {}, "cannot see"),
        (["codex", "-c", "chatgpt_base_url=mine"], {".codex/auth.json": CHATGPT}, {}, "does not tell"),
        (["codex", "-c", "model_provider=ollama"], {}, {}, "no base_url"),
        (["codex"], CODEX_FILES | {"managed/managed_config.toml": CUSTOM}, {}, "fixes its provider"),
        (["codex"], CODEX_FILES | {".codex/.env": "https_proxy=http://office"}, {}, "sets https_proxy"),
        (["pi", "install", "x"], {}, {}, "calls no model"),
        (["opencode", "--pure"], {}, {}, "no plugin"),
    ],
)
def test_an_agent_whose_upstream_is_in_doubt_gets_no_plan(plan, words, files, variables, reason):
    with pytest.raises(CannotStart, match=reason):
        plan(words, files, **variables)


def test_another_command_gets_a_door_for_each_base_url_that_it_would_have_used(plan):
    assert plan(["python"]).changes["OPENAI_BASE_URL"] == "door to https://api.openai.com/v1"
    assert plan(["python"], OPENAI_API_BASE="mine/v1", ANTHROPIC_BASE_URL="theirs/v1").changes == {
        "DREAMD_RUN_MCP_URL": "recall door",
        "OPENAI_API_BASE": "door to mine/v1",
        "ANTHROPIC_BASE_URL": "door to theirs/v1",
    }


def test_a_base_url_in_a_dotenv_file_is_not_overruled(plan):
    made = plan(["python"], {".env": "OPENAI_API_KEY=dummy\nexport OPENAI_BASE_URL=mine\n"})
    assert [name for name in made.changes if name.startswith("OPENAI")] == []
    assert "ANTHROPIC_BASE_URL" in made.changes and ".env sets it" in made.note


def test_the_closing_line_tells_of_fallbacks_and_of_a_conversation_that_needs_dreamd():
    line = closing_line(Counts(1_000, 3, 2, 45_000) + Counts(1, outgrown=True), "claude")
    assert line.startswith("compacted 3 of 1,001 model calls; 45,000 tokens of messages were not sent. 2 fell back")
    assert "resume it with `dreamd run`" in line
