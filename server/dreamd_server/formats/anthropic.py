"""Anthropic Messages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from hashlib import sha256

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json, dump
from dreamd_server.formats.parts import Content, as_text, blocks_of, gather, read_parts, role_of, string, type_of
from dreamd_server.formats.reading import Call, Format, Placing, Reading, Result, Role

_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_SYSTEM_ONLY_KEYS = ("output_config", "clear_at")
_ONLY_FROM = {"tool_result": Role.USER} | dict.fromkeys(("tool_use", *_THINKING, *_SERVER_CALLS), Role.ASSISTANT)


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _is_blank(block: Json) -> bool:
    return block.get("type") == "text" and (not block["text"] or block["text"].isspace())


def _is_error(result: Json) -> bool:
    return result.get("is_error") is True or result.get("status") == "failed"


def _is_tab_result(result: Json) -> bool:
    """The browser toolset takes exactly this block for a call that lists or changes tabs."""
    return [part.get("type") for part in blocks_of(result)] == ["browser_state"]


def _is_summary(block: Json) -> bool:
    """One without content is a compaction that failed, and does nothing."""
    return block.get("type") == "compaction" and bool(block.get("content"))


def _accepted_result(result: Json) -> Json:
    """A result may be empty, unless it is an error; none of its text blocks may."""
    parts = blocks_of(result)
    kept = [part for part in parts if not _is_blank(part)]
    if not kept and _is_error(result):
        return result | {"content": "Error"}
    return result if len(kept) == len(parts) or isinstance(result["content"], str) else result | {"content": kept}


def _accepted(blocks: list[Json]) -> list[Json]:
    """Results first, and no blank text."""
    results = [_accepted_result(block) for block in blocks if _is_result(block)]
    return results + [block for block in blocks if not (_is_result(block) or _is_blank(block))]


def _loads_tools(result: Json) -> bool:
    """For the result of a call, or of the provider's own tool search."""
    content = result.get("content")
    if isinstance(content, dict):
        return bool(content.get("tool_references"))
    return isinstance(content, list) and any(isinstance(b, dict) and b.get("type") == "tool_reference" for b in content)


def _with_blocks(message: Json, blocks: list[Json]) -> Json | None:
    return message | {"content": blocks} if blocks else None


def _rewrite_results(message: Json, texts: Mapping[int, str], rewrite: Callable[[Json, str], Json]) -> Json:
    blocks = blocks_of(message)
    results = (block for block in blocks if _is_result(block))
    rewritten = [rewrite(block, texts[index]) if index in texts else block for index, block in enumerate(results)]
    return message | {"content": _accepted(rewritten + [block for block in blocks if not _is_result(block)])}


def _read_mcp_block(block: Json, reading: Reading) -> None:
    if block.get("type") == "mcp_tool_use":
        reading.hosted_calls.append(Call(block["id"], as_text(block.get("name")), as_text(block.get("input"))))
    elif block.get("type") == "mcp_tool_result":
        output, is_error = gather(block.get("content"), Content()).all_text, block.get("is_error") is True
        reading.hosted_results.append(Result(as_text(block.get("tool_use_id")), output, is_error=is_error))


def _read_result(block: Json, reading: Reading) -> None:
    output, call_id = read_parts(blocks_of(block)), string(block, "tool_use_id")
    reading.results.append(
        Result(call_id, output.all_text, output.media, _is_error(block), _loads_tools(block), _is_tab_result(block))
    )
    reading.role = Role.TOOL
    if block.get("status") == "running":
        reading.leaves_running.append(call_id)


def _read_state(message: Json, reading: Reading) -> None:
    """Of a system message. A later one supersedes it only if nothing is lost by that: no text, and no definition."""
    blocks = _accepted(blocks_of(message))
    tools = [block.get("tool") for block in blocks if block.get("type") in _TOOL_CHANGES]
    settings = message.get("output_config")
    if not tools and (blocks or not settings):
        return
    only_names = all(isinstance(tool, dict) and "definition" not in tool for tool in tools)
    reading.state_name, reading.keeps_its_place = "tool_change" if tools else "output_config", True
    if only_names and len(tools) == len(blocks):
        subjects = sorted([*map(dump, tools), *(settings if isinstance(settings, dict) else ())])
        reading.state_name += "." + sha256(dump(subjects).encode()).hexdigest()[:16]
        reading.replaces_state = True


def _sets_output(message: Json) -> bool:
    return message["role"] == "system" and bool(message.get("output_config"))


class Anthropic(Dialect):
    format = Format.ANTHROPIC
    results_come_in_one_message = True
    takes_system_apart = True

    def _read(self, message: Json) -> Reading:
        role = role_of(message)
        if message["role"] == "developer":
            raise InvalidInput("has the role `developer`, which Anthropic lacks; use `system`")
        if message.get("content") is None and not _sets_output(message):
            raise InvalidInput("needs a string or a list for `content`")
        reading, blocks, other = Reading(role=role), blocks_of(message), []
        for block in blocks:
            kind = type_of(block)
            if _ONLY_FROM.get(kind, role) is not role:
                raise InvalidInput(f"has a `{kind}`, which belongs to the {_ONLY_FROM[kind].name.lower()}")
            if kind == "tool_use":
                arguments, toolset = as_text(block.get("input")), as_text(block.get("toolset_name"))
                reading.calls.append(Call(string(block, "id"), string(block, "name"), arguments, toolset))
            elif kind == "tool_result":
                _read_result(block, reading)
            elif kind in _THINKING:
                reading.thinking += as_text(block.get("thinking"))
                reading.hidden_reasoning_chars += len(as_text(block.get("signature") or block.get("data")))
                reading.has_bound_thinking = True
            else:
                other.append(block)
                if kind in _SERVER_CALLS:
                    reading.opens_spans.append(string(block, "id"))
                elif kind.endswith("_tool_result"):
                    reading.closes_spans.append(as_text(block.get("tool_use_id")))
                    reading.loads_tools |= _loads_tools(block)
                elif _is_summary(block):
                    reading.summary, reading.summary_is_signed = as_text(block["content"]), bool(block.get("signature"))
                _read_mcp_block(block, reading)
        content = read_parts(other)
        reading.texts, reading.attached, reading.media = content.texts, "\n".join(content.attached), content.media
        reading.sealed_chars = content.sealed_chars
        reading.needs_repair = not (blocks or _sets_output(message)) or _accepted(blocks) != blocks
        if role is Role.SYSTEM:
            _read_state(message, reading)
        return reading

    def fillers(self, calls: Sequence[tuple[str, str]], text: str) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": True}
            | ({"toolset_name": toolset} if toolset else {})
            for id, toolset in calls
        ]
        return [{"role": "user", "content": blocks}]

    def tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def with_outputs(self, message: Json, outputs: Mapping[int, str]) -> Json:
        return _rewrite_results(message, outputs, lambda block, text: block | {"content": text})

    def with_results_as_text(self, message: Json, texts: Mapping[int, str]) -> Json:
        return _rewrite_results(message, texts, lambda _, text: {"type": "text", "text": text})

    def repaired(self, message: Json) -> Json | None:
        blocks = _accepted(blocks_of(message))
        return message | {"content": blocks} if blocks or _sets_output(message) else None

    def split_at_summary(self, message: Json) -> tuple[Json | None, Json | None]:
        blocks = blocks_of(message)
        summaries, rest = [b for b in blocks if _is_summary(b)], [b for b in blocks if not _is_summary(b)]
        return _with_blocks(message, summaries[-1:]), _with_blocks(message, rest)

    def placing(self, message: Json) -> Placing:
        if not (blocks := blocks_of(message)):
            return Placing.ANYWHERE
        is_state = _sets_output(message) or any(block.get("type") in _TOOL_CHANGES for block in blocks)
        return Placing.AFTER_THE_USER if is_state else Placing.AS_TEXT

    def from_the_user(self, message: Json) -> Json:
        return {key: value for key, value in message.items() if key not in _SYSTEM_ONLY_KEYS} | {"role": "user"}

    def without_thinking(self, message: Json) -> Json | None:
        return _with_blocks(message, [block for block in blocks_of(message) if block.get("type") not in _THINKING])

    def without_spans(self, message: Json, ids: Collection[str]) -> Json | None:
        blocks = blocks_of(message)
        return _with_blocks(message, [b for b in blocks if b.get("type") not in _SERVER_CALLS or b["id"] not in ids])
