"""One line on a tool call. From its output come identifiers and short values, never a sentence."""

import re
from collections.abc import Iterable

from dreamd_server.memory.facts import shell
from dreamd_server.memory.facts.safe_text import one_line
from dreamd_server.memory.mentions import names_in
from dreamd_server.memory.tool_use import Field, ToolUse, fields_of

_SHORT_VALUE = re.compile(r"[\w$€£¥+-][\w.:/@%+-]{0,39}(?: [\w.%-]{1,15})?")
_LONGEST_UNSPACED_VALUE = 8  # in a script without spaces, more could be a sentence
_EXIT_CODE = re.compile(r"exit(?:ed with)?[ _]code\W{1,3}(\d{1,3})", re.I)
_VALUE_CHARS = 100
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ && ")
_ARGUMENT_CHARS, _RESULT_CHARS, _COMMAND_CHARS = 160, 220, 110


def call_line(use: ToolUse) -> tuple[str, str] | None:
    """A label and a text. None for a call that leaves nothing to note but its identifiers."""
    if not use.name or use.changed_files or use.is_bookkeeping:
        return None
    if use.command and not use.files:
        if shell.only_reads(use.command):
            return None
        command = one_line(_CHANGE_OF_FOLDER.sub("", use.command), _COMMAND_CHARS)
        label, call, result = "ran", f"`{command}`", ""
    else:
        is_list = _is_list(use.output or "")
        label = "called" if not use.only_looks else "searched" if is_list else "looked up"
        call = f"{one_line(use.name, 64)}({_pairs(use.inputs, _ARGUMENT_CHARS)})"
        result = "" if use.failed else _values(use)
    if use.output is None:
        return "got no result", call
    if use.failed:
        return (
            None
            if use.files
            else ("failed" if label == "ran" else "failed to call", f"{call} {_cause(use.output)}".rstrip())
        )
    if result:
        return label, f"{call} → {result}"
    return None if use.only_looks else (label, call)


def _is_list(json: str) -> bool:
    return json.startswith("[") or "}\n{" in json


def _is_short(value: str) -> bool:
    is_unspaced = not value.isascii() and sum(char >= "\u0e00" for char in value[:60]) > _LONGEST_UNSPACED_VALUE
    return bool(_SHORT_VALUE.fullmatch(value)) and not is_unspaced


def _values(use: ToolUse) -> str:
    output = use.output or ""
    fields = fields_of(output)
    if fields is None:
        return output.strip() if len(output) < 60 and _is_short(output.strip()) else ""
    asked = {(field.key, field.value) for field in use.inputs}
    is_one_record = not _is_list(output)
    news = (
        field
        for field in fields
        if _is_short(field.value) and not (is_one_record and not field.record and (field.key, field.value) in asked)
    )
    return _pairs(news, _RESULT_CHARS) if fields else "nothing"


def _pairs(fields: Iterable[Field], chars: int) -> str:
    """`key=value` for as many as fit, outermost first. Those of an inner object stand in braces."""
    records: dict[tuple[int, str], dict[str, list[str]]] = {}
    for parent, key, value, record in fields:
        if value == parent:
            continue
        text, earlier = one_line(value, _VALUE_CHARS), records.get((record, parent), {}).get(key, [])
        chars -= len(text) + 1 + (0 if earlier else len(key) + 1)
        if chars < 0:
            earlier.append("…")  # a list that is cut must not look whole
            break
        records.setdefault((record, parent), {}).setdefault(key, []).append(text)
    parts, are_rows = [], any(record and not parent for record, parent in records)
    for (record, parent), values in records.items():
        pairs = ", ".join(f"{key}={'|'.join(texts)}".removeprefix("=") for key, texts in values.items())
        parts.append(f"{parent}{{{pairs}}}" if record or are_rows else pairs)
    return ", ".join([*parts, "…"] if chars < 0 else parts)


def _cause(output: str) -> str:
    code = _EXIT_CODE.search(output[:200])
    errors = [name for name in names_in(output[-2_000:]) if name.endswith(("Error", "Exception"))]
    clues = [*([f"exit {code[1]}"] if code else []), *errors[-1:]]
    return f"({', '.join(clues)})" if clues else ""
