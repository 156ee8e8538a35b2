"""Serves the page and its answers on loopback, to the holder of a token."""

import asyncio
import hmac
import logging
import os
import re
import secrets
import signal
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

import dreamd
from dreamd_server.errors import CannotStart
from dreamd_server.inspector import session_answers, store_answers
from dreamd_server.inspector.questions import Question, question_of
from dreamd_server.inspector.sidecar import Json, Sidecar

Answer = Callable[[Sidecar, Question], Json]

ANSWERS: dict[str, Answer] = {
    "about": store_answers.about,
    "sessions": store_answers.sessions,
    "savings": store_answers.savings,
    "search": store_answers.search,
    "session": session_answers.session,
    "chart": session_answers.chart,
    "context": session_answers.context,
    "checkpoint": session_answers.checkpoint,
    "log": session_answers.log,
    "hits": session_answers.search,
    "message": session_answers.message,
    "body": session_answers.body,
    "piece": session_answers.piece,
}
_HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?")  # on any port, as through an SSH tunnel
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types make the browser refuse to read any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES = {dreamd.InvalidInput: 400, dreamd.NotFound: 404, dreamd.WrongState: 409}
_SIDECAR_FAILED = 502
_LONGEST_URL = 65_536


def serve(sidecar: Sidecar, port: int, on_ready: Callable[[str], None]) -> None:
    """Until a signal ends it. `on_ready` gets the URL, whose token is in the fragment, which browsers never send."""
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    asyncio.run(_serve(sidecar, port, on_ready))


async def _serve(sidecar: Sidecar, port: int, on_ready: Callable[[str], None]) -> None:
    token, stopping = secrets.token_urlsafe(24), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    runner = web.AppRunner(
        _application(sidecar, token), access_log=None, shutdown_timeout=1, max_line_size=_LONGEST_URL
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except OSError as error:
            raise CannotStart(f"cannot listen on {_HOST}:{port}: {os.strerror(error.errno or 0)}") from None
        on_ready(f"http://{_HOST}:{runner.addresses[0][1]}/#token={token}")
        await stopping.wait()
    finally:
        await runner.cleanup()
        sidecar.client.close()  # ends the reads that threads still wait for


def _application(sidecar: Sidecar, token: str) -> web.Application:
    application = web.Application(middlewares=[_only_from_this_page])
    application.on_response_prepare.append(_add_headers)
    for name, answer in ANSWERS.items():
        application.router.add_get(f"/api/{name}", partial(_answered, answer, sidecar, token))
    for file in files(__package__).joinpath("page").iterdir():
        if kind := _TYPES.get(PurePath(file.name).suffix):
            path = "/" + file.name.removesuffix("index.html")
            application.router.add_get(path, partial(_file, file.read_bytes(), kind))
    return application


@web.middleware
async def _only_from_this_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another site's script gives itself away by its origin, or by its host if it has pointed that at loopback."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK.fullmatch(host) or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return _error(403, "the inspector answers only its own page, at 127.0.0.1 or localhost")
    return await handler(request)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _file(content: bytes, kind: str, _: web.Request) -> web.Response:
    return web.Response(body=content, content_type=kind, charset="utf-8")


async def _answered(answer: Answer, sidecar: Sidecar, token: str, request: web.Request) -> web.Response:
    given = request.headers.get("Authorization", "").encode(errors="replace")
    if not hmac.compare_digest(given, f"Bearer {token}".encode()):
        return _error(401, "open the link that `dreamd ui` printed; its token changes at each start")
    try:
        return web.json_response(await asyncio.to_thread(answer, sidecar, question_of(request.query.items())))
    except dreamd.DreamdError as error:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), _SIDECAR_FAILED)
        return _error(status, str(error))


def _error(status: int, text: str) -> web.Response:
    return web.json_response({"error": text}, status=status)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp's report of a malformed request quotes it, and it may hold the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
