"""`/mcp`, through the SDK's client."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from dreamd_server.errors import NotFound
from dreamd_server.formats import Format
from dreamd_server.search.recall import tool_definition
from tests.sidecar import eventually


def with_client(proxy, action, headers=None, mode="auto"):
    async def run():
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{proxy.url}/mcp", http_client=http), mode=mode) as client,
        ):
            return await action(client)

    return asyncio.run(run())


def recall(proxy, arguments, name="recall", **options):
    result = with_client(proxy, lambda client: client.call_tool(name, arguments), **options)
    return result.is_error, result.content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_one_tool_is_recall_with_a_handle_and_only_reads(proxy, mode):
    async def look(client):
        return client.server_info.name, (await client.list_tools()).tools

    name, (tool,) = with_client(proxy, look, mode=mode)
    plain = json.loads(tool_definition(Format.ANTHROPIC))
    assert (name, tool.name, tool.description) == ("dreamd", "recall", plain["description"])
    assert tool.input_schema["properties"].keys() == {"handle", *plain["input_schema"]["properties"]}
    assert (tool.input_schema["required"], tool.annotations.read_only_hint) == (["handle"], True)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_recall_is_answered_from_the_handles_conversation(open_door, conversations, mode):
    options = {"headers": {"x-dreamd-token": "t"}, "mode": mode}
    assert recall(open_door(token="t"), {"handle": "h", "query": "colour"}, **options) == (False, "It was blue.")
    assert conversations.recalls == [("default", "h", '{"query":"colour"}')]


@pytest.mark.parametrize(
    ("name", "arguments", "hint"), [("recall", {"query": "a"}, "`handle`"), ("other", {"handle": "h"}, "only tool")]
)
def test_a_wrong_call_is_told_how_to_do_better(proxy, conversations, name, arguments, hint):
    is_error, text = recall(proxy, arguments, name)
    assert (is_error, hint in text, conversations.recalls) == (True, True, [])


@pytest.mark.parametrize(("error", "is_quoted"), [(NotFound, True), (ValueError, False)])
def test_only_a_refusals_text_reaches_the_model(proxy, conversations, error, is_quoted):
    def fail():
        raise error("the words")

    conversations.recalled = fail
    is_error, text = recall(proxy, {"handle": "h"})
    assert (is_error, "the words" in text) == (True, is_quoted)


def test_a_slow_recall_holds_up_no_model_call(proxy, conversations):
    gate = threading.Event()
    conversations.recalled = lambda: str(gate.wait(100))
    with ThreadPoolExecutor(1) as agent:
        recalled = agent.submit(recall, proxy, {"handle": "h"})
        eventually(lambda: conversations.recalls)
        assert proxy.call(Format.ANTHROPIC, [{"role": "user", "content": "Hello."}]).status == 200
        gate.set()
        assert recalled.result() == (False, "True")


@pytest.mark.parametrize(("method", "body", "status"), [("GET", None, 405), ("POST", b"not JSON", 400)])
def test_what_is_no_mcp_call_gets_the_protocols_refusal(proxy, method, body, status):
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    assert proxy.send(method, "/mcp", body, headers).status == status
