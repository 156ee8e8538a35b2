"""Runs of moves that bring a rule into play, and that moves at random would seldom line up.

The first choice of each step is enough for that, so no story depends on a lucky seed.
"""

from typing import NamedTuple

from hypothesis import strategies as st

from tests.core.speakers import ANTHROPIC, CHAT, RESPONSES, SPEAKERS
from tests.model import moves
from tests.model.moves import move

RULE = "rule"  # a step that starts with it names a method of the machine, and its arguments
_COMPACT = (RULE, "compact_and_run_the_jobs")
_REPORT = (RULE, "append", [("answer", 3, False)], None, True, True)  # an answer that comes with its usage


class Story(NamedTuple):
    speaker: object
    steps: st.SearchStrategy
    policy: dict  # of a session that opens with it
    needs_a_sync: bool = False  # and a system prompt


def _steps(*steps):
    return st.tuples(*(step if isinstance(step, st.SearchStrategy) else st.just(step) for step in steps))


def _mostly(step, other=moves.any_move):
    return moves.mostly.flatmap(lambda is_kept: st.just(step) if is_kept else other)


def _marked(*lifetimes):
    return _mostly(("user", 3, lifetimes), move("user", st.just(3), _lifetimes))


def _shown(*sizes):
    return _mostly(("user", 3, (), sizes), move("user", st.just(3), st.just(()), _images))


def _call(first=""):
    return move("calls", st.integers(1, 2), st.just(False), moves.thinks, st.just(False), st.just(first))


def _job_result(is_last, images=()):
    return _mostly(("job_result", 60, is_last, True, images), moves.job_result)


def _state(choice):
    return _mostly(("state", choice), moves.state)


_lifetimes = st.lists(st.sampled_from(["", "5m", "1h"]), max_size=5)
_images = st.lists(st.sampled_from([0, 700, 3_000]), max_size=4)
_ask, _long_ask = ("user", 3), _mostly(("user", 700))
_answer = move("answer", st.just(3), moves.thinks)
_thought = move("answer", st.just(3), st.sampled_from(["thinking_blocks", "reasoning_details"]))
_result, _screenshot = ("results", 99, 60, False, False), ("results", 99, 5, False, False, (), (700,))
_pinned = _mostly(("pin", "plan", "user", 3, ("1h",), (0,)), moves.pin)
_another_task = (_ask, _answer, _mostly(_COMPACT))

_markers = _steps(_pinned, _marked(""), _thought, _marked("1h"), _thought, _marked("", "1h"), _pinned, _marked(""))
_media = _steps(
    *(_pinned, _shown(700), _answer, _shown(700), _call(), _screenshot, _shown(700), _answer),
    *(_shown(0, 0, 0, 0), _answer, _mostly(_COMPACT), _shown(3_000)),
)
_window = _steps(
    *(_long_ask, _REPORT, _long_ask, _call(), moves.all_results, _REPORT, _long_ask, _answer, _long_ask),
    *(move(RULE, st.just("hand_back_a_refusal"), moves.mostly), _REPORT, _long_ask),
)
_jobs = _steps(
    *(_ask, _call("job"), _result, _answer, _ask, _job_result(False), _answer, _job_result(True, (0,))),
    *(_ask, _call("job"), _result, _answer, *_another_task, _job_result(True, (0,))),
)
_states = _steps(
    *(_state(0), _ask, _state(3), _state(4), _answer, _state(5), _state(1), _ask, _mostly(("system", 3)), _answer),
    *(*_another_task, _state(2), _ask),
)
_tabs = _steps(_ask, _call("tab"), _result, _call("tab"), _mostly(("user", 5_000)), moves.late_results, _answer)
_unsigned = _mostly(("summary", False, True), moves.summary)
_summaries = _steps(
    *(_ask, _state(2), _unsigned, _ask, _pinned, moves.summary, *_another_task),
    *(_ask, _state(5), _mostly(("summary", True, True)), _ask),
)
_pin_and_summary = _steps(_ask, _pinned, _mostly(("summary", False, False), moves.summary), _ask)
_approval = _mostly(("approve", True), moves.approve)
_approvals = _steps(
    *(_ask, ("ask_approval",), _mostly(("answer", 3, False)), _ask, _mostly(("broken_off",)), _approval),
    *(_answer, _mostly(_COMPACT), _ask, moves.referenced_round),
    *(("calls", 2, False, False), ("ask_approval",), ("results", 1, 5, False, False), ("approve", False), _result),
)
_read = (("read",), _mostly(("file", 60, True)))
_tools = _steps(_ask, ("tool_search",), ("found_tool",), *_read, _answer, *_another_task, _ask, *_read)
_gateway = _steps(_ask, ("broken_off",), _ask, _thought, _ask, _thought, _mostly(_COMPACT), _ask, _mostly(_COMPACT))
_syncs = _steps(
    *(_ask, _answer, *_another_task, (RULE, "change_the_prompt", 60, False), _ask, _answer, (RULE, "trim", 1, 1)),
    (RULE, "return_to_a_branch", 1, 0, True, [_ask]),
)

_ROOMY = {"max_context_tokens": 20_000, "model_window_tokens": 0}
_TOLD = {
    "markers": ((CHAT, ANTHROPIC), _markers, {}),
    "many images": (SPEAKERS, _media, _ROOMY | {"max_context_images": 3, "max_context_bytes": 20_000_000}),
    "large images": ((RESPONSES,), _media, _ROOMY | {"max_context_images": 20, "max_context_bytes": 3_000}),
    "window": ((CHAT, ANTHROPIC), _window, _ROOMY | {"model_window_tokens": 3_000}),
    "jobs": ((RESPONSES, ANTHROPIC), _jobs, {"max_context_tokens": 4_000}),
    "state": ((RESPONSES, ANTHROPIC), _states, {}),
    "tabs": ((ANTHROPIC,), _tabs, {}),
    "summaries": ((ANTHROPIC,), _summaries, {}),
    "pin and summary": ((ANTHROPIC,), _pin_and_summary, {}),
    "approvals": ((RESPONSES,), _approvals, {}),
    "tools": ((RESPONSES, ANTHROPIC), _tools, {"max_context_tokens": 4_000}),
    "gateway": ((CHAT,), _gateway, {}),
}
ALL = {
    f"{name} in {speaker.format.name}": Story(speaker, steps, policy)
    for name, (speakers, steps, policy) in _TOLD.items()
    for speaker in speakers
}
ALL["syncs in OPENAI_CHAT"] = Story(CHAT, _syncs, {}, needs_a_sync=True)
