"""What a server's error means for the job. Its body goes no further than this: it may quote the prompt.

The status and the error's codes decide first. Then come patterns that are anchored at the start of its message, so that
they cannot match a prompt that it goes on to quote. `throttled`, `quota` and `auth` hold up every session, so an error
that may be about one segment never gets these reasons.
"""

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto

from dreamd_server.formats.error_body import OPENING, ErrorBody, read_error
from dreamd_server.formats.refusals import TOO_LONG_CODES, TOO_LONG_MESSAGES
from dreamd_server.memory.protocol import Outage, Rejected

_QUOTA_SECONDS = 300.0
_LONGEST_WAIT_SECONDS = 3_600.0


class _Cause(Enum):
    QUOTA = auto()
    KEY = auto()
    TOO_LONG = auto()
    FILTER = auto()
    SETUP = auto()  # of the model or the server


_BY_STATUS = {402: _Cause.QUOTA, 413: _Cause.TOO_LONG}
_BY_CODE = {
    _Cause.QUOTA: "insufficient_quota billing_hard_limit_reached billing_not_active billing_error budget_exceeded",
    _Cause.TOO_LONG: TOO_LONG_CODES,
    _Cause.FILTER: "content_filter content_policy_violation contentpolicyviolationerror responsibleaipolicyviolation"
    " invalid_prompt cyber_policy refusal",
    _Cause.KEY: "invalid_api_key api_key_invalid authentication_error permission_error permission_denied"
    " account_deactivated unsupported_country_region_territory",
    _Cause.SETUP: "model_not_found deploymentnotfound operationnotsupported failed_precondition unsupported_value",
}
_BY_MESSAGE = {
    _Cause.QUOTA: (
        r"your credit balance is too low",
        r"you have reached your specified (?:\w+ )?API usage limits",
        r"budget has been exceeded",
    ),
    _Cause.KEY: (
        r"API key (?:not valid|expired)",
        r"(?:incorrect|invalid|please pass a valid) API key",
        r"this organization has been disabled",
    ),
    _Cause.TOO_LONG: TOO_LONG_MESSAGES,
    _Cause.FILTER: (rf"{OPENING}(?:content[_ ](?:filter|policy|management)|requires moderation)",),
    _Cause.SETUP: (
        r"(?:invalid|unknown|no such) model",
        r"(?:the )?model(?::? \S+)? (?:is |was )?(?:not found|does not exist|required)",
        r"\S+ (?:is not a valid model|does not support chat)",
        r"server is pinned to",
        r"(?:you passed in model=\S+ )?there are no healthy deployments",
        r"LLM provider not provided",
        r"system role not supported|developer instruction is not enabled",
        rf"{OPENING}chat template",
    ),
}
_NAMES = r"(?:[\s:\[{('\"`,]+[\w.]+['\"`]?(?=[,\]})]))*[\s:\[{('\"`,]*[\w.]*"
_NAMING_FIELDS = re.compile(
    rf"{OPENING}\b(?:param(?:eter)?s?|fields?|arguments?|keys|property|unknown name|unsupported value)\b"
    rf"[\w ]{{0,30}}{_NAMES}|['\"`]?{OPENING}",
    re.I,
)


class TooLong(Rejected):
    """A smaller prompt may succeed."""

    def __init__(self, text: str, tokens_read: int = 0) -> None:
        super().__init__("input_refused", text)
        self.tokens_read = tokens_read


class RefusedField(Outage):
    def __init__(self, status: int, field: str) -> None:
        super().__init__("bad_request", f"the model's server refuses the request field `{field}` (HTTP {status})")
        self.field = field


def failure(status: int, body: object, headers: Mapping[str, str], fields: Collection[str]) -> Rejected | Outage:
    """`body` is parsed JSON or text. `fields` are the optional ones that the request had."""
    error = read_error(body)
    if status < 300:  # a gateway that has begun its reply can give the real status only in the body
        status = error.status or status
    cause, http, wait = _cause(status, error), f"(HTTP {status})", _retry_after(headers, error)
    if cause is _Cause.QUOTA:
        return Outage("quota", f"the model's account is out of quota {http}", max(wait, _QUOTA_SECONDS))
    if cause is _Cause.KEY or status == 401:
        return Outage("auth", f"the model's server refused the key {http}")
    if cause is _Cause.TOO_LONG:
        return TooLong(f"the prompt is too long for the model {http}")
    if status == 429:
        return Outage("throttled", f"the model's server is throttling requests {http}", wait)
    if cause is _Cause.FILTER:
        return Rejected("input_refused", f"the model's content filter refused this segment {http}")
    if status in (408, 504):
        return Outage("timeout", f"the model's server timed out {http}", wait)
    if status >= 500 or status < 300:
        return Outage("server_error", f"the model's server failed {http}", wait)
    if status == 403:  # firewalls and guardrails give it for what a prompt says
        return Outage("bad_request", f"the model's server forbids the request {http}; check the key's rights")
    if status in (400, 422) and (field := _refused_field(error, fields)):
        return RefusedField(status, field)
    if status in (400, 422) and cause is not _Cause.SETUP:
        return Rejected("input_refused", f"the model's server refused this segment {http}")
    return Outage("bad_request", f"the model's server refused the request {http}; check --model and OPENAI_BASE_URL")


def _cause(status: int, error: ErrorBody) -> _Cause | None:
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    for cause, codes in _BY_CODE.items():
        if error.codes.intersection(codes.split()):
            return cause
    for cause, patterns in _BY_MESSAGE.items():
        # A server that is failing may well speak of its own filter or key.
        if (status < 500 or cause is _Cause.TOO_LONG) and re.match("|".join(patterns), error.message, re.I):
            return cause
    return None


def _refused_field(error: ErrorBody, fields: Collection[str]) -> str | None:
    naming = _NAMING_FIELDS.match(error.message)
    named = error.fields.union(re.findall(r"\w+", naming[0] if naming else ""))
    return next((field for field in fields if field in named), None)


def _retry_after(headers: Mapping[str, str], error: ErrorBody) -> float:
    given = ((headers.get("retry-after-ms", ""), 0.001), (headers.get("retry-after", ""), 1), (error.retry_delay, 1))
    for value, unit in given:
        if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", value):
            return min(float(value) * unit, _LONGEST_WAIT_SECONDS)
        with suppress(ValueError, OverflowError):  # a year out of range
            if date := parsedate_tz(value):
                return min(max(0, mktime_tz(date) - time.time()), _LONGEST_WAIT_SECONDS)
    return 0
