"""The sessions that a recording becomes when it is imported."""

from collections.abc import Iterator

from msgspec import Struct

from dreamd_server.formats import Format, dump
from dreamd_server.transfer import lines
from dreamd_server.transfer.logs.recording import Recording, Said


class Story(Struct):
    session_id: str
    format: Format
    labels: dict[str, str]
    said: list[Said]

    def export_lines(self) -> Iterator[str]:
        times = [said.at for said in self.said if said.at]
        heading = lines.SessionLine(
            version=lines.VERSION, session_id=self.session_id, format=lines.word(self.format), labels=self.labels
        )
        heading.created_at, heading.updated_at = min(times, default=None), max(times, default=None)
        yield lines.written(heading)
        for sequence, said in enumerate(self.said, 1):
            line = lines.MessageLine(sequence=sequence, json=dump(said.message), created_at=said.at or None)
            yield lines.written(line)
        yield lines.written(lines.EndLine(messages=len(self.said)))


def stories(recording: Recording) -> Iterator[Story]:
    """The conversation, and then each branch that was left, named after where it ends."""
    for number, said in enumerate(recording.stories()):
        id = f"{recording.id}.branch-{said[-1].where.split()[-1]}" if number else recording.id
        yield Story(id, recording.format, recording.labels | ({"part_of": recording.id} if number else {}), said)
