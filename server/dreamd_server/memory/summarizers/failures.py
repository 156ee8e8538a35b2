"""What a server's error means for the job. Its body is read here and goes no further: it may quote the prompt."""

import re
import time
from collections.abc import Collection, Mapping
from email.utils import mktime_tz, parsedate_tz

from dreamd_server.memory.protocol import Outage, Rejected

_QUOTA_SECONDS = 300.0
_LONGEST_WAIT_SECONDS = 3_600.0
_TOO_LONG = re.compile(
    r"context[_ ](?:length|size|window)|request too large|prompt is too long|the prompt has \d+ tokens"
    r"|input (?:is too long|token count)|too many (?:input )?tokens in|maximum (?:model|prompt) length",
    re.I,
)
_FILTERED = re.compile(r"content[_ ](?:filter|policy|management)|moderation|invalid_prompt", re.I)
_NO_QUOTA = re.compile(r"insufficient_quota|credit balance|billing_hard_limit", re.I)
_BAD_KEY = re.compile(r"api[_ ]key", re.I)
_BAD_MODEL = re.compile(
    r"model_not_found|(?:invalid|unknown|no such) model|model.{0,100}(?:not found|not exist|not a valid)|pinned to",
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


def failure(status: int, body: str, headers: Mapping[str, str], fields: Collection[str]) -> Rejected | Outage:
    """`fields` are the optional ones that the request had."""
    body, http, wait = body[:4_000], f"(HTTP {status})", _retry_after(headers)
    if status == 402 or _NO_QUOTA.search(body):
        return Outage("quota", f"the model's account is out of quota {http}", max(wait, _QUOTA_SECONDS))
    if status == 413 or _TOO_LONG.search(body):
        return TooLong(f"the prompt is too long for the model {http}")
    if status < 500 and _FILTERED.search(body):
        return Rejected("input_refused", f"the model's content filter refused this segment {http}")
    if status == 429:
        return Outage("throttled", f"the model's server is throttling requests {http}", wait)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(body)):
        return Outage("auth", f"the model's server refused the key {http}")
    if status in (408, 504):
        return Outage("timeout", f"the model's server timed out {http}", wait)
    if status >= 500:
        return Outage("server_error", f"the model's server failed {http}", wait)
    if status in (400, 422) and (field := next((field for field in fields if field in body), None)):
        return RefusedField(status, field)
    if status in (400, 422) and not _BAD_MODEL.search(body):
        # Taken to be about this input: as an outage, one odd segment would hold up every session for good.
        return Rejected("input_refused", f"the model's server refused this segment {http}")
    return Outage("bad_request", f"the model's server refused the request {http}; check --model and OPENAI_BASE_URL")


def _retry_after(headers: Mapping[str, str]) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", value):
            return min(float(value) * unit, _LONGEST_WAIT_SECONDS)
        if date := parsedate_tz(value):
            return min(max(0, mktime_tz(date) - time.time()), _LONGEST_WAIT_SECONDS)
    return 0
