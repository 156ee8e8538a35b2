"""What the rest of dreamd may ask of a provider's format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import ClassVar

from dreamd_server.formats.cache_markers import without_markers
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import ForeignShape, blocks_of, file_names, read_parts, type_of
from dreamd_server.formats.reading import Format, Placing, Reading, Role
from dreamd_server.formats.shapes import telltale


class Dialect(ABC):
    """Reads one format and rewrites its messages. Rewrites take messages that `read` accepted, and copy them.

    The defaults suit a format in which each result is a message of its own.
    """

    format: ClassVar[Format]
    reply_is_several_items: ClassVar[bool] = False
    results_come_in_one_message: ClassVar[bool] = False
    takes_system_apart: ClassVar[bool] = False  # and wants the user to speak first
    text_part_type: ClassVar[str] = "text"

    def read(self, message: Json) -> Reading:
        """Raises InvalidInput, worded to follow "message 3"."""
        mark = telltale(message)
        if mark and mark[0] is not self.format:
            raise ForeignShape(*mark)
        reading = self._read(message)
        if reading.media or reading.attached:
            reading.file_names = file_names(message)
        return reading

    @abstractmethod
    def _read(self, message: Json) -> Reading: ...

    @abstractmethod
    def fillers(self, calls: Sequence[tuple[str, str]], text: str) -> list[Json]:
        """Messages that answer these calls, each given as its id and kind."""

    @abstractmethod
    def with_outputs(self, message: Json, outputs: Mapping[int, str]) -> Json:
        """Replaces the results at these indexes."""

    @abstractmethod
    def tool_definition(self, name: str, description: str, schema: Json) -> Json:
        """A function, for a request's `tools`."""

    def with_results_as_text(self, message: Json, texts: Mapping[int, str]) -> Json:
        """Turns the results at these indexes into text from the user."""
        return self.text_message(Role.USER, texts[0])

    def repaired(self, message: Json) -> Json | None:
        """Without what the provider would refuse; None if nothing is left."""
        return message

    def without_thinking(self, message: Json) -> Json | None:
        return message

    def without_spans(self, message: Json, ids: Collection[str]) -> Json | None:
        """Without the provider's own unfinished work, where it would refuse that."""
        return message

    def without_reference(self, message: Json) -> Json | None:
        """For when the request that it refers to has left the context."""
        return message

    def split_at_summary(self, message: Json) -> tuple[Json | None, Json | None]:
        """A message of only the provider's last summary in it, and one of all else. None for either if it is empty."""
        return None, message

    def placing(self, message: Json) -> Placing:
        """Of a system message."""
        return Placing.AS_TEXT

    def from_the_user(self, message: Json) -> Json:
        """A system message as the user's."""
        return message | {"role": "user"}

    def text_message(self, role: Role, text: str) -> Json:
        return {"role": role.name.lower(), "content": text}

    def user_message(self, parts: Sequence[str | Json]) -> Json:
        """Of lines of text, and parts from `media_parts`."""
        content: list[Json] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                content.append({"type": self.text_part_type, "text": "\n".join(map(str, run))})
            else:
                content += [part for part in run if isinstance(part, dict)]
        is_plain = all(isinstance(part, str) for part in parts)
        return {"role": "user", "content": content[0]["text"] if is_plain else content}

    def media_parts(self, message: Json) -> list[Json]:
        """The parts with images, audio or files that its author attached. Without cache markers."""
        return [
            without_markers(part)
            for part in (blocks_of(message) if "role" in message else ())
            if not type_of(part).endswith("tool_result") and read_parts([part]).media
        ]

    def merged(self, first: Json, second: Json) -> Json | None:
        """Two neighbours of one role as one message, if both are what a user or the system said."""
        contents = [
            message["content"]
            for message in (first, second)
            if message.get("role") in ("system", "developer", "user") and isinstance(message.get("content"), str | list)
        ]
        if len(contents) < 2:
            return None
        if all(isinstance(content, str) for content in contents):
            return second | first | {"content": "\n\n".join(filter(None, contents))}
        parts: list[Json] = []
        for content in filter(None, contents):
            parts += [{"type": self.text_part_type, "text": content}] if isinstance(content, str) else content
        return second | first | {"content": parts}
