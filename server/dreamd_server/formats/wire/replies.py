"""Reads a reply as it passes, streamed or not. Nothing here raises: the caller has the bytes whatever they are."""

from codecs import BOM_UTF8

from dreamd_server import limits
from dreamd_server.formats.json_text import dump, parse
from dreamd_server.formats.reading import Format
from dreamd_server.formats.wire.assembling import ASSEMBLIES
from dreamd_server.formats.wire.encodings import Decoder
from dreamd_server.formats.wire.events import EventParser
from dreamd_server.formats.wire.values import Reply


class ReplyReader:
    def __init__(self, format: Format, encoding: str = "") -> None:
        self._decoder = Decoder(encoding, limits.PROXY_REPLY_BYTES)
        self._assembly = ASSEMBLIES[format]()
        self._parser = EventParser()
        self._unstreamed: list[bytes] = []
        self._has_begun = self._has_events = self._is_unreadable = False

    @property
    def has_ended(self) -> bool:
        """A stream's last event has come."""
        return self._assembly.has_ended

    @property
    def overflow(self) -> bytes | None:
        """If a stream says that the request was too long: the body that a 400 would have had."""
        error = self._assembly.overflow
        return dump({"error": error}).encode() if error else None

    def feed(self, chunk: bytes) -> None:
        if self._is_unreadable or self.has_ended:
            return
        try:
            for piece in self._decoder.pieces(chunk):
                self._take(piece)
        except Exception:
            self._is_unreadable = True
            self._unstreamed, self._parser = [], EventParser()

    def _take(self, piece: bytes) -> None:
        if not self._has_begun:  # not every server labels its streams, so the first byte tells
            piece = piece.removeprefix(BOM_UTF8).lstrip()
            self._has_begun = bool(piece)
            if piece.startswith(b"{"):
                self._unstreamed.append(b"")
        if self._unstreamed:
            self._unstreamed.append(piece)
            return
        for data in self._parser.feed(piece):
            if data == b"[DONE]":
                self._assembly.has_ended = True
            elif data and not self.has_ended:
                self._assembly.add(parse(data.decode()))
                self._has_events = True

    def reply(self) -> Reply | None:
        """What has come so far; None if that is unreadable."""
        if self._is_unreadable or not (self._unstreamed or self._has_events):
            return None
        try:
            whole = parse(b"".join(self._unstreamed).decode()) if self._unstreamed else self._assembly.assembled()
            return self._assembly.read(whole)
        except Exception:
            return None
