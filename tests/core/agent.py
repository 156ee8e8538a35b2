"""One session of a rig, as an agent uses it."""

import json

from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.layout.serving import Kind
from dreamd_server.sessions.requests import Posted, Write
from tests.core.rig import bodies
from tests.formats import sdk_types
from tests.looking import context_of, look_at
from tests.model import oracle


class Agent:
    def __init__(self, rig, id, speaker, policy):
        self.rig, self.id, self.format, self.policy = rig, id, speaker.format, policy

    def append(self, messages, pin="", task_state=TaskState.UNSPECIFIED, cursor=""):
        posted = [Posted(message if isinstance(message, str) else json.dumps(message), pin) for message in messages]
        write = Write(session_id=self.id, messages=posted, format=self.format, policy=self.policy)
        write.task_state, write.cursor = task_state, Cursor.parse(cursor)
        return self.rig.sessions.write(write)

    def play(self, messages):
        """One append for each message, with the compactor keeping up."""
        for message in messages:
            self.append([message])
            self.rig.settle()

    def context(self, **request):
        return context_of(self.rig.sessions, self.id, **request)

    def messages(self):
        return bodies(self.context().messages)

    def request(self, **request):
        """The messages, once they have been found valid, of the SDK's types, and within the budget."""
        context = self.context(**request)
        served, messages = (*context.system, *context.messages), bodies(context.messages)
        assert oracle.objection(self.format.name, messages) is None
        for message in bodies(served):
            sdk_types.check(self.format, message)
        assert sum(oracle.tokens(message.json) for message in served) <= context.usage.max_context_tokens
        return messages

    def sequences(self, kind=Kind.VERBATIM, **request):
        return [message.sequence for message in self.context(**request).messages if message.kind is kind]

    def memory(self):
        return look_at(self.rig.sessions, self.id, lambda held: held.session.context.memory)

    def cuts(self):
        return [c.segment.last_sequence for c in self.rig.checkpoints(self.id) if not c.is_scrap]

    def compact(self):
        self.rig.sessions.compact(self.id)
        self.rig.settle()

    def rewind(self, last_sequence):
        self.rig.sessions.rewind(self.id, last_sequence)

    def update(self, **policy):
        self.rig.sessions.update(self.id, policy, {})
