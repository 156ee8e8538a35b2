"""A mixed load with kills: python -m tests.benchmarks.soak [sqlite] [postgres] [--minutes 10]

Sidecars are killed during the first two fifths. The rest shows whether RSS, threads and open files level off. It exits
with 1 if anything was lost or doubled. It needs Linux, for /proc.
"""

import argparse
import json
import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from hashlib import sha256
from http.client import HTTPConnection, HTTPException
from itertools import count, cycle
from pathlib import Path
from statistics import median

import dreamd
from dreamd_server.formats import Format
from tests import vocabulary
from tests.benchmarks import proxy_rig, workload
from tests.benchmarks.timing import running
from tests.inspector.running import inspecting
from tests.ports import free_port
from tests.postgres.servers import Postgres
from tests.proxy.provider import PATHS
from tests.sidecar import eventually

CHAT = Format.OPENAI_CHAT
APPENDING, SYNCING, PROXIED = 4, 2, 4
SESSION_TOKENS = 120_000
PAUSE_SECONDS = 0.05  # stands in for the model
KILL_SECONDS = 15
CACHE_MB = 16  # the default would still be filling at the end


def digest(messages):
    return sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()


class Load:
    def __init__(self, sidecars, upstream, seconds):
        self.sidecars, self.upstream, self.end = sidecars, upstream, time.monotonic() + seconds
        self.clients = [dreamd.Client(each.address, timeout=120, retry_seconds=120) for each in sidecars]
        self.scripts = [workload.generated(SESSION_TOKENS, seed) for seed in range(4)]
        self.numbers, self.done, self.guard = count(), Counter(), threading.Lock()
        self.expected = {}  # by session: the digest of its log

    def goes_on(self):
        time.sleep(PAUSE_SECONDS)
        return time.monotonic() < self.end

    def note(self, what):
        with self.guard:
            self.done[what] += 1

    def sessions(self):
        """Each one's name and steps. No two share their first message."""
        while self.goes_on():
            (first,), *rest = self.scripts[(number := next(self.numbers)) % len(self.scripts)]
            yield f"s{number}", [[first | {"content": f"Ticket TCK-{number:05}. {first['content']}"}], *rest]

    def grpc_agent(self, syncs):
        for name, steps in self.sessions():
            log, keys = [], []
            for session, step in zip(cycle([c.session(name, labels={"team": "a"}) for c in self.clients]), steps):
                log, keys = log + step, keys + [digest(message) for message in step]
                context = session.sync(zip(keys, log, strict=True)) if syncs else session.append(*step)
                assert context.last_sequence == len(log), f"{name} has {context.last_sequence} of {len(log)} messages"
                self.note("syncs" if syncs else "appends")
                if not self.goes_on():
                    break
            self.expected[name] = digest(log)

    def proxied_agent(self):
        for name, steps in self.sessions():
            log, stored_in = [], set()
            for sidecar, step in zip(cycle(self.sidecars), steps):
                log = log + step
                said = eventually(lambda: self.model_call(sidecar, name, log), seconds=120)  # noqa: B023
                self.note(f"proxied calls, {said.partition(';')[0]}")
                if found := re.search(r"session=([\w-]+)", said):
                    stored_in.add(found[1])
                    if not said.startswith("failed"):
                        self.expected[found[1]] = digest(log)
                if not self.goes_on():
                    break
            assert len(stored_in) <= 1, f"{name} was stored as {len(stored_in)} sessions"

    def model_call(self, sidecar, name, log):
        """What dreamd says that it did, or None if it is down."""
        self.upstream.received.clear()
        headers = {"Content-Type": "application/json", "Authorization": "Bearer stand-in", "x-session-id": name}
        address = sidecar.variables["DREAMD_PROXY_LISTEN"]
        with suppress(OSError, HTTPException), closing(HTTPConnection(address, timeout=120)) as connection:
            connection.request("POST", PATHS[CHAT], proxy_rig.body_of(CHAT, log), headers)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return response.read() and response.headers["x-dreamd"]
        return None

    def searcher(self):
        for client in cycle(self.clients):
            if not self.goes_on():
                return
            if finished := [name for name in list(self.expected) if name.startswith("s")]:
                name = random.choice(finished[-5:])  # a search that runs out of time leaves out the oldest
                hits = client.search(f"TCK-{name[1:]:0>5}", labels={"team": "a"})
                assert name in [hit.session_id for hit in hits if hit.exact], f"a search missed {name}"
                self.note("searches")
                time.sleep(0.5)

    def caretaker(self):
        """Forks a finished session, redacts the fork and deletes it."""
        for client in cycle(self.clients):
            if not self.goes_on():
                return
            if finished := list(self.expected):
                source = client.session(random.choice([name for name in finished if name.startswith("s")] or finished))
                fork = source.fork(f"fork-{next(self.numbers)}")
                fork.redact("TCK-")
                assert "TCK-" not in str(fork.context().messages), f"a redaction left its text in {fork.id}"
                fork.delete()
                self.note("forks, redacted and deleted")
            time.sleep(3)

    def inspector(self, page):
        for view in cycle(("sessions", "savings", "session", "chart", "context", "log")):
            if not self.goes_on():
                return
            if finished := list(self.expected):
                error = page.ask(view, session=random.choice(finished)).get("error", "")
                self.note("inspector views" + " that met a dead sidecar" * bool(error))
                assert not error or error.startswith("dreamd at"), error
            time.sleep(0.3)

    def differences(self):
        client = self.clients[0]
        eventually(lambda: not any(each.pending_checkpoints for each in client.sessions()), seconds=300)
        stored = {each.session_id for each in client.sessions()}
        yield from (f"{name} should not be there" for name in stored - self.expected.keys())
        for name, expected in self.expected.items():
            session = client.session(name)
            if digest([entry.message for entry in session.log()]) != expected or list(session.branches()):
                yield f"{name} differs"


def vitals(sidecar):
    process = Path(f"/proc/{sidecar.process.pid}")
    threads, files = (len(list((process / folder).iterdir())) for folder in ("task", "fd"))
    return proxy_rig.rss_mib(sidecar.process.pid), threads, files


def soak(title, sidecars, upstream, seconds):
    load, samples = Load(sidecars, upstream, seconds), []
    work = [lambda: load.grpc_agent(False)] * APPENDING + [lambda: load.grpc_agent(True)] * SYNCING
    work += [load.proxied_agent] * PROXIED + [load.searcher, load.caretaker]
    with inspecting(DREAMD_ADDRESS=sidecars[0].address) as page, ThreadPoolExecutor(len(work) + 1) as threads:
        working = [*map(threads.submit, work), threads.submit(load.inspector, page)]
        for victim in cycle(sidecars):
            time.sleep(KILL_SECONDS * random.uniform(0.5, 1.5))
            if time.monotonic() > load.end - 0.6 * seconds:
                break
            victim.restart()
            load.note("kills")
        while load.goes_on():
            samples.append(vitals(sidecars[0]))
            time.sleep(1)
    faults = [repr(each.exception()) for each in working if each.exception()] + list(load.differences())
    faults += [line for each in sidecars for line in each.log.splitlines() if "INTERNAL" in line]

    print(f"\n{title}: {len(load.expected):,} sessions; {', '.join(f'{n:,} {what}' for what, n in load.done.items())}.")
    print("\n| After the last kill, median | RSS with all children | Threads | Open files |\n|---|---|---|---|")
    for quarter in range(4):
        part = samples[quarter * len(samples) // 4 : (quarter + 1) * len(samples) // 4]
        rss, threads, files = map(median, zip(*part, strict=True))
        print(f"| Quarter {quarter + 1} | {rss:.0f} MiB | {threads:.0f} | {files:.0f} |")
    print("\n" + ("\n".join(faults) or "Nothing was lost or doubled."), flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="*", default=["sqlite", "postgres"])
    parser.add_argument("--minutes", type=float, default=10)
    options, is_sound = parser.parse_args(), True
    vocabulary.provide()
    for store in options.stores:
        with ExitStack() as held:
            upstream = held.enter_context(proxy_rig.Upstream())
            upstream.will_say(CHAT)
            settings, title, number = upstream.settings, "SQLite", 1
            if store == "postgres":
                server = held.enter_context(Postgres())
                settings = settings | {"store": server.url(server.create_database())}
                title, number = "Two sidecars on PostgreSQL", 2
            addresses = (f"127.0.0.1:{free_port()}" for _ in range(number))
            sidecars = [
                held.enter_context(running(proxy_listen=each, cache_mb=CACHE_MB, **settings)) for each in addresses
            ]
            is_sound &= soak(title, sidecars, upstream, 60 * options.minutes)
    raise SystemExit(not is_sound)


if __name__ == "__main__":
    main()
