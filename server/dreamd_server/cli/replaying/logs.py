"""Replays many logs: finds the calls that several of them hold, and then plays each log, in parallel if that pays."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial

from dreamd_server import logs, tokens
from dreamd_server.cli.replaying import proxying, workers
from dreamd_server.cli.replaying.figures import Playback, Prices
from dreamd_server.cli.replaying.workers import Progress
from dreamd_server.errors import InvalidInput
from dreamd_server.limits import MIB
from dreamd_server.settings import Settings
from dreamd_server.transfer import files
from dreamd_server.transfer.files import Source
from dreamd_server.transfer.logs.recording import Recording

_BYTES_A_WORKER = 3 * MIB  # less is played sooner than a process starts


@dataclass
class Survey:
    source: Source
    keys: list[str] = field(default_factory=list)  # of the calls that have usage
    ended_at: float = 0
    has_calls_without_usage: bool = False  # in a conversation that has none at all
    repeats: set[str] = field(default_factory=set)  # the keys that an earlier log has too
    remarks: list[str] = field(default_factory=list)
    error: str = ""


def has_usage(recording: Recording) -> bool:
    return any(call.usage for _, call in recording.calls())


def replay_logs(
    sources: list[Source], settings: Settings, prices: Prices, progress: Progress
) -> Iterator[tuple[Survey, list[Playback]]]:
    """Oldest first."""
    is_kept = settings.store != "memory"  # then one process writes it
    most = 1 if is_kept else min(len(sources), sum(source.size for source in sources) // _BYTES_A_WORKER)
    with workers.started(most) as run, ExitStack() as held:
        surveys = run(_survey, sources, partial(progress, "Reading", len(sources)))
        surveys.sort(key=lambda survey: survey.ended_at)
        _find_repeats(surveys)
        due = [survey for survey in surveys if len(set(survey.keys)) > len(survey.repeats)]
        if not is_kept:
            due.sort(key=lambda survey: -survey.source.size)  # so that the workers end together
        kept = (
            held.enter_context(proxying.opened(settings, _tokenizer(settings.tokenizer))) if is_kept and due else None
        )
        calls = sum(len(survey.keys) for survey in due)
        played = run(partial(_play, settings, prices, kept), due, partial(progress, "Replaying", calls))
    by_survey = {id(survey): outcome for survey, outcome in zip(due, played, strict=True)}
    for survey in surveys:
        playbacks, error = by_survey.get(id(survey), ([], ""))
        survey.error = survey.error or error
        yield survey, playbacks


def _survey(source: Source) -> Survey:
    survey = Survey(source)
    try:
        for recording in files.read(source, survey.remarks):
            calls = [call for _, call in recording.calls()]
            survey.keys += [call.key for call in calls if call.usage]
            survey.ended_at = max([survey.ended_at, *(call.at for call in calls)])
            survey.has_calls_without_usage |= bool(calls) and not has_usage(recording)
    except InvalidInput as error:
        survey.error = str(error)
    workers.advance()
    return survey


def _find_repeats(surveys: list[Survey]) -> None:
    """Resuming or forking a conversation copies its calls into another log."""
    seen: set[str] = set()
    for survey in surveys:
        survey.repeats = seen.intersection(survey.keys)
        seen.update(survey.keys)


_tokenizer: Callable[[str], tokens.Tokenizer] = cache(tokens.load)


def _play(
    settings: Settings, prices: Prices, kept: proxying.Proxy | None, survey: Survey
) -> tuple[list[Playback], str]:
    logs.silence()
    try:
        recordings = files.read(survey.source, [])
    except InvalidInput as error:  # it has changed since
        return [], str(error)
    with ExitStack() as held:
        proxy = kept or held.enter_context(proxying.opened(settings, _tokenizer(settings.tokenizer)))
        playbacks = [
            proxying.play(proxy, survey.source.name, recording, survey.repeats, prices, workers.advance)
            for recording in filter(has_usage, recordings)
        ]
    return [playback for playback in playbacks if playback.calls], ""
