"""Calls take turns at the store."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from dreamd_server.proxy import exchange
from dreamd_server.proxy.calls import Attempt, Outcome
from dreamd_server.proxy.exchange import ProxiedExchange, Workers


@pytest.fixture
def call(monkeypatch):
    """Starts a call whose work in the store is that action."""
    monkeypatch.setattr(exchange, "_STORE_SECONDS", 60)

    def start(action):
        choice = SimpleNamespace(ask_the_store=lambda: action() or True, first=lambda _: Attempt(Outcome.WHOLE))
        return asyncio.create_task(ProxiedExchange(choice, workers).first())

    with ThreadPoolExecutor() as threads:
        workers = Workers(threads)
        yield start


def test_a_call_that_takes_long_gives_up_its_turn(call):
    second_ran, was_overtaken = threading.Event(), []

    async def both():
        slow = call(lambda: was_overtaken.append(second_ran.wait(30)))
        await call(second_ran.set)
        return await slow

    assert asyncio.run(both()).outcome is Outcome.WHOLE and was_overtaken == [True]


def test_a_caller_that_hangs_up_while_it_waits_for_a_turn_costs_the_store_nothing(call, monkeypatch):
    monkeypatch.setattr(exchange, "_TURN_SECONDS", 60)
    released, ran = threading.Event(), []

    async def three():
        first, gone, last = call(released.wait), call(lambda: ran.append("gone")), call(lambda: ran.append("last"))
        await asyncio.sleep(0)
        gone.cancel()
        released.set()
        await asyncio.gather(first, last)

    asyncio.run(three())
    assert ran == ["last"]
