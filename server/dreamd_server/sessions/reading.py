"""Reads and counts the messages of a write. This is most of a write's work, and needs no lock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256

from msgspec.structs import replace

from dreamd_server.core.incoming import Count, Incoming, incoming
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.errors import InvalidInput
from dreamd_server.formats import DIALECTS, ForeignShape, Format, Role, dump, parse, read, request_messages
from dreamd_server.formats.usage import ReportedUsage, usage_in
from dreamd_server.formats.withheld import measured
from dreamd_server.sessions import origins
from dreamd_server.sessions.requests import Posted, Write, check_name
from dreamd_server.store.records import Record


def read_message(format: Format, name: str, message: Posted, count: Count) -> Incoming:
    """`name` is what errors call it, such as "message 3"."""
    with _naming(name, format):
        if message.pin:
            check_name("has a pin whose name", message.pin)
        read = incoming(format, message.json, count, message.pin, message.key, name)
    return read if message.author is read.author else replace(read, author=message.author)


class Reader:
    """Reads each message of one write once. Positions count from 0, and in a sync by its keys."""

    def __init__(self, write: Write, count: Count) -> None:
        self._write, self._count = write, count
        self._messages: dict[tuple[Format, int], list[Incoming]] = {}
        self._prompts: dict[Format, Incoming] = {}

    def read_ahead(self, record: Record | None) -> None:
        """Reads what that session would need. The record may be out of date, so errors are left for later."""
        write, state = self._write, record.state if record else None
        format = state.format if state else write.format or Format.OPENAI_CHAT
        first = state.log.last_sequence - state.keys_offset if state and write.keys is not None else 0
        if write.proxied:  # it brings only what the store lacks
            first = write.first_body
        elif record and record.branches and write.keys is not None:  # another branch may have them all
            return
        with suppress(InvalidInput):
            self.prompt(format)
            for position in range(first, write.length) if first >= write.first_body else ():
                self.messages(format, position)

    def prompt(self, format: Format) -> Incoming | None:
        spec = self._write.spec
        if spec and spec.prompt and format not in self._prompts:
            posted = Posted(spec.prompt, SYSTEM_PIN)
            self._prompts[format] = read_message(format, "the system prompt", posted, self._count)
        return self._prompts.get(format)

    def messages(self, format: Format, position: int) -> list[Incoming]:
        """One, unless the caller gave a provider's response that holds several."""
        if (format, position) not in self._messages:
            write, name = self._write, f"message {position + 1}"
            posted, key = write.messages[position - write.first_body], write.keys[position] if write.keys else ""
            texts = self.texts(format, position)
            each = (Posted(text, posted.pin, key, author=posted.author) for text in texts)
            messages = [self._to_store(format, name, message) for message in each]
            if not posted.pin and any(origins.is_memory(format, text) for text in texts):
                raise InvalidInput(
                    f"{name} is dreamd's own memory or carried message, which is never stored as history; "
                    "send only what is new, not the context that you were given"
                )
            self._messages[format, position] = messages
        return self._messages[format, position]

    def _to_store(self, format: Format, name: str, message: Posted) -> Incoming:
        read = read_message(format, name, message, self._count)
        if not read.facts.media or self._write.proxied:  # a proxied message goes on to the provider as it came
            return read
        json = measured(format, message.json, (medium.tokens for medium in read.facts.media))
        return read_message(format, name, replace(message, json=json), self._count) if json else read

    def usage(self, first_new: int) -> ReportedUsage | None:
        """The usage in the first whole provider response from that position on."""
        messages = self._write.messages[max(first_new - self._write.first_body, 0) :]
        responses = (message.json for message in messages if message.is_response and '"usage"' in message.json)
        return next(filter(None, (usage_in(parse(response)) for response in responses)), None)

    def prompt_of(self, format: Format, text: str) -> Incoming:
        """A system prompt from the text that is left of a first message once dreamd's memory is taken out.

        It gets a key of its own: under the caller's key, a later list would match it and its memory would go unnoticed.
        """
        json = dump(DIALECTS[format].text_message(Role.SYSTEM, text))
        return read_message(format, "message 1", Posted(json, key=sha256(json.encode()).hexdigest()), self._count)

    def is_prompt(self, format: Format, position: int) -> bool:
        """Whether that message can be part of the system prompt that opens a list. Its tokens are not counted."""
        text = self.texts(format, position)[0]
        with _naming(f"message {position + 1}", format):
            reading = read(format, text)
        is_plain = reading.role is Role.SYSTEM and not reading.state_name
        return is_plain and bool(reading.text.strip()) and not origins.is_memory(format, text)

    def texts(self, format: Format, position: int) -> list[str]:
        """The JSON to store, not yet checked or counted."""
        message = self._write.messages[position - self._write.first_body]
        if not message.is_response:
            return [message.json]
        with _naming(f"message {position + 1}", format):
            texts = request_messages(format, message.json)
            if len(texts) != 1 and (message.pin or self._write.keys is not None):
                raise InvalidInput(f"is a response of {len(texts)} messages, but a key or a pin names exactly one")
        return texts


@contextmanager
def _naming(name: str, format: Format) -> Iterator[None]:
    try:
        yield
    except ForeignShape as error:
        way_out = f"open a session with the format {error.format.name.lower()}"
        raise InvalidInput(f"{name} {error}, but this session holds {format.name}; {way_out}") from None
    except InvalidInput as error:
        raise error.said_of(name) from None
