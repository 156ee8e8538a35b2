"""Puts each API's stream of events together into the reply that it would have given without streaming."""

from abc import ABC, abstractmethod
from typing import Any

from dreamd_server.errors import InvalidInput
from dreamd_server.formats.json_text import Json, parse
from dreamd_server.formats.reading import Format
from dreamd_server.formats.wire.values import Reply


class Assembly(ABC):
    """Its methods may raise anything at a shape that they do not know."""

    has_ended = False
    overflow: Json | None = None  # the error, if the stream says that the request was too long

    @abstractmethod
    def add(self, event: Json) -> None: ...

    @abstractmethod
    def assembled(self) -> Json: ...

    @staticmethod
    @abstractmethod
    def read(whole: Json) -> Reply: ...


class _Text(list[str]):
    """A string that is still arriving. Adding to a real one would copy it each time."""


def _extend(target: Json, name: str, text: str) -> None:
    if not isinstance(target.get(name), _Text):
        target[name] = _Text([target.get(name) or ""])
    target[name].append(text)


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):  # a surrogate pair may have come in halves
        return "".join(value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, dict):
        return {name: _joined(item) for name, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value


def _usage(whole: Json) -> Json | None:
    return usage if isinstance(usage := whole.get("usage"), dict) else None


def _objects(values: Any) -> list[Json]:
    if not (isinstance(values, list) and all(isinstance(value, dict) for value in values)):
        raise TypeError("not a list of objects")
    return values


class _Chat(Assembly):
    _SENT_WHOLE = ("role", "id", "type", "name", "format")  # some servers repeat them in every chunk

    def __init__(self) -> None:
        self._message: Json = {"role": "assistant", "content": None}
        self._indexed: dict[tuple[str, int], Json] = {}  # the items of its lists, such as tool calls
        self._finish_reason: str | None = None
        self._usage: Json | None = None

    def add(self, event: Json) -> None:
        self._usage = _usage(event) or self._usage
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._merge(self._message, choice.get("delta") or {})
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
        if event.get("error"):
            self._finish_reason = "error"

    def _merge(self, target: Json, delta: Json) -> None:
        for name, value in delta.items():
            if isinstance(value, str) and name not in self._SENT_WHOLE:
                _extend(target, name, value)
            elif isinstance(value, dict):
                self._merge(target.setdefault(name, {}), value)
            elif isinstance(value, list):
                for item in value:
                    self._merge_item(target.setdefault(name, []), name, item)
            elif value is not None and not target.get(name):
                target[name] = value

    def _merge_item(self, items: list[Any], name: str, item: Any) -> None:
        if not (isinstance(item, dict) and "index" in item):
            items.append(item)
            return
        known = self._indexed.get((name, item["index"]))
        # Some servers give every item the index 0.
        if known is None or any(item.get(key) and known.get(key) not in (None, item[key]) for key in ("id", "type")):
            known = self._indexed[name, item["index"]] = {}
            items.append(known)
        self._merge(known, item)
        if name == "tool_calls":
            del known["index"]

    def assembled(self) -> Json:
        choice = {"message": _joined(self._message), "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage}

    @staticmethod
    def read(whole: Json) -> Reply:
        choice = whole["choices"][0]
        is_whole = choice.get("finish_reason") in ("stop", "tool_calls", "function_call")
        return Reply(_objects([choice["message"]]), _usage(whole), is_whole)


class _Responses(Assembly):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json = {}

    def add(self, event: Json) -> None:
        error = None
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._response = {"status": kind.removeprefix("response.")} | event["response"]
                self.has_ended, error = True, self._response.get("error")
            case "error":
                self.has_ended, error = True, event.get("error") or event
        if error and error.get("code") == "context_length_exceeded":
            self.overflow = error

    def assembled(self) -> Json:
        """Some servers leave the output out of their last event."""
        return self._response | {"output": self._response.get("output") or self._items}

    @staticmethod
    def read(whole: Json) -> Reply:
        return Reply(_objects(whole["output"]), _usage(whole), whole.get("status") == "completed")


class _Anthropic(Assembly):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._usage: Json = {}
        self._stop_reason: str | None = None

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._blocks = dict(enumerate(event["message"].get("content") or ()))
                self._usage = _usage(event["message"]) or {}
                self._stop_reason = event["message"].get("stop_reason")
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                self._add_delta(self._blocks[event["index"]], event["delta"])
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._usage |= {name: value for name, value in (_usage(event) or {}).items() if value is not None}
            case "message_stop":
                self.has_ended = True
            case "error":
                self.has_ended, self._stop_reason = True, None

    @staticmethod
    def _add_delta(block: Json, delta: Json) -> None:
        for name, value in delta.items():
            if name == "citation":
                block["citations"] = block.get("citations") or []
                block["citations"].append(value)
            elif name != "type" and isinstance(value, str):
                _extend(block, name, value)

    def assembled(self) -> Json:
        content, stop_reason = [], self._stop_reason
        for block in map(_joined, self._blocks.values()):
            try:
                arguments = block.pop("partial_json", "")
                content.append(block | {"input": parse(arguments)} if arguments else block)
            except InvalidInput:  # cut off within a call
                stop_reason = None
        return {"content": content, "stop_reason": stop_reason, "usage": self._usage or None}

    @staticmethod
    def read(whole: Json) -> Reply:
        is_whole = whole.get("stop_reason") in ("end_turn", "tool_use", "stop_sequence")
        return Reply([{"role": "assistant", "content": _objects(whole["content"])}], _usage(whole), is_whole)


ASSEMBLIES: dict[Format, type[Assembly]] = {
    Format.OPENAI_CHAT: _Chat,
    Format.OPENAI_RESPONSES: _Responses,
    Format.ANTHROPIC: _Anthropic,
}
