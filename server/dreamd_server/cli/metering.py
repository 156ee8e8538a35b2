"""What a run of model calls costs with dreamd, against sending the full history each time."""

import time
from dataclasses import dataclass, field
from typing import Any

import dreamd
from dreamd_server.cli.replaying.figures import ModelCall
from dreamd_server.core.billing import Side

_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.25


@dataclass
class Meter:
    """Records the contexts that one session sends to its model."""

    calls: list[ModelCall] = field(default_factory=list)
    _previous: list[tuple[Any, int]] = field(default_factory=list)

    def record(self, context: dreamd.Context) -> None:
        usage, tokens = context.usage, context.tokens
        parts = [(context.system, usage.context_tokens - sum(tokens)), *zip(context.messages, tokens, strict=True)]
        cached = 0
        for old, new in zip(self._previous, parts, strict=False):
            if old != new:
                break
            cached += new[1]
        cached_history = self.calls[-1].history_tokens if self.calls else 0
        self.calls.append(
            ModelCall(
                context.last_sequence,
                usage.history_tokens,
                usage.context_tokens,
                cached_history,
                cached,
                Side(usage.history_tokens, cached_history, usage.history_tokens - cached_history),
                Side(usage.context_tokens, cached, usage.context_tokens - cached),
            )
        )
        self._previous = parts


def settle(session: dreamd.Session) -> dreamd.SessionInfo:
    """Stands in for the seconds that a model or a person takes: waits until compaction is done or held up."""
    pause = _POLL_SECONDS
    while (info := session.info()).pending_checkpoints and not info.last_error:
        time.sleep(pause)
        pause = min(pause * 1.2, _LONGEST_POLL_SECONDS)
    return info
