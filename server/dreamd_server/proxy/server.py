"""The proxy's HTTP server: one event loop on a thread, with any number of doors."""

import asyncio
import socket
import threading
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any, TypeVar

from aiohttp import web
from yarl import URL

from dreamd_server import limits, tracing
from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider, error_body
from dreamd_server.logs import described, log
from dreamd_server.proxy import access, headers, routes
from dreamd_server.proxy.calls import Conversations
from dreamd_server.proxy.door import Door, Tally, is_loopback
from dreamd_server.proxy.faults import Fault, note_refusal
from dreamd_server.proxy.forwarding import Forwarder, note_internal_error
from dreamd_server.proxy.replying import remove_added_headers
from dreamd_server.proxy.upstream import HEADER_BYTES, HEADERS, Upstreams
from dreamd_server.tenants.registry import Tenants

__all__ = ["Door", "OpenDoor", "Proxy", "Tally"]

_T = TypeVar("_T")
_DRAIN_SECONDS = 2
_BACKLOG = 1024
_IDLE_SECONDS = 620  # longer than clients and load balancers keep a connection, so that none is closed as they reuse it


def _check(listening: socket.socket, door: Door, tenants: Tenants) -> None:
    if listening.family not in (socket.AF_INET, socket.AF_INET6):
        return
    host, port = listening.getsockname()[:2]
    if not (is_loopback(host) or tenants.needs_token):
        raise CannotStart(f"the proxy on {host} can be reached from other hosts, so it needs a token")
    for provider in Provider:
        url = URL(door.upstream(provider))
        names = (host, "localhost") if is_loopback(host) else (host, "localhost", "127.0.0.1")
        if url.port == port and url.host in names:
            raise CannotStart(f"--{provider}-upstream is the proxy's own address, but must be the provider's")


class _Handler:
    def __init__(self, door: Door, conversations: Conversations, forwarder: Forwarder, tenants: Tenants) -> None:
        self._tenants = tenants
        self._door, self._conversations, self._forwarder = door, conversations, forwarder

    async def handle(self, request: web.Request) -> web.StreamResponse:
        with tracing.serving("dreamd proxy", request.headers):  # the path may hold ids or a run's secret prefix
            response = await self._handle(request)
            tracing.note({"http.response.status_code": response.status})
            return response

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if prefix := self._door.prefix:
            if not request.raw_path.startswith(f"{prefix}/"):
                return _refusal(request, None, Fault("bad_path", "this base URL is not that of a run in progress"))
            request = request.clone(rel_url=URL(request.raw_path.removeprefix(prefix), encoded=True))
        provider = routes.provider_of(self._door, request.raw_path, request.headers)
        try:
            grant = await access.grant_of(self._tenants, request.headers)
            with access.until_withdrawn(grant, request.transport):
                return await self._answer(request, provider, grant.tenant)
        except Fault as fault:
            return _refusal(request, provider, fault)
        except Exception as error:
            if request.transport is None or request.transport.is_closing():
                raise  # the caller has gone
            note_internal_error(error)
            if request.writer.output_size:
                request.transport.close()  # a reply has begun, and must not seem whole
            return _error_reply(provider, Fault("internal", "the proxy had a fault; its log says where"))

    async def _answer(self, request: web.Request, provider: Provider | None, tenant: str) -> web.StreamResponse:
        if request.path in ("/mcp", "/mcp/"):
            recall_server = await asyncio.to_thread(import_module, "dreamd_server.proxy.recall_server")
            reply: web.StreamResponse = await recall_server.answer(request, self._conversations, tenant)
            return reply
        if "websocket" in request.headers.get("Upgrade", "").lower():
            raise Fault("websocket", "the proxy takes no WebSockets; use plain HTTP")
        route = routes.route(self._door, provider, request.method, request.raw_path)
        return await self._forwarder.forward(request, route, tenant)


def _refusal(request: web.Request, provider: Provider | None, fault: Fault) -> web.Response:
    note_refusal(fault.cause, reason=str(fault), peer=request.remote)
    return _error_reply(provider, fault)


def _error_reply(provider: Provider | None, fault: Fault) -> web.Response:
    return web.Response(
        status=fault.status,
        body=error_body(provider, fault.status, fault.cause, str(fault)),
        content_type="application/json",
        headers={headers.OWN: f"error; cause={fault.cause}"},
    )


class OpenDoor:
    def __init__(self, proxy: "Proxy", tally: Tally) -> None:
        self._proxy, self.tally = proxy, tally

    def close(self) -> None:
        """Closes the socket, gives running calls two seconds, and breaks off the rest."""
        self._proxy.close_door(self)


class Proxy:
    """Its methods are for any thread but its own."""

    def __init__(self, conversations: Conversations, tenants: Tenants) -> None:
        self._conversations, self._tenants = conversations, tenants
        self._doors: dict[OpenDoor, AsyncExitStack] = {}
        self._is_closed = False
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(_log_stray_error)
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()

    def open(self, listening: socket.socket, door: Door) -> OpenDoor:
        """Takes the socket over, unless it raises CannotStart."""
        _check(listening, door, self._tenants)
        return self._run(self._open(listening, door))

    def close_door(self, opened: OpenDoor) -> None:
        if held := self._doors.pop(opened, None):
            self._run(held.aclose())

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._run(self._close_doors())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _close_doors(self) -> None:
        doors, self._doors = self._doors, {}
        await asyncio.gather(*(held.aclose() for held in doors.values()))
        # What is left: doors that other threads are closing, and work that outlived its call.
        if rest := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(rest, timeout=_DRAIN_SECONDS + 0.5)

    async def _open(self, listening: socket.socket, door: Door) -> OpenDoor:
        opened = OpenDoor(self, Tally())
        async with AsyncExitStack() as held:
            upstreams = Upstreams([url for url in map(door.upstream, Provider) if url])
            held.push_async_callback(upstreams.close)
            forwarder = Forwarder(door, self._conversations, upstreams, opened.tally)
            handler = _Handler(door, self._conversations, forwarder, self._tenants)
            app = web.Application()
            app.router.add_route("*", r"/{path:[\s\S]*}", handler.handle)
            app.on_response_prepare.append(remove_added_headers)
            runner = web.AppRunner(
                app,
                shutdown_timeout=_DRAIN_SECONDS / 2,  # aiohttp waits this long twice
                handler_cancellation=True,
                keepalive_timeout=_IDLE_SECONDS,
                access_log=None,
                auto_decompress=False,
                read_bufsize=limits.MIB,
                max_line_size=HEADER_BYTES,
                max_field_size=HEADER_BYTES,
                max_headers=HEADERS,
            )
            await runner.setup()
            held.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listening, ssl_context=door.tls, backlog=_BACKLOG).start()
            self._doors[opened] = held.pop_all()
        return opened


def _log_stray_error(_: object, context: dict[str, Any]) -> None:
    """asyncio's own report would quote the exception."""
    if (error := context.get("exception")) and not isinstance(error, OSError):
        log.error("the proxy had a fault", error=described(error))
