"""The in-process stores that dreamd is timed against, each at its default durability."""

import asyncio
import sqlite3
import time

from agents import SQLiteSession
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph


def agents_sdk(path):
    runner, session = asyncio.Runner(), SQLiteSession("timed", path)

    async def add_and_read(messages):
        await session.add_items(messages)
        return await session.get_items()

    return lambda messages: runner.get_loop().run_until_complete(add_and_read(messages))


def langgraph(path, summary_seconds=0):
    """It summarises at dreamd's window size, and saves once a step."""

    def summaries():
        while True:
            time.sleep(summary_seconds)
            yield "A summary. " * 300

    summarising = SummarizationMiddleware(GenericFakeChatModel(messages=summaries()), trigger=("tokens", 32_000))
    builder = StateGraph(MessagesState)
    builder.add_node("summarise", lambda state: summarising.before_model(state, None))
    builder.add_edge(START, "summarise")
    graph = builder.compile(checkpointer=SqliteSaver(sqlite3.connect(path, check_same_thread=False)))
    thread = {"configurable": {"thread_id": "timed"}}
    return lambda messages: graph.invoke({"messages": messages}, thread, durability="exit")
