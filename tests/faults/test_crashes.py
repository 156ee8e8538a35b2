"""kill -9 under writers and compactors. DREAMD_TEST_KILLS=200 makes a long run of it."""

import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import apsw
import grpc
import pytest

import dreamd
from dreamd.v1 import memory_pb2 as pb
from tests.chat import task, user
from tests.sidecar import eventually

KILLS = int(os.environ.get("DREAMD_TEST_KILLS", "4"))
LEAST_WRITES_PER_KILL = 20


class Writer:
    """Appends and now and then rewinds, and knows what the log must hold."""

    def __init__(self, session_id):
        self.session_id, self.writes = session_id, 0
        self.log, self.if_it_landed = [], []

    def write(self, sidecar):
        """After a failure, the next call repeats the same write."""
        if self.writes % 9 == 8:
            self.if_it_landed = self.log[:-8]
            sidecar.call("RewindSession", self.session_id, last_sequence=len(self.if_it_landed))
        else:
            messages = [json.dumps(message) for message in task(f"{self.session_id}-{self.writes}", 200)]
            self.if_it_landed = self.log + messages
            reply = sidecar.append(self.session_id, messages, request_id=str(self.writes))
            assert reply.last_sequence == len(self.if_it_landed)
        self.log, self.writes = self.if_it_landed, self.writes + 1

    def write_until_killed(self, sidecar):
        with pytest.raises(grpc.RpcError) as raised:
            while True:
                self.write(sidecar)
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE

    def check_the_end(self, sidecar):
        first = max(len(self.log) - 100, 0)
        page = sidecar.call("ListMessages", self.session_id, first_sequence=first + 1, page_size=1_000)
        assert [message.json for message in page.messages] in (self.log[first:], self.if_it_landed[first:])


@pytest.mark.timeout(120 + 30 * KILLS)
def test_no_acknowledged_write_is_lost_or_doubled_by_a_kill(start_sidecar):
    sidecar = start_sidecar(tokenizer="estimate", dream_tokens=3_000)
    writers, chooser = [Writer(f"s{number}") for number in range(4)], random.Random(0)
    for writer in writers:
        writer.write(sidecar)

    def progress():
        commits = sidecar.log.count("checkpoint committed")
        return sum(writer.writes for writer in writers), commits

    for kill in range(KILLS):
        writes, commits = progress()
        # Every other life lasts until checkpoints are being committed.
        wanted = writes + chooser.randint(1, 3) * LEAST_WRITES_PER_KILL, commits + kill % 2
        with ThreadPoolExecutor(len(writers)) as threads:
            running = [threads.submit(writer.write_until_killed, sidecar) for writer in writers]
            try:
                eventually(lambda wanted=wanted: all(map(int.__ge__, progress(), wanted)))
            finally:
                sidecar.kill()
        for outcome in running:
            outcome.result()
        sidecar.start()
        for writer in writers:
            writer.check_the_end(sidecar)

    for writer in writers:
        writer.write(sidecar)
        assert [message.json for message in sidecar.history(writer.session_id)] == writer.log
        eventually(lambda writer=writer: not sidecar.session(writer.session_id).pending_checkpoints, 60 + 5 * KILLS)
        committed = [c for c in sidecar.checkpoints(writer.session_id) if c.state == pb.STATE_COMMITTED]
        assert [c.first_sequence for c in committed] == [1, *(c.last_sequence + 1 for c in committed)][:-1]
        assert all(c.last_sequence < len(writer.log) for c in committed)
    assert progress()[1] >= KILLS // 2
    contexts = [sidecar.context(writer.session_id) for writer in writers]
    sidecar.restart()
    assert [sidecar.context(writer.session_id) for writer in writers] == contexts
    sidecar.kill()
    with closing(apsw.Connection(str(sidecar.folder / "dreamd.db"))) as store:
        assert store.pragma("integrity_check") == "ok"
    print("{} kills, {} writes, {} commits".format(KILLS, *progress()))


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_the_client_rides_out_restarts(start_sidecar, stop):
    sidecar, sent, done = start_sidecar(tokenizer="estimate"), [], threading.Event()

    def converse():
        with dreamd.Client(sidecar.address, timeout=100, retry_seconds=100) as client:
            session = client.session("s")
            while not done.is_set():
                message = user(f"Message {len(sent)}.")
                assert session.append(message).messages == [*sent, message]
                sent.append(message)

    def wait_for_traffic():
        wanted = len(sent) + 20
        eventually(lambda: len(sent) >= wanted or conversation.done())

    with ThreadPoolExecutor() as threads:
        conversation = threads.submit(converse)
        try:
            for _ in range(2):
                wait_for_traffic()
                getattr(sidecar.process, stop)()
                sidecar.process.wait()
                sidecar.restart()
            wait_for_traffic()
        finally:
            done.set()
    conversation.result()
    assert [json.loads(message.json) for message in sidecar.history("s")] == sent
