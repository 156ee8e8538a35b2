"""From its third append on, a client uses a stream."""

import asyncio
import inspect
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest

import dreamd
from dreamd import _append_streams
from dreamd._base import MOST_AT_ONCE
from dreamd._messages import encode
from dreamd.v1 import memory_pb2 as pb
from dreamd_server import limits
from tests.chat import bulk, calls, result, user
from tests.sidecar import as_message, eventually


def streaming(client, session_id):
    session = client.session(session_id)
    for number in range(3):
        session.append(user(f"Warm-up {number}."))
    assert client._appends._idle
    return session


def said(sidecar, session_id):
    return [message["content"] for message in sidecar.prompt(session_id)[3:]]


def test_a_refusal_is_raised_and_the_next_append_works(client, session_id):
    session = streaming(client, session_id)
    with pytest.raises(dreamd.InvalidInput, match="nobody"):
        session.append(result("nobody"))
    assert session.append(user("Next.")).last_sequence == 4


def test_an_answer_that_is_lost_with_its_stream_doubles_nothing(sidecar, session_id, monkeypatch):
    with dreamd.Client(sidecar.address) as client:
        session = streaming(client, session_id)
        (stream,) = client._appends._idle
        send = stream.append
        monkeypatch.setattr(stream, "append", lambda *arguments: send(*arguments) and None)
        assert session.append(user("Once.")).messages[3:] == [user("Once.")]
    assert said(sidecar, session_id) == ["Once."]


def test_an_append_follows_one_whose_stream_the_sidecar_has_ended(client, sidecar, session_id):
    session = streaming(client, session_id)
    session.append(user(" " * 2 * limits.MIB + "Large."))
    assert session.append(user("Next.")).last_sequence == 5


def test_an_idle_stream_ends_and_the_next_append_works(client, session_id, monkeypatch):
    monkeypatch.setattr(_append_streams, "_IDLE_SECONDS", 0.2)
    session = streaming(client, session_id)
    (stream,) = client._appends._idle
    eventually(stream.call.done)
    assert session.append(user("Later.")).last_sequence == 4


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_is_ridden_out(start_sidecar, connect, ending):
    sidecar = start_sidecar()
    session = streaming(connect(sidecar.address, retry_seconds=60, timeout=60), "s")
    sidecar.process.send_signal(ending)
    sidecar.process.wait()
    (restart := threading.Thread(target=sidecar.restart)).start()
    session.append(user("Meanwhile."))
    restart.join()
    session.append(user("After."))
    assert said(sidecar, "s") == ["Meanwhile.", "After."]


def test_a_frozen_sidecar_meets_the_deadline(start_sidecar, connect):
    sidecar = start_sidecar()
    session = streaming(connect(sidecar.address, timeout=2), "s")
    sidecar.process.send_signal(signal.SIGSTOP)
    with pytest.raises(dreamd.DeadlineExceeded):
        session.append(user("Anyone?"))


def test_the_answer_to_a_cancelled_append_is_not_taken_for_the_next_ones(sidecar, session_id):
    async def run():
        async with dreamd.AsyncClient(sidecar.address) as client:
            session = client.session(session_id)
            for number in range(3):
                await session.append(user(f"Warm-up {number}."))
            append = asyncio.ensure_future(client.session(f"{session_id}-other").append(user(bulk(50_000))))
            await asyncio.sleep(0)
            append.cancel()
            with pytest.raises(asyncio.CancelledError):
                await append
            return (await session.append(user("Next."))).messages[3:]

    assert asyncio.run(run()) == [user("Next.")]


def test_an_answer_that_came_while_the_event_loop_was_blocked_is_not_overdue(sidecar, session_id, monkeypatch):
    async def run():
        async with dreamd.AsyncClient(sidecar.address) as client:
            session = client.session(session_id)
            for number in range(3):
                await session.append(user(f"Warm-up {number}."))
            (stream,), loop = client._appends._idle, asyncio.get_running_loop()
            append = asyncio.ensure_future(session.append(user("In time.")))
            await asyncio.sleep(0)
            eventually(lambda: not stream._inbox.empty())
            monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 1_000)
            return (await append).last_sequence

    assert asyncio.run(run()) == 4


def test_2000_tasks_at_once_all_succeed_on_few_streams_which_close_ends(sidecar, session_id):
    client = dreamd.AsyncClient(sidecar.address)

    async def run():
        appends = (client.session(f"{session_id}-{n % 100}").append(user(str(n))) for n in range(2000))
        contexts = await asyncio.gather(*appends)
        assert [context.messages[-1] for context in contexts] == [user(str(n)) for n in range(2000)]
        assert 0 < len(client._appends._open) <= MOST_AT_ONCE
        await client.close()

    asyncio.run(run())
    eventually(lambda: not client._appends._open)


def test_2000_threads_at_once_all_succeed_on_few_streams(sidecar, session_id):
    start = threading.Barrier(2000)

    def append(number):
        start.wait()
        return client.session(f"{session_id}-{number % 100}").append(user(str(number))).messages[-1]

    with dreamd.Client(sidecar.address) as client, ThreadPoolExecutor(2000) as pool:
        assert list(pool.map(append, range(2000))) == [user(str(n)) for n in range(2000)]
        assert 0 < len(client._appends._open) <= MOST_AT_ONCE


def test_calls_that_wait_their_turn_behind_a_frozen_sidecar_meet_the_deadline(start_sidecar):
    sidecar = start_sidecar()
    sidecar.process.send_signal(signal.SIGSTOP)

    async def run():
        async with dreamd.AsyncClient(sidecar.address, timeout=1) as client:
            appends = (client.session("s").append(user("Anyone?")) for _ in range(2000))
            return await asyncio.gather(*appends, return_exceptions=True)

    assert set(map(type, asyncio.run(run()))) == {dreamd.DeadlineExceeded}


@pytest.mark.parametrize("kind", [dreamd.Client, dreamd.AsyncClient])
def test_clients_that_are_dropped_without_close_leave_no_thread(sidecar, session_id, kind):
    async def use():
        session = kind(sidecar.address).session(session_id)
        for _ in range(4):
            if inspect.isawaitable(context := session.append(user("Hello."))):
                await context
        assert set(threading.enumerate()) - before

    before = set(threading.enumerate())
    for _ in range(20):
        asyncio.run(use())
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_context_can_be_pickled(client, session_id):
    session = client.session(session_id)
    for _ in range(4):
        context = session.append(user("Hello."))
        assert pickle.loads(pickle.dumps(context)).messages == context.messages


@pytest.mark.parametrize(
    "running",
    [
        "asyncio.run(main()); asyncio.run(main())",
        "asyncio.run(main()); atexit.register(lambda: asyncio.run(session._client.close()))",
        "asyncio.new_event_loop().run_until_complete(main())",
        "loop = asyncio.new_event_loop(); loop.run_until_complete(main()); loop.close(); asyncio.run(main())",
    ],
)
def test_a_client_that_outlives_its_event_loop_lets_its_program_end_in_silence(sidecar, session_id, running):
    program = f"""
import asyncio, atexit, dreamd
session = dreamd.AsyncClient({sidecar.address!r}).session({session_id!r})
async def main():
    for _ in range(4):
        await session.append({user("Hello.")!r})
{running}
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_only_so_many_streams_are_kept_and_none_that_holds_much(start_sidecar):
    sidecar = start_sidecar()

    def answered(text):
        outbox = SimpleQueue()
        outbox.put(pb.StreamAppendsRequest(append={"session_id": "s", "messages": [as_message(user(text))]}))
        responses = sidecar.stub.StreamAppends(iter(outbox.get, None), timeout=100)
        assert next(responses).append.last_sequence
        responses.add_done_callback(lambda _: outbox.put(None))
        return responses

    assert list(answered(bulk(200_000))) == []
    kept = [answered("Hello.") for _ in range(limits.APPEND_STREAMS)]
    extra = [answered("Hello.") for _ in range(3)]
    assert list(extra[-1]) == []
    assert kept[0].is_active()


@pytest.mark.parametrize("appended", [[user("As foreseen.")], [calls("a"), user("This gets a filler.")]])
def test_a_context_is_the_same_whether_or_not_the_guess_at_it_was_right(sidecar, session_id, appended):
    with dreamd.Client(sidecar.address) as client:
        base = client.session(session_id).append(user("Hello."))
    base._foresee(encode(appended))
    answer = sidecar.append(session_id, [m.json for m in encode(appended)], cursor=base.cursor, return_context=True)
    guessed, plain = dreamd.Context(answer.context, base), dreamd.Context(answer.context, base)
    assert (guessed.messages, guessed.sequences) == (sidecar.prompt(session_id), plain.sequences)
    guessed.messages[-1]["content"] = "Edited."
    assert plain.messages == guessed._parsed.copy() == sidecar.prompt(session_id)
