"""What providers refuse in a request, and how large it is. Nothing here comes from the server."""

import json
import re
from functools import lru_cache

import tiktoken

_TEXT_KEYS = ("content", "text", "thinking", "reasoning_content", "output", "arguments", "summary", "tool_calls")
_OF_A_REPLY = ("function_call", "tool_search_call", "reasoning", "mcp_approval_request", "mcp_call", "item_reference")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_PNG = re.compile(r"iVBORw0KGgo[\w+/=]+")
_LEAST_IMAGE_TOKENS = 255
MOST_MARKERS = 4


def blocks(message):
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _is_blank(block):
    return block["type"] == "text" and not block["text"].strip()


def _chat_objections(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield f"result {message['tool_call_id']} follows no call"
                return
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call["id"] for call in message.get("tool_calls", ())]
        if message.get("tool_calls") == [] or not (waiting or blocks(message)):
            yield "a message or its list of calls is empty"
        elif message["role"] == "assistant" and not waiting and all(map(_is_blank, blocks(message))):
            yield "a reply is blank"
    if waiting:
        yield f"call {waiting[0]} has no result"


def _is_of_a_reply(item):
    return item.get("role") == "assistant" or item.get("type") in _OF_A_REPLY


def _responses_objections(items):
    waiting, running, asked, references = [], set(), set(), 0
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message" if "role" in item else "item_reference")
        if item.get("execution") == "server":
            continue
        if "approval_request_id" in item and item["approval_request_id"] not in asked:
            yield f"{kind} lacks its request for approval"
        if kind == "configuration_update" == following.get("type"):
            yield "two configuration updates are neighbours"
        if item.get("async"):
            running.add(item["call_id"])
        elif kind in ("function_call", "tool_search_call"):
            waiting.append(item["call_id"])
        elif kind in ("function_call_output", "tool_search_output"):
            if (id := item["call_id"]) in waiting:
                waiting.remove(id)
            elif id in running:
                running.remove(id)
            elif (references := references - 1) < 0:
                yield f"result {id} follows no call"
                return
        elif kind == "reasoning":
            if not _is_of_a_reply(following):
                yield "a reasoning item lacks the item that follows it"
        elif kind == "item_reference":
            references += 1
        elif kind == "mcp_approval_request":
            asked.add(item["id"])
        elif not (_is_of_a_reply(item) or kind == "mcp_approval_response"):
            if waiting:
                break
            references = 0
    if waiting:
        yield f"call {waiting[0]} has no result"


def _is_only_settings(message):
    return message["role"] == "system" and "output_config" in message and not blocks(message)


def _anthropic_order_objections(messages):
    summaries = [block for message in messages for block in blocks(message) if is_summary(block)]
    opens_with_summary = bool(summaries) and blocks(messages[0])[:1] == summaries[:1]
    if any(summary.get("signature") for summary in summaries[opens_with_summary:]):
        yield "a signed summary is not first"
    roles = "".join(message["role"][0] for message in messages if not _is_only_settings(message))
    if not (roles.startswith("u") or opens_with_summary):
        yield "the first message is not the user's"
    if re.search("as|su", roles):
        yield "a system message is not between the user and the model"
    for message in messages:
        is_state = "output_config" in message or any(block["type"] in _TOOL_CHANGES for block in blocks(message))
        if is_state and message["role"] != "system":
            yield "settings or tools change outside a system message"


def _result_objections(result, call):
    if result.get("toolset_name") != call.get("toolset_name"):
        yield f"result {call['id']} is not of its call's toolset"
    if "status" in result and "is_error" in result:
        yield f"result {call['id']} has both a status and is_error"
    is_about_tabs = call.get("toolset_name") == "browser" and "tab" in call["name"] and not result.get("is_error")
    if is_about_tabs and [block["type"] for block in blocks(result)] != ["browser_state"]:
        yield f"result {call['id']} is not exactly one browser_state"


def _anthropic_objections(messages):
    yield from _anthropic_order_objections(messages)
    waiting, running, searching = [], {}, set()
    for message in messages:
        if not (blocks(message) or _is_only_settings(message)):
            yield "a message is empty"
        if waiting and message["role"] != "user":
            break
        for block in blocks(message):
            kind = block["type"]
            if kind == "tool_result":
                id = block["tool_use_id"]
                if call := next((call for call in waiting if call["id"] == id), None):
                    waiting.remove(call)
                elif not (call := running.pop(id, None)):
                    yield f"result {id} follows no call"
                    return
                if block.get("status") == "running":
                    running[id] = call
                yield from _result_objections(block, call)
            elif message["role"] != "assistant" and (waiting or searching):
                yield f"something other than a result follows call {waiting[0]['id'] if waiting else min(searching)}"
            elif kind == "tool_use":
                waiting.append(block)
            elif kind == "server_tool_use":
                searching.add(block["id"])
            elif kind in ("web_search_tool_result", "tool_search_tool_result"):
                if block["tool_use_id"] not in searching:
                    yield "a server tool's result follows no call"
                searching.discard(block["tool_use_id"])
            if _is_blank(block):
                yield "a text block is blank"
    if waiting:
        yield f"call {waiting[0]['id']} has no result"


_OBJECTIONS = {
    "OPENAI_CHAT": _chat_objections,
    "OPENAI_RESPONSES": _responses_objections,
    "ANTHROPIC": _anthropic_objections,
}


def objection(format_name, messages):
    """The first thing that the provider would refuse, or None."""
    return next(_OBJECTIONS[format_name](messages), None) if messages else "there are no messages"


def is_summary(block):
    return block["type"] == "compaction" and bool(block.get("content"))


def lifetimes(message):
    """Of its cache markers, in order."""
    own = [message["cache_control"].get("ttl", "5m")] if message.get("cache_control") else []
    return [lifetime for block in blocks(message) for lifetime in lifetimes(block)] + own


def marker_objection(request):
    """For the system prompt and the messages together."""
    found = [lifetime for message in request for lifetime in lifetimes(message)]
    if len(found) > MOST_MARKERS:
        return f"there are {len(found)} cache markers"
    return "a cache marker outlives an earlier one" if found != sorted(found) else None


@lru_cache(maxsize=10_000)
def unmarked(message_json):
    """What the model reads, whatever is cached."""
    return json.dumps(json.loads(message_json, object_hook=_without_marker))


def _without_marker(part):
    return {key: value for key, value in part.items() if key != "cache_control"}


def in_effect(messages):
    """The settings, the changes to tools and the definitions that hold after these messages."""
    settings, tools, definitions = {}, {}, {}
    for message in messages:
        settings |= message.get("output_config", {})
        if message.get("type") == "configuration_update":
            settings |= {key: value for key, value in message.items() if key != "type"}
        if message.get("type") == "additional_tools":
            definitions |= {tool["name"]: tool for tool in message["tools"]}
        for block in blocks(message):
            if is_summary(block):
                tools, definitions = {}, {}
            for change in block.get("tool_changes", [block] * (block["type"] in _TOOL_CHANGES)):
                tool = change["tool"].get("definition", change["tool"])
                tools[tool["name"]] = change["type"]
                definitions |= {tool["name"]: tool} if "definition" in change["tool"] else {}
    return settings, tools, definitions


@lru_cache(maxsize=10_000)
def images(message_json):
    """Each one's base64."""
    return tuple(_PNG.findall(message_json))


@lru_cache(maxsize=10_000)
def without_images(message_json):
    return json.dumps(json.loads(_PNG.sub("", message_json)))


def template_objection(messages):
    """As the strictest chat templates: one system message, first; then, tools aside, user and assistant in turn."""
    turns = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    turns = turns[turns[0] == "system" :]
    wrong = (f"turn {n} is from the {role}" for n, role in enumerate(turns) if role != ("user", "assistant")[n % 2])
    return next(wrong, None)


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key in (*_TEXT_KEYS, "function", "tabs", "title"):
            yield from _texts(value.get(key))
        if value.get("type") == "tool_use":
            yield json.dumps(value["input"], separators=(",", ":"))


@lru_cache(maxsize=10_000)
def tokens(message_json):
    """What the model reads of a message, at the least."""
    encode = tiktoken.get_encoding("o200k_base").encode_ordinary
    texts = _texts(json.loads(message_json))
    return sum(len(encode(text)) for text in texts) + _LEAST_IMAGE_TOKENS * len(images(message_json))
