"""Gets the whole response out of what a streamed call leaves its caller. The SDKs do all the accumulating.

An SDK is imported only when one of its objects is at hand, since the client depends on neither.
"""

import inspect
from collections.abc import Sequence
from typing import Any

from ._errors import InvalidInput

_FINAL_GETTERS = ("get_final_completion", "get_final_response", "get_final_message")
_FINAL_EVENTS = ("response.completed", "response.incomplete")
_WHAT_TO_PASS = "pass the SDK's stream helper, its final response, or one list of all the stream's chunks or events"


async def drain(message: Any) -> None:
    """Reads an async stream helper to its end. Anything else is left alone."""
    if _is_helper(message) and inspect.iscoroutinefunction(message.until_done):
        await message.until_done()


def whole(message: Any, name: str) -> object:
    """The response behind a stream helper, a final event or a list of events. Anything else is returned as it is."""
    if type(message) is dict:
        return message.get("response", message) if message.get("type") in _FINAL_EVENTS else message
    return _with_single_roles(_unwrapped(message, name))


def _with_single_roles(response: Any) -> object:
    """Some servers name the role in every chunk, and OpenAI's accumulator joins those like any other text."""
    roles = (
        getattr(getattr(choice, "message", None), "role", "") for choice in getattr(response, "choices", None) or ()
    )
    if any(str(role).startswith("assistantassistant") for role in roles):
        response = response.model_copy(deep=True)
        for choice in response.choices:
            choice.message.role = "assistant"
    return response


def _unwrapped(message: Any, name: str) -> object:
    if isinstance(message, list | tuple):
        is_stream = any(map(_is_event, message[:1]))
        return _finished(_folded(message, name), name) if is_stream else message
    if _is_helper(message):
        return _finished(_final_of(message), name)
    if _is_event(message):
        if _type_of(message) in _FINAL_EVENTS:
            return _finished(message.response, name)
        if _type_of(message) == "message_stop" and hasattr(message, "message"):
            return message.message
        raise InvalidInput(f"{name} is only a part of a stream; {_WHAT_TO_PASS}")
    if type(message).__name__.endswith(("Stream", "StreamManager")):
        raise InvalidInput(f"{name} is a {type(message).__name__}, which keeps no reply; {_WHAT_TO_PASS}")
    return message


def _is_helper(message: object) -> bool:
    return hasattr(message, "until_done") and any(hasattr(message, getter) for getter in _FINAL_GETTERS)


def _type_of(event: object) -> str:
    return str(getattr(event, "type", ""))


def _is_event(message: object) -> bool:
    """By its class, since a stream's types of event are open-ended, and so are a reply's types of item."""
    is_named_so = type(message).__name__.partition("[")[0].endswith(("Event", "Chunk"))
    return is_named_so and hasattr(message, "model_dump") and not hasattr(message, "role")


def _final_of(helper: Any) -> Any:
    """None if the stream gave no response."""
    if not inspect.iscoroutinefunction(helper.until_done):
        helper.until_done()
    try:
        # Chat's own getter refuses a reply that ran out of tokens, which is a part of the conversation all the same.
        for snapshot in ("current_completion_snapshot", "current_message_snapshot"):
            if hasattr(type(helper), snapshot):
                return getattr(helper, snapshot)
        final = helper.get_final_response()
        return _result_of(final) if inspect.iscoroutine(final) else final
    except (AssertionError, RuntimeError):
        return None


def _result_of(getter: Any) -> Any:
    """Once its stream is drained, an async getter has nothing to wait for."""
    try:
        getter.send(None)
    except StopIteration as stop:
        return stop.value
    getter.close()
    return None


def _folded(events: Sequence[Any], name: str) -> Any:
    first = _type_of(events[0])
    try:
        if first.startswith("response."):
            return _folded_response(events)
        return _folded_message(events) if first == "message_start" else _folded_completion(events)
    except (ImportError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = type(error).__name__  # its text may quote the reply
        raise InvalidInput(f"{name} is a list that the SDK cannot add up ({cause}); {_WHAT_TO_PASS}") from error


def _folded_completion(events: Sequence[Any]) -> Any:
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state: Any = ChatCompletionStreamState()
    for event in events:
        chunk = getattr(event, "chunk", event)  # the helper wraps each chunk, and adds events of its own
        if getattr(chunk, "choices", None) or getattr(chunk, "usage", None):
            state.handle_chunk(chunk)
    return state.current_completion_snapshot


def _folded_response(events: Sequence[Any]) -> Any:
    final = next((event for event in reversed(events) if _type_of(event) in _FINAL_EVENTS), None)
    if final is None or final.response.output is not None:
        return final and final.response
    # Some servers leave the output out of the last event.
    from openai import omit
    from openai.lib.streaming.responses import ResponseStreamState

    state: Any = ResponseStreamState(input_tools=omit, text_format=omit)
    made = [made for event in events for made in state.handle_event(event)]
    return next((event.response for event in made if _type_of(event) in _FINAL_EVENTS), None)


def _folded_message(events: Sequence[Any]) -> Any:
    from anthropic.lib.streaming import _beta_messages, _messages

    is_beta = type(events[0]).__name__.startswith("Beta")
    accumulate: Any = (_beta_messages if is_beta else _messages).accumulate_event
    options: dict[str, Any] = {"json_bufs": {}} | ({"request_headers": {}} if is_beta else {})
    snapshot = None
    for event in events:
        snapshot = accumulate(event=event, current_snapshot=snapshot, **options)
    return snapshot


def _finished(response: Any, name: str) -> object:
    """A stream that broke off may end in half a tool call, which no provider would take back."""
    if hasattr(response, "choices"):
        has_ended = bool(response.choices) and all(choice.finish_reason for choice in response.choices)
    else:
        has_ended = getattr(response, "stop_reason", None) or getattr(response, "output", None) is not None
    if not has_ended:
        raise InvalidInput(
            f"{name} is a stream without a finished reply. Pass all of it, or the `response.incomplete` event "
            "if it has one; to keep a part, append that as a message of your own"
        )
    return response
