"""An error of dreamd's own, in the shape that the caller's SDK reads."""

import json
from enum import StrEnum, auto


class Provider(StrEnum):
    """Whose API a caller speaks."""

    OPENAI = auto()
    ANTHROPIC = auto()


_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


def error_body(provider: Provider | None, status: int, code: str, message: str) -> bytes:
    """With no provider it has Anthropic's shape, which OpenAI's SDKs read too."""
    if provider is Provider.OPENAI:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()
    kind = _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return json.dumps({"type": "error", "error": {"type": kind, "message": message}}).encode()
