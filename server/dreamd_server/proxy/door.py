"""One listener of the proxy: its settings, and what went through it. Importing this loads no HTTP library."""

import re
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from dreamd_server.errors import CannotStart
from dreamd_server.formats.wire.errors import Provider
from dreamd_server.proxy.calls import Attempt, Outcome

ANTHROPIC_URL, OPENAI_URL = "https://api.anthropic.com", "https://api.openai.com/v1"
# With these, users have their agents trust a company's own certificates.
EXTRA_AUTHORITIES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")
_BASE_URL = re.compile(r"https?://[^/?#@\\]+(/[^?#\\]*)?", re.IGNORECASE)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower().removesuffix(".") == "localhost"


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_dialable = bool(parts.hostname and parts.hostname.encode("idna")) and parts.port != 0
    except ValueError:
        return False
    return is_dialable and bool(_BASE_URL.fullmatch(url)) and url.isprintable() and " " not in url


@dataclass(frozen=True)
class Door:
    """Raises CannotStart for an upstream that is no base URL."""

    openai_upstream: str = ""  # as OpenAI's SDKs take it, usually with /v1
    anthropic_upstream: str = ""  # as Anthropic's take it, without
    labels: Mapping[str, str] = field(default_factory=dict)  # for the conversations that start here
    other_paths: Provider | None = None  # gets each request that shows no sign of being for the other provider
    tls: ssl.SSLContext | None = None
    prefix: str = field(default="", repr=False)  # such as /1f3a; each path must start with it, and is forwarded without
    on_tally: "Callable[[Tally], None]" = lambda tally: None  # after each change, on the event loop: it must not block

    def __post_init__(self) -> None:
        for provider, url in ((Provider.OPENAI, self.openai_upstream), (Provider.ANTHROPIC, self.anthropic_upstream)):
            if url and not _is_base_url(url):  # it may hold a password, so it is not quoted
                raise CannotStart(
                    f"--{provider}-upstream must be an http:// or https:// base URL, with no user, query or fragment"
                )

    def upstream(self, provider: Provider) -> str:
        return (self.openai_upstream if provider is Provider.OPENAI else self.anthropic_upstream).rstrip("/")


@dataclass
class Tally:
    """Model calls, without those that only count tokens. All but `calls` is of those that the provider accepted."""

    calls: int = 0
    compacted: int = 0
    history_tokens: int = 0
    context_tokens: int = 0
    fell_back: int = 0
    is_outgrown: bool = False  # in any of them

    def add_accepted(self, attempt: Attempt) -> None:
        self.compacted += attempt.body is not None
        self.history_tokens += attempt.history_tokens
        self.context_tokens += attempt.context_tokens
        self.fell_back += attempt.outcome in (Outcome.FAILED_OPEN, Outcome.ORIGINAL)
        self.is_outgrown |= attempt.is_outgrown
