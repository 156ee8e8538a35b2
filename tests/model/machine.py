"""Random sessions, with all eight promises checked after each step. A store joins in with one call of `run`."""

import json
import os
from collections import Counter
from itertools import count
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.policy import MemoryRole
from dreamd_server.errors import InvalidInput, WrongState
from dreamd_server.memory.protocol import Outage, Rejected
from dreamd_server.sessions.requests import Posted, Write
from tests.core.rig import Rig, sessions_on
from tests.core.speakers import ANTHROPIC, SPEAKERS
from tests.looking import context_of
from tests.model import moves, promises
from tests.model.conversation import FINISHED, RUNNING, Conversation

SCALE = int(os.environ.get("DREAMD_TEST_SCALE", "1"))  # for a longer run
_TASK_STATES = {None: TaskState.UNSPECIFIED, RUNNING: TaskState.RUNNING, FINISHED: TaskState.FINISHED}
_FAILURES = {"outage": Outage("connection", "the model is down"), "rejection": Rejected("invalid_draft", "a loop")}


def run(open_database, examples, survives_closing=True, shrinks=True):
    """Returns how often each kind of event came up. DREAMD_TEST_SCALE multiplies the examples.

    `open_database()` gives a `Database`; if it survives closing, each call must open the same store.
    """
    store, seen = _Store(open_database, survives_closing), Counter()
    limits = settings(
        max_examples=examples * SCALE,
        stateful_step_count=40,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, *[Phase.shrink] * shrinks],
        report_multiple_bugs=False,
    )
    try:
        run_state_machine_as_test(lambda: Machine(store, seen), settings=limits)
    finally:
        store.database.close()
    return seen


class _Store:
    def __init__(self, open_database, survives_closing):
        self._open, self._survives_closing = open_database, survives_closing
        self.database = open_database()

    def reopen(self):
        if self._survives_closing:
            self.database.close()
            self.database = self._open()


class Machine(RuleBasedStateMachine):
    def __init__(self, store, seen):
        super().__init__()
        self.store, self.seen, self.rig, self.id = store, seen, Rig(store.database), uuid4().hex
        self.request_ids = map(str, count())
        self.generated_from = {}  # the request behind each thought
        self.held = None  # the context that the agent has
        self.at_last_append = None
        self.stable = None  # a context that may only have grown since
        self.whole_from = 1  # a task that reopens cannot bring back what its end let go
        self.is_pressed = False  # the kept tasks have been too large since the last rebuild
        self.compacts_through = 0

    def teardown(self):
        self.rig.sessions.delete(self.id)

    @initialize(speaker=st.sampled_from(SPEAKERS), policy=moves.policies, is_synced=moves.seldom)
    def open(self, speaker, policy, is_synced):
        self.conversation, self.policy, self.is_synced = Conversation(speaker), policy, is_synced
        self.append([], None, True)

    @rule(moves=moves.batches, task_state=moves.task_states, sends_cursor=moves.mostly)
    def append(self, moves, task_state, sends_cursor):
        conversation, before = self.conversation, self.conversation.end
        was_finished = before.phase == FINISHED
        new = conversation.extend([m for m in moves if m[0] != "pin" or not self.is_synced], task_state)
        source = self.held if sends_cursor or self.is_synced else self.at_last_append
        request = promises.texts(source) if source else ["a request that the sidecar never saw"]
        for index, said in enumerate(new):
            self.generated_from[said.thought] = request + [earlier.json for earlier in new[:index]]
        cursor = source.cursor if source and source is self.held else "" if source else "0.0.0.00.0.00"
        write = Write(
            session_id=self.id,
            messages=[Posted(said.json, said.pin if said.kind == "pin" else "") for said in new],
            format=conversation.speaker.format,
            task_state=_TASK_STATES[task_state],
            policy=self.policy,
            cursor=Cursor.parse(cursor),
            return_context=True,
        )
        if self.is_synced:
            write.keys = [str(said.marks) + said.kind for said in conversation.log]
            written = self.rig.sessions.write(write)
        else:
            write.request_id = next(self.request_ids)
            written = self.rig.sessions.write(write)
            assert self.rig.sessions.write(write).last_sequence == written.last_sequence
        assert written.last_sequence == len(conversation.log)

        self._note_what_may_change(before, was_finished, new)
        self.at_last_append = whole = self._context()
        assert bool(written.overflow) == (whole is None)
        if whole:
            promises.check_difference(self.held, written.context, whole)
        self.held, self.overflow = whole, written.overflow

    @rule(moves=moves.tasks)
    def work_through_a_task(self, moves):
        for move in moves:
            self.append([move], None, True)
            self.promises_hold()

    @rule(moves=moves.text_commands)
    def hand_over_a_reply_with_its_output(self, moves):
        self.append(moves, RUNNING, True)

    @rule(moves=moves.batches)
    def append_and_heed_a_context_error(self, moves):
        self.append(moves, None, True)
        if self.overflow:
            self.seen["context error"] += 1
            self._rewind(self.overflow[1])
            assert self.held, "promise 3: there is no context where the error said to rewind to"

    @rule()
    def append_a_result_that_nothing_called_for(self):
        speaker = self.conversation.speaker
        messages = [Posted(json.dumps(m)) for m in speaker.user("Hello.") + speaker.results({"nobody": "x"})]
        with pytest.raises(InvalidInput):
            self.rig.sessions.write(Write(session_id=self.id, messages=messages))

    @rule(jobs=st.integers(1, 6), failure=st.sampled_from([None, None, None, *_FAILURES]))
    def run_jobs(self, jobs, failure):
        self.rig.summarizer.failure = _FAILURES.get(failure)
        for _ in range(jobs):
            self.rig.now += 100
            self._step()

    @rule(back=st.integers(0, 12), moves=moves.batches)
    def change_the_session_during_a_draft(self, back, moves):
        """Promise 2: if anything waited for the summariser, this would never return."""
        failures = []

        def meanwhile():
            try:
                self.seen["change during a draft"] += 1
                if back:
                    self.rewind(back)
                self.append(moves, None, True)
                self.promises_hold()
            except Exception as failure:  # the compactor would swallow it
                failures.append(failure)

        self.rig.summarizer.failure, self.rig.summarizer.meanwhile = None, meanwhile
        self._step()
        self.rig.summarizer.meanwhile = None
        if failures:
            raise failures[0]

    @rule(back=st.integers(0, 12))
    def rewind(self, back):
        self._rewind(max(len(self.conversation.log) - back, 0))

    @rule(back=st.integers(1, 6), moves=moves.batches)
    def edit(self, back, moves):
        """A sync does in one transaction what a rewind and an append do in two."""
        if self.is_synced and len(self.conversation.log) > back:
            del self.conversation.log[-back:]
            self._note_a_rebuild()
            self.append([("user", 7), *moves], None, True)
        else:
            self.append(moves, None, True)

    @rule(policy=moves.policies)
    def change_policy(self, policy):
        if policy != self.policy:
            self.policy = policy
            self.rig.sessions.update(self.id, policy, {})
            self._note_a_rebuild()

    @rule()
    def compact(self):
        self.rig.sessions.compact(self.id)
        self.stable, self.compacts_through = None, self._kept_start() - 1

    @rule()
    def restart(self):
        self.store.reopen()
        self.rig.start(self.store.database)

    @rule(max_tokens=st.sampled_from([0, 300, 900]))
    def read(self, max_tokens):
        if whole := self._context(max_tokens=max_tokens):
            difference = self._context(cursor=self.held.cursor if self.held else "", max_tokens=max_tokens)
            promises.check_difference(self.held, difference, whole)
            promises.check_request(self.conversation, whole, max_tokens or self.policy["max_context_tokens"])
            promises.check_thinking(self.conversation, whole, self.generated_from)
            self.held = whole

    @invariant()
    def promises_hold(self):
        conversation, rig, context = self.conversation, self.rig, self._context()
        promises.check_log(conversation, rig.log(self.id))
        checkpoints, remembered_through = rig.checkpoints(self.id), rig.memory_last_sequence(self.id)
        committed_through = promises.check_checkpoints(conversation, checkpoints, rig.sources)
        assert remembered_through <= committed_through, "promise 6: an uncommitted checkpoint is in use"
        assert context == self._context(sessions_on(rig.database)), "the context would differ after a restart"
        kept = [said for said in conversation.log[self._kept_start() - 1 :] if not said.pin]
        most = sum(said.most_tokens for said in (*kept, *conversation.pins.values())) + self.policy["memory_tokens"]
        most += context.usage.carried_tokens if context else 0
        loads = [said for said in conversation.log if said.loads]
        most += sum(2 * said.most_tokens for said in loads)  # each with its call
        self.is_pressed |= most > self.policy["max_context_tokens"]
        assert context or self.is_pressed, "promise 3: there is no context, though the kept tasks fit"
        if context:
            promises.check_request(conversation, context, self.policy["max_context_tokens"])
            promises.check_thinking(conversation, context, self.generated_from)
            if not self.is_pressed:
                promises.check_whole(conversation, context, max(self.whole_from, self._kept_start()))
                promises.check_tool_loads(loads, context, self.policy["max_context_tokens"])
            promises.check_pointers(conversation, context)
            promises.check_pins(conversation, context, rig.sources.values())
            promises.check_carried(conversation, context, self.policy["max_context_tokens"], remembered_through)
            promises.check_reach(conversation, context, remembered_through)
            if self.stable:
                promises.check_growth(self.stable, context)
            self._count(context, checkpoints)
        self.stable = context

    def _count(self, context, checkpoints):
        self.seen.update({message.kind.name.lower() for message in context.messages})
        self.seen.update({c.name.split(".", 3)[-1].rstrip("0123456789") or c.summarizer for c in checkpoints})
        request = "".join(promises.texts(context))
        signs = ("are left out", "Clipped", "late_tool_result", "signature", "The earlier result")
        self.seen.update(sign for sign in signs if sign in request)
        covered = self.conversation.log[: self.rig.memory_last_sequence(self.id)]
        self.seen["tool load kept"] += any(said.loads and said.json in request for said in covered)
        self.seen.update({"growth checked": bool(self.stable), "wholeness checked": not self.is_pressed})

    def _context(self, sessions=None, **request):
        try:
            return context_of(sessions or self.rig.sessions, self.id, **request)
        except WrongState:
            return None

    def _kept_start(self, as_of=None):
        return self.conversation.kept_start(self.policy["keep_tasks"], as_of)

    def _step(self):
        pending = [c.segment.last_sequence for c in self.rig.checkpoints(self.id) if not c.committed_at]
        self.rig.compactor.step()
        if self.conversation.end.phase == FINISHED or any(last <= self.compacts_through for last in pending):
            self.stable = None

    def _rewind(self, last_sequence):
        del self.conversation.log[last_sequence:]
        self.rig.sessions.rewind(self.id, last_sequence)
        self._note_a_rebuild()
        self.held = self.at_last_append = self._context()

    def _note_a_rebuild(self):
        self.stable, self.is_pressed, self.whole_from = None, False, self._kept_start()

    def _note_what_may_change(self, before, was_finished, new):
        """Works out which of promises 4 and 8 the append is excused from."""
        was_running = not was_finished
        for said in [*new, self.conversation.end]:
            if said.phase == FINISHED:
                self.stable, self.whole_from = None, max(self.whole_from, self._kept_start(said))
                self.is_pressed &= not was_running
            was_running = said.phase != FINISHED
        merges = self.policy["memory_role"] == MemoryRole.MERGED
        moves_a_pin = any(said.pin for said in new) and (merges or was_finished)
        may_merge = merges and self.stable and not any('"assistant"' in m.json for m in self.stable.messages)
        waited = (
            self.conversation.log if before.waiting or before.search or before.kind in ("reasoning", "pin") else new
        )
        added = sum(said.most_tokens for said in waited)
        overflows = self.stable and self.stable.usage.context_tokens + added > self.policy["max_context_tokens"]
        ends_with_system = self.stable and any('"system"' in m.json for m in self.stable.messages[-1:])
        needs_mending = self.conversation.speaker is ANTHROPIC and (before.search or ends_with_system)
        if moves_a_pin or may_merge or overflows or needs_mending:
            self.stable = None
