"""Stands in for the side of the proxy that knows conversations."""

from queue import Queue

from dreamd_server.proxy.calls import Attempt, Outcome


class ScriptedConversations:
    """It is its own Exchange. `attempts` are made in turn; each is an Attempt, or a function of the AgentCall."""

    def __init__(self):
        self.attempts = [Attempt(Outcome.SHORT)]
        self.calls, self.recalls = [], []
        self.refusals, self.replies = Queue(), Queue()
        self.recalled = lambda: "It was blue."

    def exchange(self, call):
        self.calls.append(call)
        self._waiting = iter(self.attempts)
        return self

    async def first(self):
        attempt = next(self._waiting, None)
        return attempt(self.calls[-1]) if callable(attempt) else attempt

    async def after_refusal(self, status, error):
        self.refusals.put((status, error))
        return await self.first()

    def accepted(self, reply):
        self.replies.put(reply)

    def recall(self, tenant, handle, arguments):
        self.recalls.append((tenant, handle, arguments))
        return self.recalled()


def last_message_only(call):
    return Attempt(Outcome.COMPACTED, call.body.with_messages(call.body.messages[-1:]), "s-1", 900, 200)
