"""Finds the conversations in the files and folders that a user hands us: exports, tools' logs and transcripts."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import zstandard
from msgspec import Struct

from dreamd_server import transcripts
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, Format, parse
from dreamd_server.transfer import lines
from dreamd_server.transfer.importing import checked
from dreamd_server.transfer.logs import finding, opencode
from dreamd_server.transfer.logs.finding import Kind
from dreamd_server.transfer.logs.recording import Recording, Said
from dreamd_server.transfer.logs.rows import Flaw, rows


class Source(Struct, frozen=True):
    """What is read at once: a file, or one session of a file that holds several."""

    path: Path
    kind: Kind
    name: str
    size: int
    start: int = 0  # in an export
    session: str = ""  # in a database
    is_named: bool = True  # by the user; one of many in a folder or a file may be empty

    @property
    def is_a_log(self) -> bool:
        return self.kind not in (Kind.TRANSCRIPT, Kind.EXPORT)


class Found(Struct):
    sources: list[Source] = []
    errors: list[str] = []
    passed_over: int = 0  # files in the folders that hold no conversation


def find(paths: Iterable[Path], takes_pipes: bool = False) -> Found:
    """A pipe can be read only once, so it can only be a transcript."""
    found, seen = Found(), set[Path]()
    for path in paths:
        is_folder, is_empty, errors = os.path.isdir(path), True, len(found.errors)
        if os.path.exists(path) and not (is_folder or path.is_file()):
            if takes_pipes:
                found.sources.append(Source(path, Kind.TRANSCRIPT, str(path), 0))
            else:
                found.errors.append(f"{path}: is a pipe; name a file, since it is read twice")
            continue
        for file in finding.files_in(path, found.errors) if is_folder else [path]:
            try:
                with _naming(str(file)):
                    sources = _sources(file, is_named=not is_folder)
                    is_repeat = is_folder and file.resolve() in seen
                    seen.add(file.resolve())
            except InvalidInput as error:
                found.errors.append(str(error))
                continue
            found.sources += [] if is_repeat else sources
            found.passed_over += not sources
            is_empty &= not sources
        if is_empty and len(found.errors) == errors:
            found.errors.append(f"{path}: holds no log, export or transcript")
    return found


def read(source: Source, remarks: list[str]) -> list[Recording]:
    """Raises InvalidInput, naming the file and the place in it. `remarks` gains what was left out."""
    if source.kind is Kind.TRANSCRIPT:
        return [_of_transcript(source.path)]
    own_remarks: list[str] = []
    with _naming(source.name):
        recordings = [each for each in _recordings(source, own_remarks) if each.said]
        for recording in recordings:
            _read_roles(recording)
    if not recordings and source.is_named:
        raise InvalidInput(f"{source.name}: holds no messages")
    remarks += [f"{source.name}, {remark}" for remark in own_remarks]
    return recordings


def export_lines(source: Source) -> Iterator[str]:
    """The export's lines, read only as they are asked for."""
    with source.path.open("rb") as file:
        file.seek(source.start)
        while file.tell() < source.start + source.size and (raw := file.readline()):
            try:
                yield raw.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InvalidInput("is not UTF-8 text; save it as UTF-8") from None


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"{name}: cannot be read: {error.strerror}") from None
    except Flaw as flaw:
        raise InvalidInput(f"{name}, {flaw}") from None
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error}") from None
    except zstandard.ZstdError as error:
        raise InvalidInput(f"{name}: cannot be decompressed: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{name}: is nested too deep") from None


def _sources(path: Path, is_named: bool) -> list[Source]:
    kind, size = finding.kind_of(path), path.stat().st_size
    if kind is Kind.EXPORT:
        starts = _session_starts(path)
        ends = [offset for _, offset in starts[1:]] + [size]
        return [
            Source(path, kind, f"{path}, from line {number}", end - start, start, is_named=False)
            for (number, start), end in zip(starts, ends, strict=True)
        ]
    if kind is Kind.DATABASE:
        if (sessions := opencode.sessions(path)) is None and is_named:
            raise InvalidInput("is a SQLite file, but not OpenCode's; for a store of dreamd's, use `dreamd export`")
        return [
            Source(path, kind, f"{path}, session {id}", size, session=id, is_named=False) for id, size in sessions or ()
        ]
    if kind is Kind.TRANSCRIPT and not is_named and finding.is_a_bystander(path):
        return []
    return [Source(path, kind, str(path), size, is_named=is_named)]


def _session_starts(path: Path) -> list[tuple[int, int]]:
    """Line numbers and offsets."""
    starts: list[tuple[int, int]] = []
    offset, may_start = 0, True
    with path.open("rb") as file:
        for number, raw in enumerate(file, 1):
            if text := raw.removeprefix(BOM_UTF8).strip():
                if may_start or lines.opens_a_session(text):  # after an end, even a damaged line starts another session
                    starts.append((number, offset))
                may_start = lines.ends_a_session(text)
            offset += len(raw)
    return starts


def _recordings(source: Source, remarks: list[str]) -> list[Recording]:
    if source.kind is Kind.EXPORT:
        return [_of_export(source)]
    if source.kind is Kind.DATABASE:
        return opencode.read_session(source.path, source.session)
    if source.kind is Kind.OPENCODE_EXPORT:
        return opencode.read_export(source.path.read_bytes())
    with finding.opened(source.path) as file:
        recordings: list[Recording] = finding.LINE_READERS[source.kind].read(source.path, rows(file, remarks))
        return recordings


def _read_roles(recording: Recording) -> None:
    for said in recording.said:
        try:
            said.role = DIALECTS[recording.format].read(said.message).role
        except InvalidInput as error:
            raise Flaw(said.where, f"the message {error}") from None


def _of_transcript(path: Path) -> Recording:
    transcript = transcripts.load(path)
    recording = Recording(path.stem, "", transcript.format)
    for each in transcript.messages:
        recording.add(recording.end, Said(each.message, f"line {each.line}", role=each.role))
    return recording


def _of_export(source: Source) -> Recording:
    """The export's log as a recording, without the branches that are set aside."""
    body = checked(export_lines(source))
    heading = next(body)
    assert isinstance(heading, lines.SessionLine)
    recording, is_in_the_log = Recording(heading.session_id, "", Format[heading.format.upper()]), True
    for line in body:
        is_in_the_log &= not isinstance(line, lines.BranchLine)
        if is_in_the_log and isinstance(line, lines.MessageLine):
            recording.add(recording.end, Said(parse(line.json), f"message {line.sequence}", pin=line.pin))
    return recording
