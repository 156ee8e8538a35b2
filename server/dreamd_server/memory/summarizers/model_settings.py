"""The model's settings, read and checked at start-up."""

import json
import os
from importlib import resources
from typing import Any

from dreamd_server.core.safe_text import clean
from dreamd_server.errors import CannotStart
from dreamd_server.flag_files import text_of
from dreamd_server.settings import Settings

_OUR_FIELDS = ("model", "messages", "stream")
_KEY_FOR_A_KEYLESS_SERVER = "none"  # the SDK insists on one


def instructions(settings: Settings) -> str:
    if settings.model_prompt_file:
        return clean(_filled("--model-prompt-file", settings.model_prompt_file))
    return resources.files(__package__).joinpath("instructions.txt").read_text(encoding="utf-8").strip()


def key(settings: Settings) -> str:
    """Read at each call, so that a rotated key file takes effect at once."""
    if settings.model_key_file:
        origin, value = "--model-key-file", _filled("--model-key-file", settings.model_key_file)
    else:
        origin, value = "OPENAI_API_KEY", os.environ.get("OPENAI_API_KEY", "").strip()
    if not value and not os.environ.get("OPENAI_BASE_URL"):
        raise CannotStart("--model needs OPENAI_API_KEY or --model-key-file, or OPENAI_BASE_URL for a keyless server")
    if not (value.isascii() and value.isprintable()):
        raise CannotStart(f"{origin} must hold the key alone: one line of ASCII")
    return value or _KEY_FOR_A_KEYLESS_SERVER


def extra_fields(settings: Settings) -> dict[str, Any]:
    try:
        fields = json.loads(settings.model_extra or "{}")
    except json.JSONDecodeError as error:
        raise CannotStart(f"--model-extra is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise CannotStart('--model-extra must be a JSON object, such as {"reasoning_effort": "low"}')
    if ours := [name for name in _OUR_FIELDS if name in fields]:
        raise CannotStart(f"--model-extra cannot set `{ours[0]}`, which dreamd sets itself")
    return fields


def _filled(flag: str, path: str) -> str:
    text = text_of(flag, path).strip()
    if not text:
        raise CannotStart(f"{flag} {path} is empty")
    return text
