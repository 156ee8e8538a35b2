"""Room in the budget for what a framework sends to the model beside the context."""

import re

from .._errors import OverBudget

_DATA_URL = re.compile(r"data:[\w/+.=;-]{0,200};base64,")
_LEAST_BUDGET = 200  # the sidecar takes no less
_BYTES_A_TOKEN = 3  # errs high: English has about four
_MEDIA_TOKENS = 1_600
_STEP_TOKENS = 100  # so that a date in a prompt does not change the budget, which would rebuild the context


def estimate(value: object) -> int:
    if isinstance(value, str):
        return _MEDIA_TOKENS if _DATA_URL.match(value) else len(value.encode(errors="replace")) // _BYTES_A_TOKEN + 1
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(estimate, value)) if isinstance(value, list) else 0


def budget_beside(value: object, budget: int, name: str) -> int:
    """What is left for the context beside this text or JSON, which an error calls by that name."""
    tokens = -(-estimate(value) // _STEP_TOKENS) * _STEP_TOKENS
    if tokens and budget - tokens < _LEAST_BUDGET:
        raise OverBudget(f"{name} takes about {tokens} tokens, and the budget is {budget}; raise max_context_tokens")
    return budget - tokens
