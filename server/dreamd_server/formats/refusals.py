"""Reads a provider's refusal of a request that is too large: what there was too much of, and the figures it gives."""

import ast
import json
import re
from contextlib import suppress
from enum import Enum, auto

from msgspec import Struct

from dreamd_server.formats.error_body import OPENING, ErrorBody, read_error

TOO_LONG_CODES = (
    "context_length_exceeded exceed_context_size_error contextwindowexceedederror request_too_large"
    " string_above_max_length string_too_long model_max_prompt_tokens_exceeded"
)
# Each must match from the start of the message, so that it cannot match a prompt that the message goes on to quote.
TOO_LONG_MESSAGES = (
    rf"{OPENING}(?:context[_ ](?:length|size|window|limit)|maximum (?:model|prompt|allowed input) length)",
    r"(?:the )?(?:request|prompt|input)(?: is)? too (?:large|long)",
    r"(?:the )?(?:prompt (?:has|contains) \d+ tokens|(?:input|prompt) token count|input tokens exceed)",
    r"(?:the )?input \(\d+ tokens\) is too large",
    r"too many (?:input )?tokens in",
    r"input length and `max_tokens` exceed",
    r"'max_\w+'(?: or 'max_\w+')? is too large(?:: \d+)?\. This model's maximum context length",
    r"max_tokens must be at least 1, got -",  # vLLM subtracts the prompt from the context
    r"(?:invalid request: )?your request exceeded model token limit",
    r"please reduce the length of the messages",
    rf"{OPENING}range of input length should be",
)
_TOO_LONG = re.compile("|".join(TOO_LONG_MESSAGES), re.I)
_TOO_MANY_IMAGES = re.compile(
    rf"(?:messages[\w.]{{0,80}}: )?{OPENING}(?:too many images|too much media|many-image requests"
    r"|maximum number of images|number of images .{0,40}exceeds|contains \d+ images, exceeding|at most \d+ image)",
    re.I,
)
_IMAGE_LIMIT = re.compile(r"(?:> |maximum of |at most |up to |images \(|limit of |allowed(?: is|:) )(\d{1,4})\b", re.I)
_MANY_IMAGES = 20  # above this, Anthropic refuses large ones

_NUMBER = r"(\d{1,3}(?:,\d{3}){1,3}|\d{3,9})"
_WINDOW = re.compile(
    rf"(?:(?:maximum \w+(?: input)? length|context (?:length|size|window))(?: of| is)?(?: only)? \(?|limit(?: of|:)? "
    rf"|allowed \(|> |should be \[1, ){_NUMBER}\b(?! \+)|{_NUMBER} maximum context length",
    re.I,
)
_REPLY = re.compile(
    rf"(?:\+ |is too large: ){_NUMBER}|{_NUMBER} (?:(?:in|for) the (?:completion|output)|output tokens)", re.I
)
_STATUS = re.compile(r"(?:^|(?:code|status|HTTP|Error|\"):? )(4\d\d)\b(?! tokens)", re.I)
_MOST_CHARS = 16_384
_MOST_LEAD_IN_CHARS = 300
_LEAST_WINDOW = 1_000


class Excess(Enum):
    TOKENS = auto()
    IMAGES = auto()
    BYTES = auto()


class TooLarge(Struct, frozen=True):
    """A figure that the provider did not give is 0."""

    excess: Excess = Excess.TOKENS
    limit: int = 0  # of tokens, or of images
    input_tokens: int = 0
    reply_tokens: int = 0


def too_large(text: str, status: int = 0) -> TooLarge | None:
    """For an error's body, or an SDK's text of it. None if a shorter context would not help."""
    error = _read(text[:_MOST_CHARS])
    if _TOO_MANY_IMAGES.match(error.message):
        limit = _MANY_IMAGES if "many-image" in error.message else _figure(_IMAGE_LIMIT, error.message)
        return TooLarge(Excess.IMAGES, limit)
    is_too_many_bytes = 413 in (status, error.status) or "request_too_large" in error.codes
    if is_too_many_bytes and not re.search(r"token|context", error.message, re.I):
        return TooLarge(Excess.BYTES)
    if not (is_too_many_bytes or error.codes.intersection(TOO_LONG_CODES.split()) or _TOO_LONG.match(error.message)):
        return None
    if error.codes & {"string_above_max_length", "string_too_long"}:  # its figures are characters, of any field
        return TooLarge() if error.fields <= {"messages", "input"} or _is_of_a_message(error) else None
    return _with_figures(error.message)


def _is_of_a_message(error: ErrorBody) -> bool:
    return any(field.startswith(("messages[", "input[")) for field in error.fields)


def _read(text: str) -> ErrorBody:
    """An SDK puts the status, and perhaps the URL, ahead of the body. Python's prints the body as a dict."""
    lead_in, brace, rest = text.partition("{")
    status = _STATUS.search(lead_in[:_MOST_LEAD_IN_CHARS])
    body: object = text[status.end() :].lstrip(":- \n") if status else text
    if brace and len(lead_in) < _MOST_LEAD_IN_CHARS and (status or not lead_in.strip("[ \n")):
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            is_json = rest.lstrip().startswith('"')
            body = json.JSONDecoder().raw_decode(brace + rest)[0] if is_json else ast.literal_eval(brace + rest)
    error = read_error(body)
    error.status = error.status or (int(status[1]) if status else 0)
    return error


def _with_figures(message: str) -> TooLarge | None:
    window, reply = _figure(_WINDOW, message), _figure(_REPLY, message)
    if window < _LEAST_WINDOW:
        return TooLarge()
    if reply > window * 3 // 4:  # the caller must ask for a shorter reply
        return None
    others = {int(digits.replace(",", "")) for digits in re.findall(rf"\b{_NUMBER}\b", message)} - {window, reply}
    # Where a message gives the sum with the reply, it gives the input too, or the parts of that.
    largest = max(others, default=0)
    is_sum = largest - reply in others or (reply and largest > window and len(others) > 1)
    input_tokens = largest - reply if is_sum else largest
    return TooLarge(Excess.TOKENS, window, input_tokens if input_tokens + reply > window else 0, reply)


def _figure(pattern: re.Pattern[str], message: str) -> int:
    found = pattern.search(message)
    return int(found[found.lastindex or 0].replace(",", "")) if found else 0
