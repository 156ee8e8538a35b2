"""What each upstream's models are thought to take: from a refusal in any conversation, or else from a table.

That only has checkpoints adopted sooner. A request is cut on nothing but a refusal in its own conversation, since
dreamd's count of it is a guess until then, and since callers of one model may have different windows.
"""

import threading
from hashlib import sha256

from cachetools import TTLCache
from genai_prices.data_snapshot import get_snapshot

from dreamd_server.proxy.calls import AgentCall
from dreamd_server.savings import listed_model

_MOST_MODELS = 1_000
_KEPT_SECONDS = 6 * 3_600
_LONG_CONTEXT_BETA = "context-1m"
_MOST_NAME_CHARS = 200


class Windows:
    def __init__(self) -> None:
        self._shown: TTLCache[bytes, int] = TTLCache(_MOST_MODELS, _KEPT_SECONDS)
        self._guard = threading.Lock()
        get_snapshot()  # so that no call waits for it to load

    def expected(self, call: AgentCall) -> int:
        """0 if nothing is known."""
        found = None if _has_long_context(call) else listed_model(call.body.model[:_MOST_NAME_CHARS])
        with self._guard:
            return self._shown.get(model_key(call)) or (found and found[1].context_window) or 0

    def learn(self, call: AgentCall, window: int) -> None:
        with self._guard:
            self._shown[model_key(call)] = window

    def accepted(self, call: AgentCall, input_tokens: int) -> None:
        if 0 < self.expected(call) < input_tokens:
            self.learn(call, 2 * input_tokens)  # all that is known is that it holds more


def model_key(call: AgentCall) -> bytes:
    """Tells apart what may have different limits."""
    name = (call.tenant, call.upstream, call.body.model, _has_long_context(call))
    return sha256(ascii(name).encode()).digest()[:8]


def _has_long_context(call: AgentCall) -> bool:
    return _LONG_CONTEXT_BETA in call.headers.get("anthropic-beta", "")
