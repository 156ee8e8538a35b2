"""How well dreamd forecasts a provider's count, on coding agents' logs, which have the real one.

python -m tests.benchmarks.window FOLDER
"""

import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from dreamd_server import logs
from dreamd_server.core.gauge import Gauge, Size
from dreamd_server.core.incoming import incoming
from dreamd_server.formats import dump
from dreamd_server.formats.usage import ReportedUsage
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.store.sqlite.database import open_in_memory
from dreamd_server.tokens import EXACT, by_name
from dreamd_server.transfer import files
from tests import vocabulary
from tests.core.rig import Rig

WINDOW, REPLY = 100_000, 16_000


def runs(folder):
    """Each stretch of calls in which a request extends the last: its format, and each call's new messages and count."""
    for source in files.find([folder]).sources:
        for recording in files.read(source, []):
            run, before = [], []
            for reply, call in recording.calls():
                request = recording.request(reply)
                if request[: len(before)] != before:
                    yield recording.format, run
                    run, before = [], []
                if call.usage:
                    run.append(
                        ([dump(recording.said[at].message) for at in request[len(before) :]], call.usage.input_tokens)
                    )
                    before = request
            yield recording.format, run


def forecast_errors(format, run, count):
    """From the previous call's usage, and from usage that is half the run old."""
    gauges, tokens = [Gauge()], 0
    for messages, reported in run:
        tokens += sum(incoming(format, json, count).facts.tokens for json in messages)
        if len(gauges) > 1:
            lines = (gauge.rates(format) for gauge in (gauges[-1], gauges[max(len(gauges) // 2, 1)]))
            yield tuple((fixed + scale * tokens) / reported - 1 for fixed, scale, _ in lines)
        gauges.append(gauges[-1].told_unless_doubtful(Size(tokens), reported, format))


def requests_within_the_window(format, run, reporting_calls):
    """What the provider would have counted for each context.

    That is the first call's fixed part, and each message at the rate of the step that brought it. What dreamd wrote,
    and a step at which the provider dropped something, get the highest rate of any large step.
    """
    with closing(open_in_memory(512)) as database:
        rig = Rig(database)
        rig.compactor._model = None
        count = rig.sessions.tokenizer.count
        sizes = [sum(incoming(format, json, count).facts.tokens for json in messages) for messages, _ in run]
        steps = [
            (after - before) / size for ((_, before), (_, after)), size in zip(pairwise(run), sizes[1:], strict=True)
        ]
        highest = max((rate for rate, size in zip(steps, sizes[1:], strict=True) if size > 1_000), default=1.9)
        fixed, rates, cursor, usage = run[0][1] - sizes[0] * min(highest, 1.3), [highest], None, None
        for number, ((messages, _), rate) in enumerate(zip(run, [min(highest, 1.3), *steps], strict=True)):
            rates += [rate if rate > 0 else highest] * len(messages)
            write = Write(
                session_id="s", messages=list(map(Posted, messages)), format=format, cursor=cursor, usage=usage
            )
            write.policy = {"model_window_tokens": WINDOW}
            rig.sessions.write(write)
            rig.settle()
            with rig.sessions.existing("s") as held:
                context = held.session.context
                cursor = context.cursor(held.record.state.epoch)
                total = round(fixed + sum(m.tokens * rates[m.sequence] for m in (*context.system, *context.messages)))
            usage = ReportedUsage(total) if number < reporting_calls else None
            yield total


def main(folder):
    vocabulary.provide()
    logs.silence()
    found = [(format, run) for format, run in runs(folder) if len(run) > 1]
    errors = [pair for format, run in found for pair in forecast_errors(format, run, by_name(EXACT).count)]
    print(
        f"{len(errors)} calls; forecast within 3% on {sum(abs(fresh) <= 0.03 for fresh, _ in errors) / len(errors):.1%}"
    )
    print(f"from usage half a session old, at worst {-min(stale for _, stale in errors):.1%} too low")
    for name, share in (("at every call", 1), ("for the first half only", 0.5)):
        largest = max(max(requests_within_the_window(format, run, len(run) * share)) for format, run in found)
        print(f"with usage {name}, the largest request has {largest:,} tokens, of {WINDOW - REPLY:,} allowed")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
