"""Each operation that changes a session or reads its context: lock, apply the rules, save, answer."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import TypeVar

from dreamd_server import limits, metrics
from dreamd_server.core.cursors import Cursor
from dreamd_server.core.incoming import Incoming, incoming
from dreamd_server.core.log import SYSTEM_PIN
from dreamd_server.core.policy import RANGES, Policy
from dreamd_server.core.session import Changes, State, Usage
from dreamd_server.errors import InvalidInput, MovedOn, NotFound, WrongState
from dreamd_server.formats import ForeignShape, Format
from dreamd_server.memory.protocol import Built
from dreamd_server.sessions import answers
from dreamd_server.sessions.cache import Held, SessionCache
from dreamd_server.sessions.repeats import Request
from dreamd_server.sessions.requests import Difference, Posted, Write, Written, check_name, check_size, relabelled
from dreamd_server.store import jobs, packing, records
from dreamd_server.store.database import Statement
from dreamd_server.tokens import Tokenizer

T = TypeVar("T")


class Sessions:
    def __init__(self, cache: SessionCache, tokenizer: Tokenizer, default_policy: Policy) -> None:
        self.database = cache.database
        self.tokenizer = tokenizer
        self.default_policy = default_policy
        self.outdated_in_use: set[str] = set()  # ids, for the upgrade to take first
        self._cache = cache

    def append(self, write: Write, request_id: str = "", expected_sequence: int | None = None) -> Written:
        check_name("request_id", request_id, may_be_empty=True)
        request = Request(request_id, write) if request_id else None

        def add(found: Held | None) -> Written:
            held = self._opened(found, write)
            if expected_sequence not in (None, end := held.session.log.last_sequence):
                raise MovedOn(f"expected_sequence is {expected_sequence}, but the log ends at {end}")
            return self._store(held, write, write.messages, partial(request.remembering, held) if request else list)

        written = self._using(write.session_id, partial(request.once, add) if request else add)
        answers.observe(written.context)
        return written

    def sync(self, write: Write, keys: Sequence[str]) -> tuple[int, Written | None]:
        """How many keys matched, and the outcome unless bodies are missing."""
        first_body = len(keys) - len(write.messages)
        if first_body < 0 or any(message.pin for message in write.messages):
            raise InvalidInput("a sync needs a key for each message, and takes no pins")

        def sync(found: Held | None) -> tuple[int, Written | None]:
            matched = _matching_keys(found, keys) if found else 0
            if matched < first_body:
                return matched, None
            for key in keys[matched:]:
                check_name("a key", key, limits.KEY_BYTES)
            held = self._opened(found, write)
            if matched < held.session.log.last_sequence:
                # Replies that come back behind an edit were not generated from what the rewind leaves.
                served = held.record.state.appended_digest
                held.session.rewind(matched)
                held.record.state.appended_digest = served
            new = zip(write.messages[matched - first_body :], keys[matched:], strict=True)
            held.record.state.keys_digest = _keys_digest(keys)
            return matched, self._store(held, write, [Posted(message.json, key=key) for message, key in new])

        matched, written = self._using(write.session_id, sync)
        answers.observe(written.context if written else None)
        return matched, written

    def context(self, session_id: str, cursor: str = "", max_tokens: int = 0) -> Difference:
        if max_tokens and max_tokens < (least := RANGES["max_context_tokens"][0]):
            raise InvalidInput(f"max_tokens is {max_tokens}, but must be at least {least}")

        def read(held: Held | None) -> Difference:
            if not held:
                return Difference([], [], 0, "", 0, Usage(max_context_tokens=self.default_policy.max_context_tokens))
            self._note_use(held)
            context = held.session.within(max_tokens)
            if not context.fits:
                raise WrongState(answers.overflow(context))
            return answers.difference(held, context, held.session.usage(context), Cursor.parse(cursor))

        difference = self._using(session_id, read)
        answers.observe(difference)
        return difference

    def compact(self, session_id: str, instructions: str = "") -> range:
        """The numbers of the checkpoints that are then pending."""
        check_size("instructions", instructions, limits.TEXT_ARGUMENT_BYTES)

        def compact(held: Held) -> range:
            state = held.record.state
            held.session.compact()
            state.is_live = True
            self._cache.save(held, instructions=instructions)
            return range(state.committed + 1, state.last_cut.number + 1)

        return self.inspect(session_id, compact)

    def rewind(self, session_id: str, last_sequence: int, cursor: str = "") -> None:
        def rewind(held: Held) -> None:
            if cursor and not held.session.is_as_seen(Cursor.parse(cursor)):
                end = held.session.log.last_sequence
                raise MovedOn(f"the session has changed since that cursor; its log ends at {end}")
            held.session.rewind(last_sequence)
            self._save(held, {})

        self.inspect(session_id, rewind)

    def update(self, session_id: str, policy: Mapping[str, int], labels: Mapping[str, str]) -> None:
        def update(held: Held) -> None:
            held.session.change_policy(held.record.state.policy.changed(policy))
            self._save(held, labels)

        self.inspect(session_id, update)

    def delete(self, session_id: str, unchanged_since: float = float("inf")) -> bool:
        """Its bytes may linger in the database's files until `scrub`."""
        check_name("session_id", session_id)
        return self._cache.erase(session_id, unchanged_since)

    def rebuild(self, session_id: str, from_sequence: int) -> None:
        """Has the memories from that message on built again from the log, without the model.

        Each stays in use until its replacement commits.
        """

        def rebuild(held: Held) -> None:
            held.session.reopen(from_sequence)
            self._cache.save(held)

        self.inspect(session_id, rebuild)

    def upgrade(self, session_id: str, is_in_use: bool) -> None:
        """Rebuilds the whole session if it is still outdated. An idle one then waits behind the live ones."""

        def upgrade(held: Held | None) -> None:
            if held and held.record.is_outdated:
                state = held.record.state
                state.is_live = is_in_use or (state.is_live and state.pending > 0)
                held.session.reopen(1)
                self._cache.save(held)

        self._using(session_id, upgrade)

    def commit(self, job: jobs.Job, built: Built, terms: Mapping[int, str]) -> None:
        """Raises LeaseLost if the job is stale. The store checks its lease again in the same transaction."""

        def commit(held: Held | None) -> None:
            if not held or held.record.key != job.session_key:
                raise jobs.LeaseLost
            jobs.check_lease(self.database, job)
            held.archive.unsaved_memories[job.segment.number] = built.memory
            held.session.commit(job.segment)
            self._cache.save(held, lambda: jobs.committing(job, built, terms))
            held.archive.unsaved_memories.clear()

        self._using(job.session_id, commit)

    def inspect(self, session_id: str, action: Callable[[Held], T]) -> T:
        """Runs the action on a session that must exist. Nothing mutable may leave it."""

        def on_existing(held: Held | None) -> T:
            if not held:
                raise no_such_session(session_id)
            return action(held)

        return self._using(session_id, on_existing)

    def new_record(self, session_id: str, format: Format, policy: Mapping[str, int]) -> records.Record:
        state = State(format, self.default_policy.changed(policy), epoch=secrets.randbits(31))
        return records.new_record(session_id, state, time.time())

    def read(self, format: Format, number: int, message: Posted) -> Incoming:
        try:
            if message.pin:
                check_name("has a pin whose name", message.pin)
            return incoming(format, message.json, self.tokenizer.count, message.pin, message.key)
        except ForeignShape as error:
            way_out = f"open a session with the format {error.format.name.lower()}"
            raise InvalidInput(f"message {number} {error}, but this session holds {format.name}; {way_out}") from None
        except InvalidInput as error:
            raise InvalidInput(f"message {number} {error}") from None

    def _using(self, session_id: str, action: Callable[[Held | None], T]) -> T:
        check_name("session_id", session_id)
        return self._cache.using(session_id, action)

    def _opened(self, held: Held | None, write: Write) -> Held:
        if not held:
            held = self._cache.create(
                self.new_record(write.session_id, write.format or Format.OPENAI_CHAT, write.policy)
            )
        state = held.record.state
        if write.format and write.format is not state.format:
            raise InvalidInput(f"the format is {write.format.name}, but the session holds {state.format.name} messages")
        if write.is_typed and state.format is not Format.OPENAI_CHAT:
            raise InvalidInput(f"typed messages need the OPENAI_CHAT format, not {state.format.name}; send `json`")
        if write.policy:  # a bad one is refused even where it has no effect
            state.policy.changed(write.policy)
        if not state.log.last_sequence:
            state.is_typed = write.is_typed
        self._note_use(held)
        return held

    def _note_use(self, held: Held) -> None:
        if held.record.is_outdated:
            self.outdated_in_use.add(held.record.id)

    def _store(
        self, held: Held, write: Write, messages: Sequence[Posted], more: Callable[[], list[Statement]] = list
    ) -> Written:
        # A stateless handler reads its context by repeating its system prompt, which should cost no write.
        before = _standing(held, {}) if held.record.key and all(message.pin for message in messages) else None
        try:
            read = [self.read(held.record.state.format, number, posted) for number, posted in enumerate(messages, 1)]
            held.session.append(read, write.task_state, write.cursor)
        except InvalidInput as error:
            if len(messages) > 1 and messages[0].pin == SYSTEM_PIN:  # a client puts it there unseen
                raise InvalidInput(f"{error} (message 1 is the system prompt)") from None
            raise
        tokens = sum(entry.facts.tokens for entry in held.session.changes.entries)
        # Ahead of the save: after waiting for the disk, this would find the processor's caches cold.
        written = answers.written(held, write, held.session.log.last_sequence)
        if not before or before != _standing(held, write.labels) or held.session.changes != Changes():
            self._save(held, write.labels, more)
        metrics.later(metrics.APPENDED_TOKENS.inc, tokens)
        return written

    def _save(self, held: Held, label_changes: Mapping[str, str], more: Callable[[], list[Statement]] = list) -> None:
        """Saves what a caller changed."""
        record, before = held.record, held.record.labels
        record.updated_at, record.state.is_live = time.time(), True
        if label_changes:
            record.labels = relabelled(before, label_changes)
        self._cache.save(held, more if record.labels == before else lambda: [records.labelling(record), *more()])


def no_such_session(session_id: str) -> NotFound:
    return NotFound(f"there is no session {session_id!r}")


def _standing(held: Held, label_changes: Mapping[str, str]) -> bytes:
    return packing.encode((held.record.state, relabelled(held.record.labels, label_changes)))


def _keys_digest(keys: Sequence[str]) -> bytes:
    return sha256(packing.encode(keys)).digest()[:16]


def _matching_keys(held: Held, keys: Sequence[str]) -> int:
    stored = held.session.log.last_sequence
    if _keys_digest(keys[:stored]) == held.record.state.keys_digest and stored <= len(keys):
        return stored
    own = held.archive.sync_keys()
    if None in own:
        raise WrongState("the session holds appended messages, which a sync would drop; use another session id")
    pairs = enumerate(zip(own, keys, strict=False))
    return next((index for index, (old, new) in pairs if old != new), min(stored, len(keys)))
