"""Reads a file that a flag names."""

from pathlib import Path

from dreamd_server.errors import CannotStart


def text_of(flag: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CannotStart(f"cannot read {flag} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CannotStart(f"{flag} {path} is not UTF-8; save it as UTF-8") from None
