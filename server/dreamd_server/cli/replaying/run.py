"""One replay: tools' logs go through the proxy in this program, and all else is appended to a sidecar."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

import dreamd
from dreamd_server.cli import counting
from dreamd_server.cli.replaying import appending
from dreamd_server.cli.replaying.figures import Playback, Prices
from dreamd_server.cli.replaying.logs import has_usage, replay_logs
from dreamd_server.cli.replaying.workers import Progress
from dreamd_server.cli.temporary_sidecar import temporary_sidecar
from dreamd_server.errors import InvalidInput
from dreamd_server.savings import ANY_MODEL, Price
from dreamd_server.settings import Settings
from dreamd_server.transfer import files
from dreamd_server.transfer.files import Source

TRANSCRIPT_PRICE = Price(3, 0, 0.3, 3.75)  # a transcript names no model
_MEMORY_STORE_MB = 16_384  # it holds one log at a time


@dataclass(frozen=True)
class Options:
    policy: Mapping[str, int] = field(default_factory=dict)
    prices: Prices = field(default_factory=dict)
    model: str = ""  # the summariser
    store: Path | None = None  # a SQLite file that is to keep the sessions
    sidecar: Callable[[], AbstractContextManager[dreamd.Client]] | None = None  # a running one, to append everything to
    keeps_sessions: bool = False  # in that sidecar

    @property
    def transcript_prices(self) -> Prices:
        return {ANY_MODEL: TRANSCRIPT_PRICE, **self.prices}


@dataclass
class Report:
    playbacks: list[Playback] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # each names a file; the others went on
    remarks: list[str] = field(default_factory=list)
    passed_over: int = 0  # files in the folders that hold no conversation
    repeated_calls: int = 0  # copies in resumed or forked logs, which were counted once


def _unseen(title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda _: None)


def fill_store(paths: Iterable[Path], store: Path, progress: Progress = _unseen) -> Report:
    """Replays files and folders into a new SQLite file. Serve it with `--proxy-ttl ''`, since its times are old."""
    return replay(paths, Options(store=store), progress)


def replay(paths: Iterable[Path], options: Options, progress: Progress = _unseen) -> Report:
    if options.store and os.path.exists(options.store) and options.store.stat().st_size:
        raise InvalidInput(f"{options.store}: exists; a replay fills only a new store")
    found = files.find(paths, takes_pipes=True)
    report = Report(errors=found.errors, passed_over=found.passed_over)
    logs = [source for source in found.sources if source.is_a_log and not options.sidecar]
    appended = [source for source in found.sources if options.sidecar or not source.is_a_log]
    for survey, playbacks in replay_logs(logs, _settings(options), options.prices, progress) if logs else ():
        report.playbacks += playbacks
        report.errors += filter(None, [survey.error])
        report.remarks += survey.remarks
        report.repeated_calls += len(survey.repeats)
        if survey.has_calls_without_usage:
            appended.append(survey.source)
    _append_all(appended, options, progress, report)
    if not options.sidecar and any(counting.is_fallback(each.tokenizer) for each in report.playbacks):
        report.remarks.insert(0, counting.ESTIMATED)
    if not (report.playbacks or report.errors):
        report.errors.append(f"{found.sources[0].name}: holds no model call, and nor does any other file")
    return report


def _store(options: Options) -> str:
    return str(options.store.absolute()) if options.store else "memory"


def _settings(options: Options) -> Settings:
    policy: Any = options.policy
    tokenizer = counting.wanted_tokenizer()
    return Settings(
        store=_store(options), memory_store_mb=_MEMORY_STORE_MB, model=options.model, tokenizer=tokenizer, **policy
    )


def _append_all(sources: list[Source], options: Options, progress: Progress, report: Report) -> None:
    flags = ["--store", _store(options), "--proxy-ttl", "", *(["--model", options.model] if options.model else [])]
    policy, keep = cast(dreamd.Policy, options.policy), options.keeps_sessions or bool(options.store)
    with ExitStack() as held:
        client = cache(lambda: held.enter_context(options.sidecar() if options.sidecar else temporary_sidecar(*flags)))
        for source in sources:
            was_surveyed = source.is_a_log and not options.sidecar
            try:
                for recording in files.read(source, [] if was_surveyed else report.remarks):
                    if was_surveyed and (has_usage(recording) or not any(recording.calls())):
                        continue
                    with progress(source.path.name, len(recording.said)) as advance:
                        played = appending.play(
                            client(), source.name, recording, policy, keep, options.transcript_prices, advance
                        )
                    report.playbacks.append(played)
            except InvalidInput as error:
                report.errors.append(str(error))
