"""What each upstream's models take. Only a refusal is trusted to cut a request, since a table may be wrong."""

import threading

from cachetools import TTLCache
from genai_prices.data_snapshot import get_snapshot
from msgspec.structs import replace

from dreamd_server.core.room import REPLY_TOKENS, Limits
from dreamd_server.proxy.calls import Call
from dreamd_server.savings import listed_model

_MOST_MODELS = 1_000
_KEPT_SECONDS = 6 * 3_600  # then one more refusal shows whether it still holds
_LONG_CONTEXT_BETA = "context-1m"
_MOST_NAME_CHARS = 200


class Windows:
    def __init__(self) -> None:
        self._shown: TTLCache[tuple[object, ...], Limits] = TTLCache(_MOST_MODELS, _KEPT_SECONDS)
        self._guard = threading.Lock()
        get_snapshot()  # so that no call waits for it to load

    def limits(self, call: Call) -> Limits:
        """Some providers refuse a request that leaves the reply less than it asks for. Others just end the reply."""
        shown = self._known(call)
        asked, window = call.body.reply_tokens, shown.window or self.listed(call)
        reply = (asked or shown.reply) if shown.reply else min(asked or REPLY_TOKENS, window // 4)
        return replace(shown, reply=reply)

    def listed(self, call: Call) -> int:
        found = None if _has_long_context(call) else listed_model(call.body.model[:_MOST_NAME_CHARS])
        return (found and found[1].context_window) or 0

    def learn(self, call: Call, limits: Limits, counts_the_reply: bool) -> None:
        reply = limits.reply if counts_the_reply else self._known(call).reply
        with self._guard:
            self._shown[_key(call)] = replace(limits, reply=reply)

    def accepted(self, call: Call, input_tokens: int) -> None:
        if 0 < (shown := self._known(call)).window < input_tokens:
            self.learn(call, replace(shown, window=0), counts_the_reply=False)

    def _known(self, call: Call) -> Limits:
        with self._guard:
            return self._shown.get(_key(call)) or Limits()


def _key(call: Call) -> tuple[object, ...]:
    return call.tenant, call.upstream, call.body.model[:_MOST_NAME_CHARS], _has_long_context(call)


def _has_long_context(call: Call) -> bool:
    return _LONG_CONTEXT_BETA in call.headers.get("anthropic-beta", "")
