"""Times each view of `dreamd ui` in Chromium, on a huge store: python -m tests.benchmarks.inspector"""

import argparse
import time
from contextlib import closing
from statistics import median

import apsw

from tests import chat, vocabulary
from tests.benchmarks import workload
from tests.benchmarks.timing import play, running
from tests.inspector.running import chromium, inspecting

_KEYS = {"sessions": "key", "messages": "session_key", "calls": "session", "labels": "session"}
# Resolves to the milliseconds from the start of the navigation until the element is there and nothing is loading.
_READY = """([wanted, ignored]) => new Promise((resolve) => {
  const look = () => {
    const isBusy = [...document.querySelectorAll("[aria-busy=true]")].some((each) => !each.matches(ignored));
    const problem = document.querySelector(".problem");
    if (problem) resolve(problem.textContent);
    else if (document.querySelector(wanted) && !isBusy) requestAnimationFrame(() => resolve(performance.now()));
    else if (performance.now() > 60_000) resolve(`${wanted} did not appear within a minute`);
    else requestAnimationFrame(look);
  };
  look();
})"""


def copy_session(store, count):
    """Repeats the rows of the store's only session, since as many real ones would take most of the run."""
    with closing(apsw.Connection(str(store))) as database, database:
        for table, key in _KEYS.items():
            changed = {key: f"{key} + n", "id": "id || n", "labels": "json_object('user', n || '')", "value": "n || ''"}
            names = [name for _, name, *_ in database.execute(f"PRAGMA table_info(dreamd_{table})")]
            columns = ", ".join(changed.get(name, name) for name in names)
            numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
            database.execute(
                f"{numbers} INSERT INTO dreamd_{table} SELECT {columns} FROM numbers, dreamd_{table}", [count]
            )


def views(calls, word):
    """Each with its route, the element that shows it is there, and what may still be loading."""
    session, nothing = {"session": "huge"}, ":not(*)"
    yield "Sessions", {}, ".sessions td", ".savings"
    yield "Sessions, with the sum of all savings", {}, ".tiles", nothing
    yield "Sessions with a label", {"labels": '{"user": "7"}'}, ".sessions td", ".savings"
    yield "Search across sessions", {"query": word}, ".hit", ".savings"
    yield "A session, with its chart and latest context", session, ".row", nothing
    yield "An earlier call", session | {"call": calls // 2}, ".row", nothing
    yield "The memory", session | {"tab": "memory"}, ".lines", nothing
    yield "The log", session | {"tab": "log"}, ".row", nothing
    yield "Search in the session", session | {"query": word}, ".hit", nothing
    yield "A compacted message", session | {"message": 3}, ".verdict", nothing


def opening_seconds(page, url, wanted, ignored):
    page.goto("about:blank")
    page.goto(url, wait_until="commit")
    ready = page.evaluate(_READY, [wanted, ignored])
    assert not isinstance(ready, str), ready
    page.goto("about:blank")
    time.sleep(1)  # for the reads that the page has left behind
    return ready / 1_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2_400_000, help="of JSON, of which dreamd counts about 85%%")
    parser.add_argument("--sessions", type=int, default=100_000)
    options = parser.parse_args()
    vocabulary.provide()
    steps = workload.generated(options.tokens)
    word = max(steps[0][0]["content"].split(), key=len)
    with running() as sidecar:
        play(sidecar, "small", [[chat.user(word)], [chat.answer("Yes."), chat.user("More.")], [chat.answer("No.")]])
        sidecar.call("UpdateSession", "small", labels={"user": "0"})
        sidecar.kill()
        copy_session(sidecar.folder / "dreamd.db", options.sessions - 2)
        play(sidecar.start(), "huge", steps)
        huge = sidecar.session("huge")
        print(f"{options.sessions:,} sessions; one has {huge.usage.history_tokens:,} tokens and {huge.calls:,} calls")
        with inspecting("--address", sidecar.address, "--price", 3) as inspector, chromium() as browser:
            page = browser.new_page()
            for name, route, *ready in views(huge.calls, word):
                taken = median(opening_seconds(page, inspector.link(**route), *ready) for _ in range(5))
                print(f"| {name} | {taken:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
