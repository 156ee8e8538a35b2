"""Finds the sessions in a file that a user hands us: an export, or a plain transcript."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from dreamd_server import transcripts
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import dump
from dreamd_server.transfer import lines


def sessions_in(path: Path) -> list[tuple[str, Iterator[str]]]:
    """Where each session starts, and its lines. Those of an export are read only as they are asked for."""
    if path.exists() and not path.is_file():
        raise InvalidInput(f"{path}: is a folder or a pipe; name a file, since it is read twice")
    try:
        starts = _session_starts(path)
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}") from None
    if not starts:
        return [(str(path), _transcript_lines(path.stem, transcripts.load(path)))]
    ends = [offset for _, offset in starts[1:]] + [path.stat().st_size]
    return [
        (f"{path}, from line {number}", _export_lines(path, start, end))
        for (number, start), end in zip(starts, ends, strict=True)
    ]


def _session_starts(path: Path) -> list[tuple[int, int]]:
    """Line numbers and offsets. None if the file does not start as an export."""
    starts: list[tuple[int, int]] = []
    offset, may_start = 0, True
    with path.open("rb") as file:
        for number, raw in enumerate(file, 1):
            if text := raw.removeprefix(BOM_UTF8).strip():
                is_heading = lines.opens_a_session(text)
                if not (starts or is_heading):
                    break
                if is_heading or may_start:  # after an end, even a damaged line starts another session
                    starts.append((number, offset))
                may_start = lines.ends_a_session(text)
            offset += len(raw)
    return starts


def _export_lines(path: Path, start: int, end: int) -> Iterator[str]:
    with path.open("rb") as file:
        file.seek(start)
        while file.tell() < end and (raw := file.readline()):
            try:
                yield raw.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise InvalidInput("is not UTF-8 text; save it as UTF-8") from None


def _transcript_lines(session_id: str, transcript: transcripts.Transcript) -> Iterator[str]:
    format = lines.word(transcript.format)
    yield lines.written(lines.SessionLine(version=lines.VERSION, session_id=session_id, format=format))
    for sequence, recorded in enumerate(transcript.messages, 1):
        yield lines.written(lines.MessageLine(sequence=sequence, json=dump(recorded.message)))
    yield lines.written(lines.EndLine(messages=len(transcript.messages)))
