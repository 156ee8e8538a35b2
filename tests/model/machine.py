"""Random sessions, with all eight promises checked after each step. A store joins in with one call of `run`."""

import json
import os
from collections import Counter
from copy import copy
from itertools import count
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from dreamd_server.core.batches import TaskState
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.policy import MemoryRole
from dreamd_server.errors import InvalidInput, WrongState
from dreamd_server.memory.protocol import Outage, Rejected
from dreamd_server.sessions.requests import Posted, Write
from dreamd_server.transfer.importing import import_session
from tests.core.rig import Rig, sessions_on
from tests.core.speakers import ANTHROPIC, SPEAKERS
from tests.looking import context_of
from tests.model import media_limits, moves, oracle, promises, provider_rules, stories, window
from tests.model.branches import History, unprompted
from tests.model.conversation import Conversation
from tests.model.past_calls import PastCalls
from tests.model.said import FINISHED, RUNNING
from tests.sessions.branching import Branching

SCALE = int(os.environ.get("DREAMD_TEST_SCALE", "1"))  # for a longer run
_TASK_STATES = {None: TaskState.UNSPECIFIED, RUNNING: TaskState.RUNNING, FINISHED: TaskState.FINISHED}
_FAILURES = {"outage": Outage("connection", "the model is down"), "rejection": Rejected("invalid_draft", "a loop")}


def run(open_database, examples, survives_closing=True, shrinks=True, story=None):
    """Returns how often each kind of event came up. DREAMD_TEST_SCALE multiplies the examples.

    `open_database()` gives a `Database`; if it survives closing, each call must open the same store.
    Each session opens with the `story`, if one is given.
    """
    store, seen = _Store(open_database, survives_closing), Counter()
    limits = settings(
        max_examples=examples * SCALE,
        stateful_step_count=20 if story else 40,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, *[Phase.shrink] * shrinks],
        report_multiple_bugs=False,
    )
    try:
        run_state_machine_as_test(lambda: Machine(store, seen, story), settings=limits)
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
    def __init__(self, store, seen, story):
        super().__init__()
        self.story = story
        self.store, self.seen, self.rig, self.id = store, seen, Rig(store.database), uuid4().hex
        self.request_ids = map(str, count())
        self.generated_from = {}  # the request behind each thought
        self.held = None  # the context that the agent has
        self.at_last_append = None
        self.stable = None  # a context that may only have grown since
        self.whole_from = 1  # a task that reopens cannot bring back what its end let go
        self.is_pressed = False  # the kept tasks have been too large since the last rebuild
        self.compacts_through = 0
        self.excuses = {}  # by log: `is_pressed` and `whole_from` there, since a return brings back its view
        self.prompts = []
        self.calls = PastCalls(self.rig, self.id)
        self.stored = Branching(store.database, id=self.id)
        self.stored.rig = self.rig

    def teardown(self):
        self.rig.sessions.delete(self.id)

    @initialize(
        speaker=st.sampled_from(SPEAKERS),
        policy=moves.policies,
        is_synced=st.booleans(),
        has_prompt=st.booleans(),
        fixed=window.fixed_parts,
        error_of_scale=window.errors_of_scale,
        data=st.data(),
    )
    def open(self, speaker, policy, is_synced, has_prompt, fixed, error_of_scale, data):
        if self.story:
            speaker, policy = self.story.speaker, policy | self.story.policy
            is_synced, has_prompt = is_synced or self.story.needs_a_sync, has_prompt or self.story.needs_a_sync
        self.provider = window.Provider(speaker, fixed, error_of_scale)
        self.conversation, self.policy, self.is_synced = Conversation(speaker), policy, is_synced
        self.history = History(is_synced)
        self.append([("system", 3)] * has_prompt, None, True)
        if self.story:
            self._tell(data.draw(self.story.steps))

    @rule(moves=moves.batches, task_state=moves.task_states, sends_cursor=moves.mostly, reports=moves.seldom)
    def append(self, moves, task_state, sends_cursor, reports=False):
        conversation, before = self.conversation, self.conversation.end
        was_finished = before.phase == FINISHED
        new = conversation.extend([m for m in moves if m[0] != "pin" or not self.is_synced], task_state)
        previous = self._context()
        source = self.held if sends_cursor or self.is_synced else self.at_last_append
        request = promises.texts(source) if source else ['"a request that the sidecar never saw"']
        for index, said in enumerate(new):
            self.generated_from[said.thought] = request + [earlier.json for earlier in new[:index]]
        cursor = source.cursor if source and source is self.held else "" if source else "0.0.0.00.0.00"
        self.last_write = write = Write(
            session_id=self.id,
            messages=[Posted(said.json, said.pin if said.kind == "pin" else "") for said in new],
            format=conversation.speaker.format,
            task_state=_TASK_STATES[task_state],
            policy=self.policy,
            cursor=Cursor.parse(cursor),
            return_context=True,
            usage=self.provider.usage(source, self.policy) if reports and source and source is self.held else None,
        )
        if self.is_synced:
            write.keys = [said.key for said in conversation.log]
            written = self.rig.sessions.write(write)
        else:
            write.request_id = next(self.request_ids)
            written = self.rig.sessions.write(write)
            assert self.rig.sessions.write(write).last_sequence == written.last_sequence
        assert written.last_sequence == len(conversation.log)

        self._note_excuses(len(conversation.log) - len(new))
        self._note_what_may_change(before, was_finished, new)
        for length in range(len(conversation.log) - len(new) + 1, len(conversation.log) + 1):
            if self.history.phases_after(conversation.log[:length]):  # it repeats a branch
                self._note_a_move(length, is_afresh=False)
        self.at_last_append = whole = self._context()
        assert bool(written.overflow) == (whole is None)
        answered = whole and promises.spliced(self.held, written.context)
        self._note_a_call(answered, previous)
        if whole:
            if answered.cursor == whole.cursor:
                promises.check_difference(self.held, written.context, whole)
            else:  # a cut that a branch has committed already is adopted after the answer, like any commit
                assert self.stored.branches() and promises.memory_of(whole), "the answer has another context"
                promises.check_request(conversation, answered, self.policy["max_context_tokens"])
        self._note_what_media_may_change(new, whole)
        self.held, self.overflow = whole, written.overflow

    @rule(moves=moves.tasks, reports=st.booleans())
    def work_through_a_task(self, moves, reports):
        for move in moves:
            self.append([move], None, True, reports)
            self._check_promises()

    @rule(data=st.data())
    def tell_a_story(self, data):
        told = [story for story in stories.ALL.values() if story.speaker is self.conversation.speaker]
        self._tell(data.draw(st.one_of([story.steps for story in told if not story.needs_a_sync])))

    @rule(has_figures=st.booleans())
    def hand_back_a_refusal(self, has_figures):
        if not self.held or self.held.usage.context_tokens < 300:
            return
        refused, refusal = self.held, self.provider.refusal(self.held, has_figures)
        request = Write(session_id=self.id, messages=[], return_context=True, refusal=refusal)
        request.cursor = Cursor.parse(refused.cursor)
        before = self._context()
        try:
            difference = self.rig.sessions.context(request).context
        except WrongState as error:
            assert self._context() == before, "a refusal that left no context has changed the session"
            if "cannot be shortened" in str(error):
                self.provider.check_blameless(refusal, refused)
            return
        self.held = self.at_last_append = self._context()
        promises.check_difference(refused, difference, self.held)
        self.provider.note_refusal(refusal, refused, self.held)
        self._note_a_call(self.held)
        self.seen["refusal"] += 1
        self.stable = None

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
                self._check_promises()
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
            self._shorten(len(self.conversation.log) - back)
            self.append([("user", 7), *moves], None, True)
        else:
            self.append(moves, None, True)

    @precondition(lambda self: self.is_synced)
    @rule(kept=st.integers(0, 2), last=st.integers(1, 3))
    def trim(self, kept, last):
        """A list of the opening messages and the user's latest ones."""
        log = self.conversation.log
        latest = [said for said in log[kept + 1 :] if said.kind == "user"][-last:]
        if latest and not self.history.phases_after([*log[:kept], latest[0]]):
            self.seen["trim"] += 1
            self._shorten(kept)
            self.append([("again", said) for said in latest], None, True)

    @precondition(
        lambda self: self.is_synced and self.conversation.log[:1] and self.conversation.log[0].pin == "system 0"
    )
    @rule(size=st.sampled_from([3, 60]), returns=st.booleans())
    def change_the_prompt(self, size, returns):
        log, cuts = self.conversation.log, [c.segment for c in self.rig.checkpoints(self.id)]
        self._keep()
        self.prompts.append(log[0])
        log[0] = copy(self.prompts[0]) if returns else self.conversation.another_prompt(size)
        self.seen["changed prompt"] += 1
        assert self._sync(bodies=0 if returns else len(log)).set_aside == 0
        assert [c.segment for c in self.rig.checkpoints(self.id)][: len(cuts)] == cuts, "a checkpoint is gone"
        self.stable = None

    @rule(
        choice=st.integers(0, 99),
        back=st.sampled_from([0, 0, 1, 3]),
        by_sync=moves.mostly,
        moves=st.none() | moves.batches,
    )
    def return_to_a_branch(self, choice, back, by_sync, moves):
        """Whole or less its end. With `moves`, a sync extends it at once."""
        if not self.stored.branches():
            self.rewind(back + 2)
            self._check_promises()
        self.search_what_was_said(choice)
        logs = {number: log for number, log in self._branches().items() if not all(entry.pin for entry in log)}
        if not logs:
            return
        number = sorted(logs)[choice % len(logs)]
        names = [unprompted(log, self.is_synced) for log in (self.rig.log(self.id), *logs.values())]
        earlier, stored = self.history.latest_like(logs[number]), self.stored.stored_messages()
        log = [*map(copy, earlier.log[: max(len(earlier.log) - back, 1)])]
        self._keep()
        name = unprompted(earlier.log, self.is_synced)
        if sum(other[: len(name)] == name for other in names) > 1 or (back and len(self.history.phases_after(log)) > 1):
            return  # the same words with another task state: this model cannot tell which is meant

        self.conversation.log = log
        self._note_a_move(len(log))
        if self.is_synced and by_sync and moves and not back:
            self.seen["return with more"] += 1
            self.held = earlier.at_last_append
            self.append(moves, None, True)
            return
        if self.is_synced and by_sync:
            self._sync(bodies=0)
        else:
            self.rig.sessions.rewind(self.id, len(log) if back else 0, branch=number)
            self.held = self.at_last_append = self._context()
        assert self.stored.stored_messages() == stored, "a return stored something again"
        if not back and self._must_be_served_again(earlier.context) and earlier.policy == self.policy:
            self.seen["return"] += 1
            assert promises.texts(self.held) == promises.texts(earlier.context), "a return gives another context"

    @precondition(lambda self: not self.is_synced)
    @rule(moves=moves.batches, task_state=moves.task_states)
    def append_rewind_and_append_the_same(self, moves, task_state):
        start, known = len(self.conversation.log), self.held
        self.append(moves, task_state, True)
        self._check_promises()
        log, context, stored = self.conversation.log[:], self.held, self.stored.stored_messages()
        if len(log) > start:
            self._rewind(start)
            previous = self.held
            self.conversation.log, self.last_write.request_id = log, next(self.request_ids)
            again = self.rig.sessions.write(self.last_write).context
            self._note_a_move(len(log))
            self.held = self.at_last_append = self._context()
            self._note_a_call(again and promises.spliced(known, again), previous)
            self.seen["repeated append"] += 1
            assert self.stored.stored_messages() == stored, "a return stored something again"
            if self._must_be_served_again(context):
                assert promises.texts(self.held) == promises.texts(context), "a return gives another context"

    @rule(choice=st.integers(0, 99))
    def search_what_was_said(self, choice):
        logs = {0: self.rig.log(self.id), **self._branches()}
        if marks := [mark for each in self.history.earlier for said in each.log for mark in said.marks[:1]]:
            mark = marks[choice % len(marks)]
            found = self.stored.found(mark)
            assert found and len(set(found)) == len(found), "promise 1: a search does not find it once"
            assert all(mark in logs[branch][sequence - 1].json for branch, sequence in found)
            assert self.stored.found(mark, set_aside=False) == [hit for hit in found if not hit[0]]
            self.seen["found set aside"] += any(branch for branch, _ in found)

    @rule()
    def move_through_an_export(self):
        exported, context, branches = self.stored.exported(), self._context(), self.stored.branches()
        self.rig.sessions.delete(self.id)
        import_session(self.rig.sessions, exported, dry_run=False)
        assert self.stored.branches() == branches, "promise 1: an import has other branches"
        assert not context or promises.texts(self._context()) == promises.texts(context)

    @rule(policy=moves.policies)
    def change_policy(self, policy):
        if policy != self.policy:
            self.provider.change_model()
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
        self._check_promises()
        self.seen["call set aside"] += self.calls.check_some(2)

    def _check_promises(self):
        conversation, rig, context = self.conversation, self.rig, self._context()
        promises.check_log(conversation, log := rig.log(self.id))
        self.history.check_nothing_is_lost([log, *self._branches().values()])
        self.history.check_nothing_shows(conversation.log, "".join(promises.texts(context)) if context else "")
        checkpoints, remembered_through = rig.checkpoints(self.id), rig.memory_last_sequence(self.id)
        committed_through = promises.check_checkpoints(conversation, checkpoints, rig.every_source)
        assert remembered_through <= committed_through, "promise 6: an uncommitted checkpoint is in use"
        assert context == self._context(sessions_on(rig.database)), "the context would differ after a restart"
        kept = [said for said in conversation.log[self._kept_start() - 1 :] if not said.pin]
        most = sum(said.most_tokens for said in (*kept, *conversation.pins.values(), *conversation.states))
        most += self.policy["memory_tokens"] + max(
            (said.most_tokens for said in conversation.log if said.summary), default=0
        )
        most += context.usage.carried_tokens if context else 0
        loads = [said for said in conversation.log if said.loads]
        most += sum(2 * said.most_tokens for said in loads)  # each with its call
        self.is_pressed |= most > self.provider.least_room(self.policy)
        self._note_excuses(len(conversation.log))
        assert context or self.is_pressed, "promise 3: there is no context, though the kept tasks fit"
        if context:
            promises.check_request(conversation, context, self.policy["max_context_tokens"])
            self.seen["bounded by the window"] += self.provider.check(context, self.policy)
            self.seen["stale thinking"] += promises.check_thinking(conversation, context, self.generated_from)
            self.seen.update(provider_rules.check_all(conversation, context))
            self.seen.update(media_limits.check_limits(conversation, context, self.policy))
            if not self.is_pressed:
                whole_from = max(self.whole_from, self._kept_start(), conversation.last_summary)
                promises.check_whole(conversation, context, whole_from)
                self.seen.update(media_limits.check_whole(conversation, context, self.policy, whole_from))
                promises.check_tool_loads(loads, context, self.policy["max_context_tokens"])
            promises.check_pointers(conversation, context)
            self.seen["clipped paste"] += promises.check_pastes(conversation, context)
            promises.check_pins(conversation, context, rig.every_source)
            promises.check_carried(conversation, context, self.policy["max_context_tokens"], remembered_through)
            promises.check_reach(conversation, context, remembered_through)
            if self.stable:
                promises.check_growth(
                    self.stable, context, provider_rules.markers_in(conversation) > oracle.MOST_MARKERS
                )
            self._count(context, checkpoints)
        self.stable = context

    def compact_and_run_the_jobs(self):
        self.compact()
        self.run_jobs(12, None)

    def _tell(self, steps):
        for step in steps:
            if step[0] == stories.RULE:
                getattr(self, step[1])(*step[2:])
            else:
                self.append([step], None, True)
            self._check_promises()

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

    def _must_be_served_again(self, context):
        """The window may have left less room since."""
        return context and context.usage.context_tokens <= self.provider.least_room(self.policy)

    def _note_a_call(self, context, answered=None):
        self.calls.note(context if self.conversation.log else None, answered)

    def _kept_start(self, as_of=None):
        return self.conversation.kept_start(self.policy["keep_tasks"], as_of)

    def _step(self):
        pending = [c.segment.last_sequence for c in self.rig.checkpoints(self.id) if not c.committed_at]
        self.rig.compactor.step()
        if self.conversation.end.phase == FINISHED or any(last <= self.compacts_through for last in pending):
            self.stable = None

    def _rewind(self, last_sequence):
        self._shorten(last_sequence)
        self.rig.sessions.rewind(self.id, last_sequence)
        self.held = self.at_last_append = self._context()

    def _sync(self, bodies):
        log = self.conversation.log
        write = Write(session_id=self.id, messages=[Posted(said.json) for said in log[len(log) - bodies :]])
        write.keys = [said.key for said in log]
        written = self.rig.sessions.write(write)
        self.held = self.at_last_append = self._context()
        return written

    def _branches(self):
        return {number: self.rig.log(self.id, number) for number, _, _ in self.stored.branches()}

    def _keep(self):
        self.history.keep(self.conversation.log, self.policy, self._context(), self.at_last_append)

    def _shorten(self, last_sequence):
        self._keep()
        del self.conversation.log[last_sequence:]
        self._note_a_move(last_sequence)

    def _name(self, length):
        return tuple(unprompted(self.conversation.log[:length], self.is_synced))

    def _note_excuses(self, shortest):
        for name in map(self._name, range(shortest, len(self.conversation.log) + 1)):
            was_pressed, whole_from = self.excuses.get(name, (False, 1))
            self.excuses[name] = (was_pressed or self.is_pressed, max(whole_from, self.whole_from))

    def _note_a_move(self, length, is_afresh=True):
        if is_afresh:
            self._note_a_rebuild()
        was_pressed, whole_from = self.excuses.get(self._name(length), (False, 1))
        self.stable, self.is_pressed, self.whole_from = (
            None,
            self.is_pressed or was_pressed,
            max(whole_from, self.whole_from),
        )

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
        moves_a_pin = any(said.pin and said.kind != "state" for said in new) and (merges or was_finished)
        replies = self.stable and [m for m in self.stable.messages if '"assistant"' in m.json]
        may_merge = merges and self.stable and (before.summary or all('"compaction"' in m.json for m in replies))
        is_held_up = before.waiting or before.search or before.kind in ("reasoning", "pin", "state")
        waited = self.conversation.log if is_held_up else [*new, *self.conversation.states]
        added = sum(said.most_tokens for said in waited)
        overflows = self.stable and self.stable.usage.context_tokens + added > self.provider.least_room(self.policy)
        ends_with_system = self.stable and any('"system"' in m.json for m in self.stable.messages[-1:])
        needs_mending = self.conversation.speaker is ANTHROPIC and bool(before.search or ends_with_system)
        needs_mending |= any(said.summary for said in new)
        names = [said.pin for said in self.conversation.log if said.pin and said.kind != "state"]
        replaces_a_pin = any(names.count(said.pin) > 1 for said in new)
        if moves_a_pin or replaces_a_pin or may_merge or overflows or needs_mending:
            self.stable = None

    def _note_what_media_may_change(self, new, context):
        """Excuses an append from promise 8 if the limits on media were in play."""
        if not (self.stable and context):
            return
        waited = [said for said in self.conversation.log if said.pin or said.late]
        images = {*media_limits.shown(self.stable), *(image for said in (*new, *waited) for image in said.images)}
        too_many, too_large = media_limits.may_pass(images, self.policy)
        if too_many and not (too_large or self.conversation.end.waiting or self.conversation.end.search):
            self.seen.update(media_limits.check_a_third_gave_way(self.conversation, self.stable, context, self.policy))
        if too_many or too_large:
            self.stable = None
