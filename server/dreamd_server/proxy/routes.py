"""Which upstream a request is for. A key must never reach the other provider, so a doubtful request is refused."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from msgspec import Struct

from dreamd_server.formats import Format
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.door import ANTHROPIC_URL, Door
from dreamd_server.proxy.faults import Fault

_MODEL_CALLS = {
    "/v1/chat/completions": Format.OPENAI_CHAT,
    "/v1/responses": Format.OPENAI_RESPONSES,
    "/v1/messages": Format.ANTHROPIC,
}
_COUNTS = {"/v1/responses/input_tokens": Format.OPENAI_RESPONSES, "/v1/messages/count_tokens": Format.ANTHROPIC}
_OWN_PATHS = {
    Provider.ANTHROPIC: re.compile(r"/v1/(messages|complete)(/|$)"),
    Provider.OPENAI: re.compile(
        r"/v1/(chat|responses|completions|conversations|embeddings|moderations|audio|images|videos|realtime"
        r"|batches|uploads|vector_stores|containers|fine_tuning)(/|$)"
    ),
}
_ANTHROPIC_WITHOUT_VERSION = re.compile(r"/(messages|files|skills)(/|$)")
_OPENAI_SDK = re.compile(r"(Async)?OpenAI\w*/")
_PARENT_SEGMENT = re.compile(r"[/\\]\.\.([/\\;]|$)")


class Route(Struct, frozen=True):
    upstream: str  # its base URL
    path: str  # below that, with the query, as the caller encoded them
    format: Format | None  # None unless it is a model call
    only_counts: bool


def provider_of(door: Door, target: str, headers: Mapping[str, str]) -> Provider | None:
    path = target.partition("?")[0]
    for provider, own in _OWN_PATHS.items():
        if own.match(path):
            return provider
    bearer = headers.get("Authorization", "")
    if "anthropic-version" in headers or bearer.startswith("Bearer sk-ant-"):
        return Provider.ANTHROPIC
    if _OPENAI_SDK.match(headers.get("User-Agent", "")) or any(name.lower().startswith("openai-") for name in headers):
        return Provider.OPENAI
    if door.other_paths:
        return door.other_paths
    if "x-api-key" in headers:
        return None if door.openai_upstream else Provider.ANTHROPIC
    if not door.anthropic_upstream:
        return Provider.OPENAI
    # Anthropic's callers name its version, so a bare key may be OpenAI's.
    return None if door.openai_upstream or bearer or "api-key" in headers else Provider.ANTHROPIC


def route(door: Door, provider: Provider | None, method: str, target: str) -> Route:
    path = target.partition("?")[0]
    if not path.startswith("/") or _PARENT_SEGMENT.search(unquote(unquote(path))):
        raise Fault("bad_path", "the path must start with / and must not hold ..")
    if provider is None:
        raise Fault("no_upstream", "neither the path nor the headers tell which provider this request is for")
    if not (upstream := door.upstream(provider)):
        raise Fault("no_upstream", f"this request needs DREAMD_{provider.upper()}_UPSTREAM, which is not set")
    if provider is Provider.OPENAI:
        if not path.startswith("/v1/"):
            raise Fault("no_upstream", "for OpenAI's API, the base URL that leads to the proxy must end in /v1")
        target = target.removeprefix("/v1")
    elif upstream == ANTHROPIC_URL and _ANTHROPIC_WITHOUT_VERSION.match(path):
        # The Vercel AI SDK adds /v1 to Anthropic's own URL, but not to the one that stands in for it.
        path, target = f"/v1{path}", f"/v1{target}"
    format = (_MODEL_CALLS.get(path) or _COUNTS.get(path)) if method == "POST" else None
    return Route(upstream, target, format, only_counts=path in _COUNTS)
