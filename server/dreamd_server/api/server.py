"""Puts the sidecar together, and takes it apart in the opposite order."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

import prometheus_client

from dreamd_server import limits, metrics, tokens, tracing
from dreamd_server.api import allocator, ops, silence
from dreamd_server.api.admission import KeptStreams, Slots, Turns
from dreamd_server.api.handlers import method_handlers
from dreamd_server.api.listener import Listener
from dreamd_server.api.proxy_listener import LazyProxy, ProxyListener
from dreamd_server.api.servicer import MemoryService
from dreamd_server.compactor.backoff import Backoff
from dreamd_server.compactor.child import Children
from dreamd_server.compactor.pool import Pool
from dreamd_server.compactor.shares import SPARE_WORKERS, Shares
from dreamd_server.compactor.work import Compactor
from dreamd_server.errors import Refusal
from dreamd_server.logs import log
from dreamd_server.memory import summarizers
from dreamd_server.memory.protocol import BUILTIN
from dreamd_server.proxy.door import Door
from dreamd_server.search import indexing
from dreamd_server.sessions import expiry
from dreamd_server.sessions.cache import SessionCache
from dreamd_server.sessions.service import Sessions
from dreamd_server.sessions.upgrading import Upgrade
from dreamd_server.settings import Settings
from dreamd_server.store import index, jobs
from dreamd_server.store.database import Database
from dreamd_server.store.opening import open_database
from dreamd_server.tenants.registry import REREAD_SECONDS, Tenants

if TYPE_CHECKING:
    from dreamd_server.proxy.server import OpenDoor

_SWEEP_SECONDS = 60
_UPGRADE_SECONDS, _UPGRADE_AGAIN_SECONDS = 0.25, 600


class Serving(NamedTuple):
    address: str
    ops_address: str  # empty if it is off
    store: str
    summarizer: str
    tokenizer: str
    proxy_url: str  # empty if it is off
    open_door: "Callable[[socket.socket, Door], OpenDoor]"  # serves the proxy on one more listening socket


def _why_not_ready(database: Database) -> str:
    try:
        database.read("session_version", "", "")
    except Refusal as refusal:
        return str(refusal)
    return ""


def _measured(database: Database, tenants: Tenants) -> tuple[float, ...]:
    backlog = jobs.backlog(database, tenants.served())
    return backlog.pending, backlog.oldest_seconds, database.read("store_bytes")[0][0], index.lag(database)


def _tokenizer(name: str) -> tokens.Tokenizer:
    tokenizer = tokens.load(name)
    metrics.FALLBACK_IN_USE.labels("tokenizer").set(tokenizer.name != name)
    if tokenizer.name != name:
        log.warning("the tokenizer did not load, so counts are estimates")
    return tokenizer


@contextmanager
def serving(settings: Settings, expire_after: threading.Event | None = None) -> Iterator[Serving]:
    allocator.share_one_heap()
    tenants = Tenants(settings)
    listener, ttl = Listener(settings, tenants), expiry.ttl_seconds("--session-ttl", settings.session_ttl)
    proxy_ttl = expiry.ttl_seconds("--proxy-ttl", settings.proxy_ttl)
    proxy_listener = ProxyListener(settings, tenants)
    pool, backoff = Pool(), Backoff()
    with ExitStack() as held:
        held.enter_context(tracing.exporting())
        tokenizer = _tokenizer(settings.tokenizer)
        child = held.enter_context(closing(Children()))
        summarizer = summarizers.configured(settings, tokenizer, child)
        database = held.enter_context(closing(open_database(settings)))
        cache = SessionCache(database, tokenizer.count, settings.cache_mb * limits.MIB, on_work=pool.wake)
        sessions = Sessions(cache, tokenizer, settings.policy)

        gauges = metrics.StoreGauges(lambda: _measured(database, tenants))
        prometheus_client.REGISTRY.register(gauges)
        held.callback(prometheus_client.REGISTRY.unregister, gauges)

        requests, streams = Turns(), Slots()
        service = MemoryService(sessions, backoff.error_for, lambda: streams.taken)
        appends = KeptStreams()
        listener.start(method_handlers(service, requests, streams, appends), held)
        held.callback(appends.close)
        pool.repeat(listener.silence.sweep, silence.SWEEP_SECONDS)

        shares = Shares(tenants.served, settings.workers)
        compactor = Compactor(sessions, summarizer, child, backoff, settings.lease_seconds, shares)
        pool.start_workers(compactor.step, settings.workers + SPARE_WORKERS)
        pool.repeat(compactor.renew_leases, settings.lease_seconds / 3)
        pool.repeat(tenants.reread, REREAD_SECONDS)
        sweep_seconds = min(filter(None, (_SWEEP_SECONDS, ttl, proxy_ttl)))
        pool.repeat(lambda: expiry.sweep(sessions, ttl, proxy_ttl, tenants.served()), sweep_seconds, expire_after)
        pool.repeat(indexing.Indexer(database, child).step, indexing.STEP_SECONDS)
        upgrade = Upgrade(sessions, tenants.served)
        pool.repeat(upgrade.step, _UPGRADE_SECONDS)
        pool.repeat(upgrade.start_over, _UPGRADE_AGAIN_SECONDS)
        held.callback(compactor.stop)
        held.callback(pool.stop)

        proxy = held.enter_context(closing(LazyProxy(sessions, tenants)))
        proxy_url = proxy_listener.start(proxy, held)

        # Last, because Kubernetes starts the agent as soon as /healthz answers.
        ops_address = ops.start(settings.ops_listen, lambda: _why_not_ready(database), held)
        summarizer_name = summarizer.name if summarizer else BUILTIN
        yield Serving(
            listener.address, ops_address, database.description, summarizer_name, tokenizer.name, proxy_url, proxy.open
        )
