"""Every setting of the server. Each is a flag of `dreamd serve` and a DREAMD_* variable."""

from dataclasses import dataclass, field, fields
from typing import Any

from dreamd_server.core.policy import RANGES, Policy

_POLICY = Policy()


def _setting(default: Any, help: str, **limits: Any) -> Any:
    """`limits` may hold `least`, `most`, `choices`, `secret` and `may_be_empty`."""
    return field(default=default, repr=not limits.get("secret"), metadata={"help": help, **limits})


def _policy_default(name: str, help: str) -> Any:
    least, most = RANGES[name]
    return _setting(getattr(_POLICY, name), f"Default for new sessions: {help}", least=least, most=most)


@dataclass(frozen=True)
class Settings:
    listen: str = _setting("127.0.0.1:50051", "gRPC address: HOST:PORT or unix:PATH. Beyond loopback it needs a token.")
    ops_listen: str = _setting(
        "127.0.0.1:9464", "HTTP address of /metrics, /healthz and /readyz. Off if empty.", may_be_empty=True
    )
    store: str = _setting(
        "dreamd.db", "A SQLite path, `memory`, or a postgresql:// URL.", secret=True, may_be_empty=True
    )
    memory_store_mb: int = _setting(1024, "Size at which the `memory` store refuses appends.", least=1)
    cache_mb: int = _setting(96, "RAM for sessions in recent use.", least=1)
    session_ttl: str = _setting("", "Delete sessions unchanged for this long, such as 30d or 12h. Off if empty.")
    tokenizer: str = _setting("o200k_base", "`estimate` needs no vocabulary.", choices=("o200k_base", "estimate"))

    proxy_listen: str = _setting("", "HTTP address of the proxy: HOST:PORT. Off if empty.")
    openai_upstream: str = _setting("", "Where the proxy sends OpenAI calls: a base URL, usually ending in /v1.")
    anthropic_upstream: str = _setting("", "Where the proxy sends Anthropic calls: a base URL, without /v1.")
    proxy_ttl: str = _setting(
        "30d", "Delete proxied conversations idle for this long. Off if empty.", may_be_empty=True
    )

    token: str = _setting("", "Callers must present this token.", secret=True)
    token_file: str = _setting("", "A file that holds the token.")
    tenant: str = _setting("default", "The tenant of callers with that token, or of all if no token is set up.")
    tenants_file: str = _setting("", "A file of `TENANT TOKEN` lines, reread when it changes.")
    tls_cert: str = _setting("", "PEM certificate chain; turns TLS on.")
    tls_key: str = _setting("", "PEM private key of the certificate.")
    tls_client_ca: str = _setting("", "PEM authority that callers' certificates must be signed by.")

    workers: int = _setting(4, "Compactor threads. One more is kept for a tenant that has none.", least=1, most=256)
    lease_seconds: float = _setting(30.0, "How soon a dead server's job is taken over.", least=0.1)
    model: str = _setting("", "The OpenAI-compatible model that writes notes. Built-in summariser if empty.")
    model_key_file: str = _setting("", "A file that holds the model's key, reread when it changes.")
    model_input_tokens: int = _setting(48_000, "The largest prompt; longer segments are split.", least=1_000)
    model_timeout_seconds: float = _setting(180.0, "The deadline of one model call.", least=0.1)
    model_extra: str = _setting("", "A JSON object of extra request fields.", secret=True)
    model_prompt_file: str = _setting("", "A file whose text replaces the summariser's instructions.")

    max_context_tokens: int = _policy_default("max_context_tokens", "the budget.")
    window_tokens: int = _policy_default("window_tokens", "the size of a window.")
    dream_tokens: int = _policy_default("dream_tokens", "the least history that is compacted after a task.")
    memory_tokens: int = _policy_default("memory_tokens", "the largest memory.")
    keep_tasks: int = _policy_default("keep_tasks", "finished tasks that stay whole.")
    model_window_tokens: int = _policy_default("model_window_tokens", "the model's window; 0 follows the budget.")
    max_context_images: int = _policy_default("max_context_images", "the most images in a context.")
    max_context_bytes: int = _policy_default("max_context_bytes", "the most bytes of media in a context.")

    @property
    def policy(self) -> Policy:
        return _POLICY.changed({f.name: getattr(self, f.name) for f in fields(self) if f.name in RANGES})
