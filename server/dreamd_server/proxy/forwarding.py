"""One request's way to the upstream: as it came, or as the conversation's side decides."""

import asyncio
import time
from collections.abc import AsyncIterable
from contextlib import ExitStack, closing

from aiohttp import web

from dreamd_server import metrics, tracing
from dreamd_server.formats import Format
from dreamd_server.formats.wire.replies import ReplyReader
from dreamd_server.formats.wire.values import Piece, Reply
from dreamd_server.logs import described, log
from dreamd_server.proxy import bodies, headers
from dreamd_server.proxy.calls import AgentCall, Attempt, Conversations, Exchange, Outcome
from dreamd_server.proxy.door import Door, Tally
from dreamd_server.proxy.replying import UpstreamReply
from dreamd_server.proxy.routes import Route
from dreamd_server.proxy.upstream import Upstreams

_REFUSALS = (400, 413, 422)
_MOST_ATTEMPTS = 8
_learning: set[asyncio.Task[Attempt | None]] = set()  # the loop holds its tasks only weakly


class Untouched:
    """The exchange of a call that goes on as it came."""

    def __init__(self, outcome: Outcome = Outcome.PASSED) -> None:
        self._outcome = outcome

    async def first(self) -> Attempt:
        return Attempt(self._outcome)

    async def after_refusal(self, status: int, error: bytes) -> Attempt | None:
        return None

    def accepted(self, reply: Reply | None) -> None:
        pass


def note_internal_error(error: Exception) -> None:
    metrics.PROXY_ERRORS.labels("internal").inc()
    log.error("the proxy had a fault", error=described(error))


async def _after_refusal(exchange: Exchange, status: int, error: bytes) -> Attempt | None:
    try:
        return await exchange.after_refusal(status, error)
    except Exception as fault:
        note_internal_error(fault)
        return None


def _attributes(api: str, tenant: str, attempt: Attempt) -> dict[str, str | int]:
    return {
        "dreamd.api": api,
        "dreamd.tenant": tenant,
        "dreamd.outcome": attempt.outcome.value,
        "dreamd.session_id": attempt.session_id,
        "dreamd.history_tokens": attempt.history_tokens,
        "dreamd.context_tokens": attempt.context_tokens,
    }


class _Ending:
    """Tells the exchange how its reply ended, once. It does so at the last event, before the agent can call again."""

    def __init__(self, exchange: Exchange, reader: ReplyReader) -> None:
        self._exchange, self._reader = exchange, reader
        self._is_told = False

    def watch(self, chunk: bytes) -> None:
        self._reader.feed(chunk)
        if self._reader.has_ended:
            self.close()

    def close(self) -> None:
        if self._is_told:
            return
        self._is_told = True
        if overflow := self._reader.overflow:  # too late for this call, but the next one can be shorter
            task = asyncio.create_task(_after_refusal(self._exchange, 400, overflow))
            _learning.add(task)
            task.add_done_callback(_learning.discard)
            return
        try:
            self._exchange.accepted(self._reader.reply())
        except Exception as fault:
            note_internal_error(fault)


class Forwarder:
    """Forwards the requests of one door. If the caller hangs up, its task is cancelled, and so is the upstream call."""

    def __init__(self, door: Door, conversations: Conversations, upstreams: Upstreams, tally: Tally) -> None:
        self._door, self._conversations, self._upstreams, self._tally = door, conversations, upstreams, tally

    async def forward(self, request: web.Request, route: Route, tenant: str) -> web.StreamResponse:
        if route.format:
            return await self._model_call(request, route, route.format, tenant)
        metrics.PROXY_CALLS.labels("other", Outcome.PASSED).inc()
        body: list[Piece] | AsyncIterable[bytes] = bodies.chunks(request)  # an upload may have any size
        if not request.body_exists or 0 < (request.content_length or 0) <= bodies.SMALL_BYTES:
            body = [await bodies.read(request)]
        response = await self._upstreams.send(request.method, route, headers.passing(request.headers), body)
        with closing(UpstreamReply(Attempt(Outcome.PASSED), response)) as answer:
            return await answer.relay(request)

    async def _model_call(self, request: web.Request, route: Route, format: Format, tenant: str) -> web.StreamResponse:
        original = await bodies.read(request)
        arrived = time.perf_counter()
        passing = headers.passing(request.headers)
        body = None
        if request.headers.get(headers.OWN, "").lower() != "off":
            body = await bodies.understood(format, original, request.headers.get("Content-Encoding", ""))
        try:
            exchange: Exchange = Untouched()
            if body:
                harmless = headers.without_credentials(passing)
                call = AgentCall(tenant, body, route.upstream, harmless, self._door.labels, route.only_counts)
                exchange = self._conversations.exchange(call)
            attempt = await exchange.first()
        except Exception as fault:
            note_internal_error(fault)
            exchange, attempt = Untouched(), Attempt(Outcome.FAILED_OPEN)
        metrics.PROXY_ADDED_SECONDS.observe(added := time.perf_counter() - arrived)
        if added > metrics.SLOW_SECONDS:
            metrics.note_slow("proxy", added, tenant=tenant, session_id=attempt.session_id)
        self._tally.calls += not route.only_counts
        self._door.on_tally(self._tally)

        with ExitStack() as held:
            try:
                answer = await self._try(exchange, attempt, route, passing, original, held)
                attempt = answer.attempt
            finally:
                api = "count_tokens" if route.only_counts else format.name.lower()
                metrics.PROXY_CALLS.labels(api, attempt.outcome).inc()
                tracing.note(_attributes(api, tenant, attempt))
            if not 200 <= answer.status < 300:
                return await answer.relay(request)
            if not route.only_counts:
                self._tally.add_accepted(attempt)
                self._door.on_tally(self._tally)
            if not body:
                return await answer.relay(request)
            with closing(_Ending(exchange, ReplyReader(format, answer.encoding))) as ending:
                return await answer.relay(request, ending.watch)

    async def _try(
        self,
        exchange: Exchange,
        attempt: Attempt,
        route: Route,
        passing: headers.Headers,
        original: bytes,
        held: ExitStack,
    ) -> UpstreamReply:
        """The first answer that is no refusal, or else the first refusal."""
        answers = []
        for _ in range(_MOST_ATTEMPTS):
            if attempt.body is None:
                response = await self._upstreams.send("POST", route, passing, [original])
            else:
                response = await self._upstreams.send("POST", route, headers.for_changed_body(passing), attempt.body)
            answers.append(answer := held.enter_context(closing(UpstreamReply(attempt, response))))
            if answer.status not in _REFUSALS:
                return answer
            if (again := await _after_refusal(exchange, answer.status, await answer.error())) is None:
                break
            attempt = again
        return answers[0]
