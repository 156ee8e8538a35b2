"""Reads a provider's figures for one model call."""

import re

from msgspec import Struct

from dreamd_server.formats.json_text import Json

MOST_TOKENS = 10**9
_MODEL_NAME = re.compile(r"[!-~]{1,128}")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "compaction")
_HOSTED_CALLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")


class ReportedUsage(Struct, frozen=True, array_like=True):
    input_tokens: int = 0  # all of them, cached or not
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    is_one_pass: bool = True  # if not, the provider ran tools in between, and `input_tokens` is the sum of its passes
    model: str = ""
    is_long_lived: bool = False  # its cache writes last an hour, and cost more


def read_usage(usage: Json, reply: list[Json] | None = None, model: object = "") -> ReportedUsage:
    """For the `usage` of any format. A figure that is missing or is no count is 0."""
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    details = details if isinstance(details, dict) else {}
    read = _count(usage, "cache_read_input_tokens", "prompt_cache_hit_tokens") or _count(details, "cached_tokens")
    written = _count(usage, "cache_creation_input_tokens") or _count(details, "cache_write_tokens")
    total = _count(usage, "prompt_tokens")
    if not total:  # Anthropic alone leaves the cached tokens out of its figure
        total = _count(usage, "input_tokens") + _count(usage, "cache_read_input_tokens")
        total += _count(usage, "cache_creation_input_tokens")
    tool_use, passes = usage.get("server_tool_use"), usage.get("iterations")
    is_several = (
        (isinstance(tool_use, dict) and any(tool_use.values()))
        or (isinstance(passes, list) and len(passes) > 1)
        or any(map(_ran_a_hosted_tool, reply or ()))
    )
    lifetimes = usage.get("cache_creation")
    is_long_lived = isinstance(lifetimes, dict) and 2 * _count(lifetimes, "ephemeral_1h_input_tokens") > written
    output = _count(usage, "completion_tokens", "output_tokens")
    read = min(read, total)
    return ReportedUsage(
        total, output, read, min(written, total - read), not is_several, model_name(model), is_long_lived
    )


def model_name(given: object) -> str:
    """Empty unless it looks like one, since it is stored and shown."""
    return given if isinstance(given, str) and _MODEL_NAME.fullmatch(given) else ""


def usage_in(response: Json) -> ReportedUsage | None:
    """None unless this is a whole response with usage."""
    if not isinstance(usage := response.get("usage"), dict):
        return None
    output = response.get("output")
    items = [item for item in output if isinstance(item, dict)] if isinstance(output, list) else [response]
    found = read_usage(usage, items, response.get("model"))
    return found if found.input_tokens else None


def _ran_a_hosted_tool(message: Json) -> bool:
    content = message.get("content")
    blocks = content if isinstance(content, list) else ()
    return any(message.get("type") == f"{tool}_call" for tool in _HOSTED_CALLS) or any(
        isinstance(block, dict) and block.get("type") in _SERVER_CALLS for block in blocks
    )


def _count(holder: Json, *names: str) -> int:
    values = (holder.get(name) for name in names)
    return next((int(value) for value in values if isinstance(value, int | float) and 0 < value < MOST_TOKENS), 0)
