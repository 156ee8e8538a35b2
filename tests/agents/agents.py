"""Each real agent: its settings in an empty home, its command line, and its tools. Only reading is allowed."""

import json
import os
import subprocess
from pathlib import Path

from tests.agents.replies import ToolCall
from tests.run.rig import RUN

RULES = "# Rules\n\nAlways write dates as day, month and year.\n"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


class Agent:
    rules_file = "AGENTS.md"
    sub_agents_inherit = False

    def __init__(self, folder, url):
        self.home, self.project = folder / "home", folder / "project"
        write(self.project / self.rules_file, RULES)
        write(self.home / "tmp/.keep", "")
        self.environment = {
            "PATH": f"{Path(os.environ['DREAMD_TEST_AGENTS'], 'node_modules/.bin')}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "TMPDIR": str(self.home / "tmp"),
            "PWD": str(self.project),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "TIKTOKEN_CACHE_DIR": os.environ["TIKTOKEN_CACHE_DIR"],
        }
        subprocess.run(["git", "init", "--quiet"], cwd=self.project, env=self.environment, check=True)
        self._settings_files = []
        self.configure(url)

    def write_settings(self, path, content):
        self._settings_files.append(path)
        write(path, content)

    def settings_files(self):
        return [path.read_text() for path in self._settings_files]

    def run(self, command):
        return subprocess.run(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )


class ClaudeCode(Agent):
    rules_file = "CLAUDE.md"

    def configure(self, url):
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL")
        self.environment |= dict.fromkeys((*quiet, "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"), "1")
        self.environment |= {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CONFIG_DIR": str(self.home / ".claude")}
        self.write_settings(
            self.home / ".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url, "ENABLE_TOOL_SEARCH": "true"}}
        )

    def command(self, prompt, resume=False):
        allowed = ["--permission-mode", "default", "--allowedTools", "Read", "Agent"]
        return ["claude", "-p", prompt, *["--continue"] * resume, *allowed]

    def read(self, name):
        return ToolCall("Read", {"file_path": str(self.project / name)})

    def delegate(self, prompt):
        return [ToolCall("Agent", {"description": "Look", "prompt": prompt, "run_in_background": False})]

    def recall(self, arguments):
        return ToolCall("mcp__dreamd__recall", arguments)


class ClaudeCodeAsWithAnthropic(ClaudeCode):
    """With what `dreamd run` sets when the upstream is Anthropic's own. The system prompt then differs in each call."""

    def configure(self, url):
        super().configure(url)
        self.write_settings(self.home / ".claude/settings.json", {})
        self.environment |= {"ANTHROPIC_BASE_URL": url, "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1"}


class Codex(Agent):
    sub_agents_inherit = True
    settings = (
        'sandbox_mode = "read-only"\ncheck_for_update_on_startup = false\n'
        "analytics.enabled = false\nfeedback.enabled = false\n"
    )

    def configure(self, url):
        self.environment |= {"CODEX_HOME": str(self.home / ".codex"), "DUMMY_KEY": "dummy"}
        provider = f'name = "scripted"\nbase_url = "{url}/v1"\nenv_key = "DUMMY_KEY"\nwire_api = "responses"\n'
        chosen = 'model_provider = "scripted"\n[model_providers.scripted]\n'
        self.write_settings(self.home / ".codex/config.toml", self.settings + chosen + provider)

    def command(self, prompt, resume=False):
        return ["codex", "exec", *["resume", "--last"] * resume, prompt]

    def read(self, name):
        return ToolCall("exec", f"text((await tools.exec_command({json.dumps({'cmd': f'cat {name}'})})).output)")

    def delegate(self, prompt):
        spawn = ToolCall("spawn_agent", {"task_name": "look", "message": prompt}, "collaboration")
        return [spawn, ToolCall("wait_agent", {"timeout_ms": 60_000}, "collaboration")]

    def recall(self, arguments):
        return ToolCall("exec", f"text(await tools.mcp__dreamd__recall({json.dumps(arguments)}))")


class CodexBuiltIn(Codex):
    """Its own provider, which tries a WebSocket first."""

    def configure(self, url):
        self.environment |= {"CODEX_HOME": str(self.home / ".codex"), "CODEX_API_KEY": "dummy"}
        self.write_settings(self.home / ".codex/config.toml", f'{self.settings}openai_base_url = "{url}/v1"\n')


class Pi(Agent):
    """It has no MCP."""

    recall = None

    def configure(self, url):
        self.environment |= {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_CODING_AGENT_DIR": str(self.home / "pi")}
        model = {"id": "m", "reasoning": True, "contextWindow": 200_000}
        provider = {"baseUrl": url, "api": "anthropic-messages", "apiKey": "dummy", "models": [model]}
        self.write_settings(self.home / "pi/models.json", {"providers": {"scripted": provider}})

    def command(self, prompt, resume=False):
        model = ["--provider", "scripted", "--model", "m"]
        return ["pi", *model, "--tools", "read", *["--continue"] * resume, "-p", prompt]

    def read(self, name):
        return ToolCall("read", {"path": name})

    def delegate(self, prompt):
        """It has no sub-agents either. Its users start a second pi, as this does while the first waits."""

        def beside(request):
            self.run([*RUN, *self.command(prompt)[:5], "--no-session", "--no-tools", "-p", prompt]).check_returncode()
            return self.read("small.txt")

        return [beside]


class OpenCode(Agent):
    def configure(self, url):
        quiet = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
        self.environment |= {f"OPENCODE_DISABLE_{name}": "1" for name in quiet} | {"npm_config_offline": "true"}
        options = {"baseURL": f"{url}/v1", "apiKey": "dummy"}
        settings = {
            "$schema": "https://opencode.ai/config.json",  # which it would add
            "model": "scripted/m",
            "provider": {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}},
            "permission": {"webfetch": "deny", "edit": "deny", "bash": "deny"},
            "compaction": {"prune": True},  # it then blanks old tool outputs
        }
        self.write_settings(self.project / "opencode.json", settings)

    def command(self, prompt, resume=False):
        return ["opencode", "run", *["--continue"] * resume, prompt]

    def read(self, name):
        return ToolCall("read", {"filePath": str(self.project / name)})

    def delegate(self, prompt):
        return [ToolCall("task", {"description": "Look", "prompt": prompt, "subagent_type": "general"})]

    def recall(self, arguments):
        return ToolCall("dreamd_recall", arguments)
