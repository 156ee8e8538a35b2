"""Sends the sessions of one source to a sidecar."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from itertools import groupby

import dreamd
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Json, Role
from dreamd_server.transfer import files
from dreamd_server.transfer.files import Source
from dreamd_server.transfer.logs.finding import Kind
from dreamd_server.transfer.logs.sessions import Story, stories


class Outcome(Enum):
    NEW = auto()
    EXTENDED = auto()
    THERE = auto()
    FAILED = auto()


def import_source(
    client: dreamd.Client, source: Source, dry_run: bool, remarks: list[str]
) -> Iterator[tuple[Outcome, str]]:
    """For each session: what became of it, and any error."""
    if source.kind is Kind.EXPORT:
        yield _tried(source.name, partial(_imported, client, files.export_lines(source), dry_run))
        return
    try:
        recordings = files.read(source, remarks)
    except InvalidInput as error:
        yield Outcome.FAILED, str(error)
        return
    for recording in recordings:
        for story in stories(recording):
            yield _tried(source.name, partial(_imported_story, client, story, source.is_a_log, dry_run))


def _tried(name: str, action: Callable[[], Outcome]) -> tuple[Outcome, str]:
    try:
        return action(), ""
    except (InvalidInput, dreamd.InvalidInput, dreamd.AlreadyExists, dreamd.Conflict) as error:
        return Outcome.FAILED, f"{name}: {error}"


def _imported(client: dreamd.Client, lines: Iterator[str], dry_run: bool) -> Outcome:
    return Outcome.NEW if client.import_lines(lines, dry_run=dry_run).created else Outcome.THERE


def _imported_story(client: dreamd.Client, story: Story, may_have_grown: bool, dry_run: bool) -> Outcome:
    try:
        return _imported(client, story.export_lines(), dry_run)
    except dreamd.AlreadyExists:
        if not (may_have_grown and _extended(client.session(story.session_id), story, dry_run)):
            raise
        return Outcome.EXTENDED


def _extended(session: dreamd.Session, story: Story, dry_run: bool) -> bool:
    """False unless the log has only grown since it was imported. Its last message may have gained blocks."""
    stored, messages = [entry.message for entry in session.log()], [said.message for said in story.said]
    end = len(stored)
    if not (0 < end <= len(messages) and stored[:-1] == messages[: end - 1] and _begins(messages[end - 1], stored[-1])):
        return False
    if dry_run:
        return True
    if stored[-1] != messages[end - 1]:
        with suppress(dreamd.OverBudget):
            session.rewind(end := end - 1)
    for _, turn in groupby(story.said[end:], lambda said: said.role is Role.ASSISTANT):
        new = [said.message for said in turn]
        with suppress(dreamd.OverBudget):  # they are stored all the same
            session.append(*new, expected_sequence=end)
        end += len(new)
    return True


def _begins(message: Json, earlier: Json) -> bool:
    blocks, before = message.get("content"), earlier.get("content")
    if isinstance(blocks, list) and isinstance(before, list):
        message = message | {"content": blocks[: len(before)]}
    return message == earlier
