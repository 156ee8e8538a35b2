"""`recall` over MCP. The SDK takes a second to import, so this module is loaded at the first call."""

import asyncio
from collections.abc import MutableMapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

from aiohttp import web
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings

from dreamd_server import limits
from dreamd_server.errors import Refusal
from dreamd_server.formats import Format, dump, parse
from dreamd_server.proxy import bodies
from dreamd_server.proxy.calls import Conversations
from dreamd_server.proxy.faults import note_refusal
from dreamd_server.proxy.forwarding import note_internal_error
from dreamd_server.search.recall import tool_definition

_VERSION = version("dreamd-server")
_HANDLE = {"type": "string", "description": "The handle that the memory or a shortened output gives."}
_THREADS = ThreadPoolExecutor(8, "recall")  # its own, so that a slow store leaves the loop's to model calls
_CHECKED_AT_THE_DOOR = TransportSecuritySettings(enable_dns_rebinding_protection=False)


def _tool() -> types.Tool:
    plain = parse(tool_definition(Format.ANTHROPIC))
    schema = plain["input_schema"]
    return types.Tool(
        name=plain["name"],
        description=plain["description"],
        input_schema=schema | {"properties": {"handle": _HANDLE} | schema["properties"], "required": ["handle"]},
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


_TOOL = _tool()


def _result(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)


def _server(conversations: Conversations, tenant: str) -> Server[Any]:
    def refused(cause: str, reason: str) -> types.CallToolResult:
        note_refusal(cause, reason=reason, tenant=tenant)
        return _result(f"Error: {reason}", is_error=True)

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_TOOL])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = dict(call.arguments or {})
        if call.name != _TOOL.name:
            return refused("bad_mcp", f"the only tool is {_TOOL.name}.")
        if not (isinstance(handle := arguments.pop("handle", None), str) and handle):
            return refused("bad_mcp", "give the `handle` that the memory or a shortened output names.")
        try:
            recalling = _THREADS.submit(conversations.recall, tenant, handle, dump(arguments))
            return _result(await asyncio.wrap_future(recalling))
        except Refusal as refusal:
            return refused("recall_failed", str(refusal))
        except Exception as fault:  # the SDK would send its text
            note_internal_error(fault)
            return _result("Error: dreamd had a fault; its log says where.", is_error=True)

    return Server("dreamd", version=_VERSION, on_list_tools=list_tools, on_call_tool=call_tool)


async def answer(request: web.Request, conversations: Conversations, tenant: str) -> web.StreamResponse:
    """Hands one request to the SDK, which speaks ASGI. It keeps no state, so each request has a server of its own."""
    reply = web.StreamResponse()
    chunks, has_body_ended = bodies.chunks(request), False

    async def receive() -> MutableMapping[str, Any]:
        nonlocal has_body_ended
        if has_body_ended:
            await asyncio.Future()  # a disconnect cancels this
        chunk = await anext(chunks, b"")
        has_body_ended = not chunk
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            reply.set_status(message["status"])
            if reply.status >= 400 and request.method == "POST":  # clients try GET and DELETE as a matter of course
                note_refusal("bad_mcp", reason=reply.reason, tenant=tenant)
            reply.headers.extend([(name.decode(), value.decode()) for name, value in message.get("headers", ())])
            await reply.prepare(request)
        else:
            await reply.write(message.get("body", b""))

    scope = {
        "type": "http",
        "method": request.method,
        "path": request.path,
        "query_string": b"",
        "headers": [(name.lower(), value) for name, value in request.raw_headers],
    }
    manager = StreamableHTTPSessionManager(
        _server(conversations, tenant),
        json_response=True,
        stateless=True,
        security_settings=_CHECKED_AT_THE_DOOR,
        max_request_body_size=limits.MIB,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)
    return reply
