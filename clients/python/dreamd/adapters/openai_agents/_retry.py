"""Retries a model call that was refused as too long, through the runner's own retry policy.

A policy is the only hook that sees a model's error. The runner calls it only while no output has streamed, and repeats
nothing but the model call. It does not filter the input again, but reads it anew from the object that the filter
returned, so the policy puts the shorter input there.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from agents import ModelRetrySettings, ModelSettings, RetryDecision, RetryPolicy, RetryPolicyContext, RunConfig
from agents.run_config import CallModelData, ModelInputData

Filter = Callable[[CallModelData[Any]], Awaitable[ModelInputData]]
Shorten = Callable[[CallModelData[Any], Exception], Awaitable[bool]]

_UNLIMITED_RETRIES = 1_000_000  # the policy keeps the count, since each agent of a run may have a limit of its own


@dataclass(slots=True)
class _Filtered:
    given: CallModelData[Any]
    sent: ModelInputData
    is_shortened: bool = False


# The runner filters and retries a call in one task. Agents that run as tools share its config, in tasks of their own.
_filtered: ContextVar[_Filtered] = ContextVar("dreamd_filtered")


def retrying(config: RunConfig, session_filter: Filter, shorten: Shorten) -> RunConfig:
    settings, users_filter = config.model_settings or ModelSettings(), config.call_model_input_filter

    async def input_for(data: CallModelData[Any]) -> ModelInputData:
        fitted = await session_filter(data)
        if users_filter is None or users_filter == session_filter:
            return fitted
        changed = users_filter(replace(data, model_data=fitted))
        return await changed if inspect.isawaitable(changed) else changed

    async def remembering_filter(data: CallModelData[Any]) -> ModelInputData:
        sent = await input_for(data)
        _filtered.set(_Filtered(data, sent))
        return sent

    async def policy(failure: RetryPolicyContext) -> bool | RetryDecision:
        call = _filtered.get()
        if not call.is_shortened and await shorten(call.given, failure.error):
            shorter = await input_for(call.given)
            call.sent.input, call.sent.instructions, call.is_shortened = shorter.input, shorter.instructions, True
            return RetryDecision(retry=True, delay=0, reason="dreamd has shortened the context")
        users = call.given.agent.model_settings.resolve(settings).retry
        attempt = failure.attempt - call.is_shortened
        if not (users and users.policy and users.max_retries and attempt <= users.max_retries):
            return False
        users_policy: RetryPolicy = users.policy
        decision = users_policy(replace(failure, attempt=attempt, max_retries=users.max_retries))
        return await decision if inspect.isawaitable(decision) else decision

    retry = replace(settings.retry or ModelRetrySettings(), max_retries=_UNLIMITED_RETRIES, policy=policy)
    return replace(config, call_model_input_filter=remembering_filter, model_settings=replace(settings, retry=retry))
