"""Sends the sessions of one source to a sidecar."""

import secrets
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial
from itertools import groupby

import dreamd
from dreamd.v1 import memory_pb2 as pb
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import Json, Role, dump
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
    except (InvalidInput, dreamd.InvalidInput, dreamd.AlreadyExists, dreamd.Conflict, dreamd.Damaged) as error:
        return Outcome.FAILED, f"{name}: {error}"


def _imported(client: dreamd.Client, lines: Iterator[str], dry_run: bool) -> Outcome:
    return Outcome.NEW if client.import_lines(lines, dry_run=dry_run).created else Outcome.THERE


def _imported_story(client: dreamd.Client, story: Story, may_have_grown: bool, dry_run: bool) -> Outcome:
    try:
        return _imported(client, story.export_lines(), dry_run)
    except dreamd.AlreadyExists:
        if not (may_have_grown and (outcome := _caught_up(client, story, dry_run))):
            raise
        return outcome


def _caught_up(client: dreamd.Client, story: Story, dry_run: bool) -> Outcome | None:
    """None unless the log or its session is the start of the other. A last message may have gained blocks since."""
    stored = [entry.message for entry in client.session(story.session_id).log()]
    messages, end = [said.message for said in story.said], len(stored)
    if _starts_with(stored, messages):
        return Outcome.THERE
    if not _starts_with(messages, stored):
        return None
    if dry_run:
        return Outcome.EXTENDED
    # Without asking for contexts, each of which would count as a model call.
    if stored[-1] != messages[end - 1]:
        client.rpc(
            "RewindSession", pb.RewindSessionRequest(session_id=story.session_id, last_sequence=(end := end - 1))
        )
    for _, turn in groupby(story.said[end:], lambda said: said.role is Role.ASSISTANT):
        new = [pb.Message(json=dump(said.message)) for said in turn]
        request = pb.AppendMessageRequest(session_id=story.session_id, messages=new, expected_sequence=end)
        request.request_id = secrets.token_hex(16)
        end = client.rpc("AppendMessage", request).last_sequence
    return Outcome.EXTENDED


def _starts_with(messages: list[Json], start: list[Json]) -> bool:
    end = len(start)
    return 0 < end <= len(messages) and start[:-1] == messages[: end - 1] and _begins(messages[end - 1], start[-1])


def _begins(message: Json, earlier: Json) -> bool:
    blocks, before = message.get("content"), earlier.get("content")
    if isinstance(blocks, list) and isinstance(before, list):
        message = message | {"content": blocks[: len(before)]}
    return message == earlier
