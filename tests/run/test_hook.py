"""The hook of pi and OpenCode, in a Node.js program that stands in for each."""

import json
import shutil

import pytest

from tests.needs import require

require(shutil.which("node"), "needs Node.js")

STAND_IN = """#!/usr/bin/env node
const settings = JSON.parse(process.env.OPENCODE_CONFIG_CONTENT ?? "{}");
const body = JSON.stringify({ model: "m", messages: [{ role: "user", content: "Hello." }], input: [] });
(async () => {
  await (await import(settings.plugin?.at(-1) ?? process.argv[3])).default();
  for await (const line of require("readline").createInterface(process.stdin)) {
    const [url, authorization, isRequest] = JSON.parse(line);
    const init = { method: "POST", body, headers: { authorization } };
    const reply = url && (await (isRequest ? fetch(new Request(url, init)) : fetch(url, init)));
    console.log(JSON.stringify(url ? reply.headers.has("x-dreamd") : settings));
  }
})();
"""


@pytest.fixture
def start(user):
    def start(name, **variables):
        (user.home / name).write_text(STAND_IN)
        (user.home / name).chmod(0o700)
        return user.start([f"./{name}"], **variables)

    return start


def is_proxied(run, url, key="dummy", as_request=False):
    return run.ask(json.dumps([url, key, as_request]))


def seen(provider):
    return [(request.path, request.headers["authorization"]) for request in provider.requests]


def test_each_call_gets_a_door_to_where_it_was_going(user, start, provider, other_provider):
    run = start("pi")
    assert is_proxied(run, f"{provider.url}/api/v4/chat/completions", "one")
    assert is_proxied(run, f"{other_provider.url}/claude/v1/messages?beta=true", "two", as_request=True)
    user.holder.kill()
    assert is_proxied(run, f"{other_provider.url}/codex/responses", "three")
    assert is_proxied(run, f"{provider.url}/api/v4/chat/completions", "four")
    assert seen(provider) == [("/api/v4/chat/completions", "one"), ("/api/v4/chat/completions", "four")]
    assert seen(other_provider) == [("/claude/v1/messages?beta=true", "two"), ("/codex/responses", "three")]


def test_signed_calls_and_other_requests_go_straight_on(start, provider):
    run = start("pi")
    assert not is_proxied(run, f"{provider.url}/v1/messages", "AWS4-HMAC-SHA256 dummy")
    assert not is_proxied(run, f"{provider.url}/v1/embeddings")
    assert "no model call came through" in run.finish()


def test_opencode_keeps_the_users_inline_settings(start, provider):
    own = {"model": "a/b", "plugin": ["mine"], "permission": "ask", "mcp": {"mine": {"enabled": False}}}
    run = start("opencode", OPENCODE_CONFIG_CONTENT=json.dumps(own))
    settings = run.ask("[]")
    assert (settings["model"], settings["plugin"][0], list(settings["mcp"])) == ("a/b", "mine", ["mine", "dreamd"])
    assert settings["permission"] == {"*": "ask", "dreamd_recall": "allow"}
    assert is_proxied(run, f"{provider.url}/v1/chat/completions")
