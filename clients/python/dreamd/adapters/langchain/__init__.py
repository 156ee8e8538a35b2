"""dreamd for LangChain's `create_agent`, and so for LangGraph."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.tools import ToolRuntime
from langchain_core.messages import AnyMessage
from langchain_core.tools import StructuredTool
from langgraph.config import get_config
from langgraph.runtime import Runtime

from ..._blocking import Client
from ..._errors import InvalidInput
from ..._values import Policy, policy_message, recall_tool
from .._budget import budget_beside
from ._chat import digest, history_of
from ._conversation import Conversation
from ._model_call import ModelCall

__all__ = ["DreamdMiddleware"]

_CONVERSATIONS_AT_HAND = 64  # another costs one hashing of its list


class DreamdMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """Gives the model dreamd's context in the place of the graph's messages, which stay as they are.

    A session is named by the run's `thread_id`. A list that has lost earlier messages raises Conflict, unless
    `may_drop_history` lets the session set them aside.
    """

    def __init__(
        self,
        client: Client,
        *,
        labels: Mapping[str, str] | None = None,
        recall_labels: Mapping[str, str] | None = None,
        may_drop_history: bool = False,
        **policy: Unpack[Policy],
    ) -> None:
        if not isinstance(client, Client):
            raise InvalidInput("DreamdMiddleware needs a dreamd.Client, also for ainvoke and astream")
        policy_message(policy)  # a bad keyword fails here, not in the first run
        self._budget = policy.pop("max_context_tokens", None)
        self._conversation_named = lru_cache(_CONVERSATIONS_AT_HAND)(
            partial(Conversation, client, labels or {}, policy, may_drop_history)
        )
        scope = dict(recall_labels or {})

        def recall(runtime: ToolRuntime[Any, Any], **arguments: object) -> str:
            return self._conversation(runtime.state["messages"]).recall(arguments, scope)

        tool = recall_tool(across_sessions=bool(scope))["function"]
        self.tools = [
            StructuredTool(
                name=tool["name"], description=tool["description"], args_schema=tool["parameters"], func=recall
            )
        ]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        call = self._call(request)
        try:
            with call.watching():
                response = handler(call.request)
        except Exception as error:
            if not call.shorten(error):
                raise
            response = handler(call.request)
        return call.answered(response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        call = await asyncio.to_thread(self._call, request)
        try:
            with call.watching():
                response = await handler(call.request)
        except Exception as error:
            if not await asyncio.to_thread(call.shorten, error):
                raise
            response = await handler(call.request)
        return call.answered(response)

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        """Stores the last reply and finishes the task, so that compaction runs before the user's next message."""
        conversation = self._conversation(state["messages"])
        conversation.sync(conversation.keyed(state["messages"]), task_state="finished")

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await asyncio.to_thread(self.after_agent, state, runtime)

    def _call(self, request: ModelRequest[Any]) -> ModelCall:
        _require_the_graphs_list(request.messages, request.state["messages"])
        conversation = self._conversation(request.messages)
        if self._budget is not None:
            system = request.system_message and request.system_message.content
            conversation.keep_within(budget_beside(system, self._budget, "the system prompt"))
        return ModelCall(request, conversation)

    def _conversation(self, messages: list[AnyMessage]) -> Conversation:
        configurable = get_config().get("configurable", {})
        if configurable.get("thread_id") in (None, ""):
            raise InvalidInput(
                'dreamd names a session by its thread: invoke the agent with {"configurable": {"thread_id": ...}}'
            )
        thread = str(configurable["thread_id"])
        *parents, _ = configurable.get("checkpoint_ns", "").split("|")
        if not parents:
            return self._conversation_named(thread, thread)
        # An agent inside another graph inherits its thread. As a node it goes on with the same list, under a new
        # task id each time; inside a tool, each call is a conversation of its own.
        path = [parent if parent.startswith("tools:") else parent.partition(":")[0] for parent in parents]
        first_id = next((message.id for message in history_of(messages)), None)
        return self._conversation_named(f"{thread}/{digest([path, first_id])}", thread)


def _require_the_graphs_list(messages: list[AnyMessage], in_state: list[AnyMessage]) -> None:
    """A list that was made for one call must not become the log. LangChain's own answers to invalid calls may."""
    if messages == in_state:
        return
    ids = {message.id for message in in_state}
    if [message for message in messages if message.id in ids or message.type != "tool"] != in_state:
        raise InvalidInput(
            "a middleware has changed the messages before dreamd saw them, so the log would lose the real ones. "
            "Put DreamdMiddleware ahead of it in `middleware`"
        )
