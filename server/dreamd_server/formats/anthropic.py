"""Anthropic Messages."""

from collections.abc import Callable, Collection, Mapping, Sequence

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.dialect import Dialect
from dreamd_server.formats.json_text import Json
from dreamd_server.formats.parts import Content, as_text, blocks_of, gather, read_parts, role_of, string, type_of
from dreamd_server.formats.reading import Call, Format, Reading, Result, Role

_THINKING = ("thinking", "redacted_thinking")
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_ONLY_FROM = {"tool_result": Role.USER} | dict.fromkeys(("tool_use", *_THINKING, *_SERVER_CALLS), Role.ASSISTANT)


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _is_blank(block: Json) -> bool:
    return block.get("type") == "text" and (not block["text"] or block["text"].isspace())


def _accepted_result(result: Json) -> Json:
    """A result may be empty, unless it is an error; none of its text blocks may."""
    parts = blocks_of(result)
    kept = [part for part in parts if not _is_blank(part)]
    if not kept and result.get("is_error") is True:
        return result | {"content": "Error"}
    return result if len(kept) == len(parts) or isinstance(result["content"], str) else result | {"content": kept}


def _accepted(blocks: list[Json]) -> list[Json]:
    """Results first, and no blank text."""
    results = [_accepted_result(block) for block in blocks if _is_result(block)]
    return results + [block for block in blocks if not (_is_result(block) or _is_blank(block))]


def _sealed_chars(results: object) -> int:
    found = results if isinstance(results, list) else []
    return sum(len(as_text(result.get("encrypted_content"))) for result in found if isinstance(result, dict))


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


class Anthropic(Dialect):
    format = Format.ANTHROPIC
    results_come_in_one_message = True
    takes_system_apart = True

    def _read(self, message: Json) -> Reading:
        role = role_of(message)
        if message["role"] == "developer":
            raise InvalidInput("has the role `developer`, which Anthropic lacks; use `system`")
        if message.get("content") is None:
            raise InvalidInput("needs a string or a list for `content`")
        reading, blocks, other = Reading(role=role), blocks_of(message), []
        for block in blocks:
            kind = type_of(block)
            if _ONLY_FROM.get(kind, role) is not role:
                raise InvalidInput(f"has a `{kind}`, which belongs to the {_ONLY_FROM[kind].name.lower()}")
            if kind == "tool_use":
                reading.calls.append(Call(string(block, "id"), string(block, "name"), as_text(block.get("input"))))
            elif kind == "tool_result":
                output, is_error = read_parts(blocks_of(block)), block.get("is_error") is True
                call_id = string(block, "tool_use_id")
                reading.results.append(Result(call_id, output.all_text, output.media, is_error, _loads_tools(block)))
                reading.role = Role.TOOL
            elif kind in _THINKING:
                reading.thinking += as_text(block.get("thinking"))
                reading.opaque_reasoning += not block.get("thinking")
                reading.has_bound_thinking = True
            else:
                other.append(block)
                if kind in _SERVER_CALLS:
                    reading.opens_spans.append(string(block, "id"))
                elif kind.endswith("_tool_result"):
                    reading.closes_spans.append(as_text(block.get("tool_use_id")))
                    reading.sealed_chars += _sealed_chars(block.get("content"))
                    reading.loads_tools |= _loads_tools(block)
                _read_mcp_block(block, reading)
        content = read_parts(other)
        reading.texts, reading.attached, reading.media = content.texts, "\n".join(content.attached), content.media
        reading.needs_repair = not blocks or _accepted(blocks) != blocks
        return reading

    def fillers(self, calls: Sequence[tuple[str, str]], text: str) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": True} for id, _ in calls]
        return [{"role": "user", "content": blocks}]

    def tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def with_outputs(self, message: Json, outputs: Mapping[int, str]) -> Json:
        return _rewrite_results(message, outputs, lambda block, text: block | {"content": text})

    def with_results_as_text(self, message: Json, texts: Mapping[int, str]) -> Json:
        return _rewrite_results(message, texts, lambda _, text: {"type": "text", "text": text})

    def repaired(self, message: Json) -> Json | None:
        return _with_blocks(message, _accepted(blocks_of(message)))

    def without_thinking(self, message: Json) -> Json | None:
        return _with_blocks(message, [block for block in blocks_of(message) if block.get("type") not in _THINKING])

    def without_spans(self, message: Json, ids: Collection[str]) -> Json | None:
        blocks = blocks_of(message)
        return _with_blocks(message, [b for b in blocks if b.get("type") not in _SERVER_CALLS or b["id"] not in ids])
