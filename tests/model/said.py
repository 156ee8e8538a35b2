"""One message of the simple model, with the state of the conversation after it."""

import json
from dataclasses import dataclass, field
from itertools import count

from tests.model import oracle

FINISHED, RUNNING, AWAITING_OUTPUT = "finished", "running", "awaiting output"
_MOST_ADDED_TOKENS = 45  # to a message or a call: its frame, and a filler or the quotes around a late result
_OPAQUE_REASONING_TOKENS = 200
_KEYS = count()


@dataclass
class Said:
    kind: str  # user, system, pin, state, answer, calls, pause, reasoning, hosted, reference or results
    message: dict
    marks: list  # texts that no other message has
    pin: str = ""
    text: str = ""  # of a user, a system message or a pin
    calls: tuple = ()
    answers: tuple = ()
    late: tuple = ()  # results that come outside their call's round
    starts: tuple = ()  # calls that keep running, or requests for approval
    ends: tuple = ()
    has_user_text: bool = False
    thought: str = ""
    is_bound: bool = False  # its thought holds only behind the request that it was made from
    summary: str = ""  # the mark of the provider's own
    loads: str = ""  # the name of a tool
    points_at: str = ""  # the mark of an earlier output
    extra_tokens: int = 0  # beyond its text
    key: str = field(default_factory=lambda: str(next(_KEYS)))
    # After it:
    waiting: tuple = ()
    abandoned: tuple = ()
    search: str = ""  # a server tool's call that awaits its result
    speaker: str = ""
    phase: str = FINISHED
    tasks: tuple = ()
    json: str = field(init=False)

    def __post_init__(self):
        self.json = json.dumps(self.message)

    @property
    def is_from_model(self):
        return self.kind in ("answer", "calls", "pause", "reasoning", "hosted")

    @property
    def is_approval(self):
        """The caller's, though it stands among the items of a reply."""
        return self.message.get("type") == "mcp_approval_response"

    @property
    def takes_a_turn(self):
        return self.kind not in ("system", "pin", "state", "reference")

    @property
    def images(self):
        return oracle.images(self.json)

    @property
    def most_tokens(self):
        added = _MOST_ADDED_TOKENS * (max(len(self.calls + self.answers + self.late), 1) + len(self.images))
        return (
            oracle.tokens(self.json) + added + self.extra_tokens + _OPAQUE_REASONING_TOKENS * (self.kind == "reasoning")
        )
