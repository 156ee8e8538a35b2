"""Whose fault an error is: this segment's, or that of the account, key, model or server."""

import json
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd_server.memory.protocol import OUTAGE_REASONS, REJECTION_REASONS, Outage, Rejected
from dreamd_server.memory.summarizers import failures
from tests.chat import user
from tests.memory.summarizer.drafting import SECRET, TASK, draft
from tests.model_server import HANG_UP, NOTES, Reply, failure, notes


def anthropic(message, status=400, type="invalid_request_error"):
    return Reply({"type": "error", "error": {"type": type, "message": message}}, status)


def gemini(status, name, message, **fields):
    return Reply([{"error": {"code": status, "status": name, "message": message, **fields}}], status)


def openrouter(code, message="Provider returned error", status=None, **metadata):
    return Reply({"error": {"code": code, "message": message, "metadata": metadata}}, status or code)


def in_a_choice(reply):
    return Reply({"choices": [{"finish_reason": "error", "message": {"content": "<notes>Do"}, **reply.body}]})


def vllm(message, status=400):
    return Reply({"object": "error", "message": message, "type": "BadRequestError", "code": status}, status)


def problem(type, field, input):
    return {"type": type, "loc": ("body", field), "msg": "Not permitted", "input": input}


NO_CREDIT = anthropic("Your credit balance is too low to access the Anthropic API.")
OVERFLOW = anthropic("prompt is too long: 217000 tokens > 200000 maximum")
ERRORS = {
    "quota": [
        NO_CREDIT,
        anthropic("You have reached your specified API usage limits. You will regain access on 2027-01-01."),
        anthropic("You have reached your specified workspace API usage limits."),
        failure(400, code="billing_hard_limit_reached"),
        failure(400, code="budget_exceeded"),
        failure(400, "litellm.BadRequestError: OpenAIException - Budget has been exceeded! Current cost: 14"),
        failure(400, f"litellm.BadRequestError: AnthropicException - {json.dumps(NO_CREDIT.body)}. Model Group=a"),
        openrouter(402),
        openrouter(402, status=200),
    ],
    "auth": [
        gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
        gemini(400, "INVALID_ARGUMENT", "Renew it.", details=[{"reason": "API_KEY_INVALID"}]),
        gemini(403, "PERMISSION_DENIED", "The API is disabled."),
        anthropic("No access.", 403, "permission_error"),
        Reply({"statusCode": 401, "message": "Unauthorized."}, 401),
    ],
    "throttled": [
        gemini(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan."),
        failure(429, "Too many tokens, please wait before trying again."),
        openrouter(429, status=200),
        in_a_choice(openrouter(429)),
    ],
    "too long": [
        OVERFLOW,
        gemini(400, "INVALID_ARGUMENT", "The input token count (1200000) exceeds the maximum number of tokens."),
        openrouter(400, "This endpoint's maximum context length is 8192 tokens."),
        openrouter(400, raw=json.dumps(OVERFLOW.body), status=200),
        vllm("'max_tokens' or 'max_completion_tokens' is too large: 900. This model's maximum context length is 99"),
        vllm("The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        vllm("max_tokens must be at least 1, got -186."),
        failure(400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"),
        failure(500, "Context size has been exceeded."),
        Reply({"error": "prompt too long; exceeded max context length by 40 tokens"}, 400),
        failure(400, "litellm.ContextWindowExceededError: litellm.BadRequestError: in other words"),
    ],
    "input_refused": [
        failure(400, code="invalid_prompt"),
        failure(400, innererror={"code": "ResponsibleAIPolicyViolation"}),
        anthropic("Output blocked by content filtering policy"),
        gemini(400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
        openrouter(403, "Flagged.", reasons=["violence"], flagged_input="Your credit balance is too low"),
        openrouter(403, error_type="content_policy_violation", status=200),
        in_a_choice(openrouter(403, reasons=["violence"], flagged_input="x")),
        failure(400, "litellm.ContentPolicyViolationError: AzureException - no"),
    ],
    "bad_request": [
        failure(404, code="DeploymentNotFound"),
        failure(400, code="OperationNotSupported"),
        gemini(400, "FAILED_PRECONDITION", "User location is not supported for the API use."),
        openrouter(400, "acme/large is not a valid model ID"),
        failure(400, '"embedder" does not support chat'),
        failure(400, "{'error': '/chat/completions: Invalid model name passed in model=large.'}"),
        Reply({"detail": "Server is pinned to 'small'; requested 'large'."}, 400),
        Reply("<html>Blocked by the firewall</html>", 403),
    ],
    "server_error": [
        anthropic("Overloaded", 529, "overloaded_error"),
        failure(500, "model requires more system memory than is available"),
        failure(503, "The content filter is unavailable"),
        openrouter(502, status=200),
        in_a_choice(openrouter(502)),
    ],
}


def outcome(server, reply, messages=TASK):
    server.answer = lambda request: reply
    with pytest.raises((Outage, Rejected)) as caught:
        draft(messages)
    return "too long" if "too long" in str(caught.value) else caught.value.reason


@pytest.mark.parametrize(("reason", "reply"), [(reason, reply) for reason in ERRORS for reply in ERRORS[reason]])
def test_each_servers_errors_are_understood(server, reason, reply):
    assert outcome(server, reply) == reason


@pytest.mark.parametrize(
    "echo",
    [
        lambda text: failure(400, f"Invalid input: {text}"),
        lambda text: failure(400, f"Cannot process '{text}'"),
        lambda text: failure(400, f"litellm.BadRequestError: OpenAIException - Bad message: {text}"),
        lambda text: Reply({"detail": [problem("value_error", "messages", {"message": text, "code": text})]}, 422),
        lambda text: vllm(str([problem("value_error", "messages", text)])),
        lambda text: Reply(f"<html>{text}</html>", 400),
    ],
)
def test_what_an_error_echoes_of_the_prompt_decides_nothing(server, echo):
    said = [
        "Your credit balance is too low",
        "insufficient_quota",
        "Invalid API key",
        "maximum context length",
        "Unknown model",
        "Unsupported parameter: max_completion_tokens",
        json.dumps(NO_CREDIT.body),
    ]
    assert {outcome(server, echo(text), [user(text)]) for text in said} == {"input_refused"}
    assert len(server.requests) == len(said)


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, param="max_completion_tokens"),
        failure(400, "Unsupported parameter: 'max_completion_tokens' is not supported with this model."),
        failure(400, "Unrecognized request arguments supplied: seed, max_completion_tokens"),
        failure(400, 'json: unknown field "max_completion_tokens"'),
        failure(400, "`max_completion_tokens` must be less than or equal to 8000"),
        failure(400, "litellm.UnsupportedParamsError: acme does not support parameters: ['max_completion_tokens']"),
        anthropic("max_completion_tokens: Extra inputs are not permitted"),
        gemini(400, "INVALID_ARGUMENT", 'Invalid JSON payload received. Unknown name "max_completion_tokens": No.'),
        vllm(str([problem("extra_forbidden", "max_completion_tokens", 800)])),
        Reply({"message": {"detail": [problem("extra_forbidden", "max_completion_tokens", 800)]}}, 422),
        Reply({"detail": "Unexpected keys in the request: {'seed', 'max_completion_tokens'}"}, 422),
    ],
)
def test_each_servers_refusal_of_a_field_is_understood(server, refusal):
    server.answer = lambda request: refusal if "max_completion_tokens" in request.body else notes()
    assert draft() == NOTES


@pytest.mark.parametrize(
    ("reply", "reason", "wait"),
    [
        (failure(429, SECRET, headers={"Retry-After": "7"}), "throttled", 7),
        (failure(429, SECRET, headers={"Retry-After-Ms": "1500", "Retry-After": "2"}), "throttled", 1.5),
        (failure(429, SECRET, headers={"Retry-After": "soon"}), "throttled", 0),
        (failure(503, SECRET, headers={"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "server_error", 3_600),
        (failure(503, SECRET, headers={"Retry-After": "Fri, 01 Jan 99999 00:00:00 GMT"}), "server_error", 0),
        (failure(429, SECRET, details=[{"retryDelay": "38s"}]), "throttled", 38),
        (Reply({"choices": None}), "bad_response", 0),
        (Reply("", 503), "server_error", 0),
        (notes(SECRET, finish_reason="error"), "server_error", 0),
        (failure(429, SECRET, "insufficient_quota"), "quota", 300),
        (failure(401, f"Incorrect API key provided: {SECRET}"), "auth", 0),
        (failure(404, SECRET, "model_not_found"), "bad_request", 0),
        (failure(400, f"invalid model ID {SECRET}"), "bad_request", 0),
        (failure(500, SECRET), "server_error", 0),
        (Reply(f"<html>{SECRET}</html>", 502), "server_error", 0),
        (Reply(f"<html>{SECRET}</html>"), "bad_response", 0),
        (Reply("{" + SECRET, headers={"Content-Type": "application/json"}), "bad_response", 0),
        (Reply({"choices": None, "error": SECRET}), "server_error", 0),
        (Reply(SECRET, headers={"Content-Length": 999}), "server_error", 0),
        (HANG_UP, "server_error", 0),
    ],
)
def test_an_outage_is_classified_after_one_call_and_without_the_servers_text(server, reply, reason, wait):
    server.answer = lambda request: reply
    with pytest.raises(Outage) as caught:
        draft()
    assert (caught.value.reason, caught.value.retry_after_seconds) == (reason, wait)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == 1


KEYS = st.sampled_from(["error", "message", "detail", "code", "loc", "param", "metadata", "raw", "retryDelay"])
BODIES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None)
@given(st.integers(200, 599), BODIES)
def test_an_error_of_any_shape_gets_a_known_reason(status, body):
    assert failures.failure(status, body, {}, ["max_tokens"]).reason in OUTAGE_REASONS + REJECTION_REASONS
